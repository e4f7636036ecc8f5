import copy
import re
from pathlib import Path

import psutil
import pytest

from pacs import Pacs, configure, gateway, held, photograph, send
from slide_samples import dicom_slide, planted
from support import eventually, run, run_isolated

RULE = {"model": "tiny", "pipeline": "scan", "model_mpp": 1, "top": 0, "send_to": ["pacs"]}
IMAGES = "alterscope_gateway_images_total"


@pytest.fixture(scope="module")
def site(client, tmp_path_factory):
    folder, pacs = tmp_path_factory.mktemp("site"), Pacs()
    times = {"series_quiet_seconds": 0.1, "series_wait_seconds": 2}
    config = configure(folder, {"pacs": pacs.port}, [RULE], orchestrator=client.address, **times)
    with gateway(config) as server:
        yield server, pacs, folder
    pacs.stop()


def in_study(pacs, instance):
    return [found for found in pacs.objects() if found.StudyInstanceUID == instance.StudyInstanceUID]


def modalities(pacs, instance):
    return sorted(found.Modality for found in in_study(pacs, instance))


def test_late_and_repeated_instances_change_nothing(site):
    server, pacs, folder = site
    full, small, label = dicom_slide(planted())
    assert send(server.address, full, photograph()) == [0, 0]
    eventually(lambda: modalities(pacs, full) == ["OT", "SEG", "SR"])
    for late in ([label, small], [full]):
        assert send(server.address, *late) == [0] * len(late)
        eventually(lambda: not held(folder))
    assert modalities(pacs, full) == ["OT", "SEG", "SR"]
    assert server.metric(IMAGES, outcome="no_rule") == 1


def test_a_series_that_never_completes_is_set_aside_until_its_last_part_comes(site):
    server, pacs, folder = site
    full, small, label = dicom_slide(planted())
    assert send(server.address, label, small) == [0, 0]
    (notice,) = eventually(lambda: in_study(pacs, full))
    assert "full-resolution level is missing" in notice.ImageComments
    assert (
        "full-resolution level is missing"
        in run("gateway", "--config", folder / "gateway.toml", "--status").stdout
    )
    assert send(server.address, full) == [0]
    eventually(lambda: modalities(pacs, full) == ["KO", "OT", "OT", "SEG", "SR"] and not held(folder))


def test_a_corrected_slide_withdraws_its_results(site):
    server, pacs, folder = site
    full = dicom_slide(planted())[0]
    send(server.address, full)
    eventually(lambda: len(in_study(pacs, full)) == 3)
    corrected = copy.deepcopy(full)
    corrected.PatientID = "SECRET-2"
    send(server.address, corrected)
    eventually(lambda: len(in_study(pacs, full)) == 7 and not held(folder))
    found = sorted((item.PatientID, item.Modality) for item in in_study(pacs, full)[3:])
    assert found == [("SECRET", "KO"), ("SECRET-2", "OT"), ("SECRET-2", "SEG"), ("SECRET-2", "SR")]
    assert "SECRET" not in server.log.read_text()


def test_an_instance_past_the_limit_for_images_never_sits_in_memory(site):
    server, pacs, folder = site
    small, full = dicom_slide(planted())[0], dicom_slide(planted())[0]
    send(server.address, small)  # what a scan imports is no part of the measure
    eventually(lambda: len(in_study(pacs, small)) == 3)
    # Further focal planes, which aren't read.
    full.PixelData += bytes(270 * len(full.PixelData))
    full.NumberOfFrames *= 271
    assert len(full.PixelData) > 256 * 2**20
    process = psutil.Process(server.process.pid)
    before = process.memory_info().rss
    assert send(server.address, full, patience=300) == [0]
    eventually(lambda: modalities(pacs, full) == ["OT", "SEG", "SR"] and not held(folder))
    peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
    assert peak - before < len(full.PixelData) / 2


def test_a_full_disk_refuses_a_slide_and_keeps_none_of_it(client, tmp_path):
    config = configure(tmp_path, {"pacs": 1}, [RULE], orchestrator=client.address, reserve_megabytes=10**9)
    with gateway(config) as server:
        assert send(server.address, dicom_slide(planted())[0]) == [0xA700]
    assert not held(tmp_path)


def test_a_scan_rule_needs_the_models_scale(client, tmp_path):
    rule = {key: value for key, value in RULE.items() if key != "model_mpp"}
    config = configure(tmp_path, {"pacs": 1}, [rule], orchestrator=client.address)
    assert "model_mpp" in run("gateway", "--config", config, status=1).stderr


def test_with_orthanc_and_a_kill(tiny, request):
    run_isolated(request.path.with_name("isolated_slides.py"))
