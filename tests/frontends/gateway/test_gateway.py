import re
import ssl
import stat
import threading
from collections import Counter
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
from pydicom import uid

from alterscope_services.core.configuration import read_configuration
from alterscope_services.frontends.gateway.config import Config, Rule, Tls
from alterscope_services.frontends.gateway.spool import Spool
from pacs import Pacs, WebPacs, configure, gateway, held, photograph, send
from samples import dicom_file, dicom_image
from support import ROOT, eventually, fails, free_port, make_certificates, run, run_isolated, serve_only


def test_rules_route_and_only_listed_senders_and_plain_images_get_in(client, pacs, tile, tmp_path):
    rules = [
        {"modality": "xc", "model": "tiny", "send_to": ["pacs"]},
        {"called_ae_title": "WHAT_IF", "model": "colon", "pipeline": "counterfactual", "send_to": ["pacs"]},
    ]
    senders = [
        {"ae_title": "PACS", "address": "127.0.0.0/8"},
        {"ae_title": "ELSEWHERE", "address": "127.0.0.9"},
    ]
    config = configure(tmp_path, {"pacs": pacs.port}, rules, orchestrator=client.address, senders=senders)
    first, slide = photograph(), photograph(SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage)
    with gateway(config) as server:
        for titles in ({"calling": "STRANGER"}, {"calling": "ELSEWHERE"}, {"called": "OTHER"}):
            assert send(server.address, first, **titles) == [None]
        document = photograph(SOPClassUID=uid.EncapsulatedPDFStorage)
        assert send(server.address, slide, document, photograph(Modality="CT"), first) == [None, 0, 0, 0]
        for outcome, count in {"association_rejected": 3, "not_an_image": 1, "no_rule": 1}.items():
            assert server.metric("alterscope_gateway_images_total", outcome=outcome) == count
        assert send(server.address, dicom_image(tile), called="WHAT_IF") == [0]
        eventually(lambda: len(pacs.received) == 6 and not held(tmp_path))
        assert Counter(o.get("SyntheticData") for o in pacs.objects()) == {"YES": 1, None: 5}

        assert send(server.address, first) == [0]  # a repeat
        assert send(server.address, pacs.objects()[0], called="WHAT_IF") == [0]  # its own output
        assert server.metric("alterscope_gateway_images_total", outcome="own_output") == 1
        assert not held(tmp_path)
        assert stat.S_IMODE((tmp_path / "spool").stat().st_mode) == 0o700
        assert "another gateway" in run("gateway", "--config", config, status=1).stderr
        server.process.terminate()
        assert server.process.wait(60) == 0
    assert all(len(copies) == 1 for copies in pacs.received.values())


def test_a_refused_object_and_a_dead_destination_hold_up_nothing_else(client, pacs, tmp_path):
    web = WebPacs()
    pacs.refused, web.refused = {uid.SegmentationStorage}, {uid.ComprehensiveSRStorage}
    destinations = {
        "dead": free_port(),
        "pacs": pacs.port,
        "web": {"url": f"http://127.0.0.1:{web.server_port}"},
    }
    with gateway(configure(tmp_path, destinations, orchestrator=client.address)) as server:
        assert send(server.address, photograph(0), photograph(1)) == [0, 0]
        eventually(
            lambda: (
                Counter(p.parent.name for p in held(tmp_path))
                == {"dead": 8, "pacs": 2, "web": 2, "refused": 4}
            )
        )
        assert server.metric("alterscope_gateway_deliveries_total", destination="web", outcome="refused")
        pacs.refused, web.refused = set(), set()
        eventually(lambda: len(held(tmp_path)) == 8)
        assert server.metric("alterscope_gateway_backlog", place="outbox/dead") == 8
    assert sum(map(len, pacs.received.values())) == len(web.stored) == 8
    config = configure(tmp_path, {"pacs": pacs.port}, orchestrator=client.address)
    assert "work for destination 'dead'" in run("gateway", "--config", config, status=1).stderr
    web.shutdown()


def test_an_image_that_cannot_be_explained_is_set_aside_retried_and_leaks_nothing(tiny, pacs, tmp_path):
    blank = dicom_image(
        np.full((64, 64, 3), 255, np.uint8), PatientName="SECRET^NAME", AccessionNumber="SECRET-7"
    )
    config, scratch = configure(tmp_path, {"pacs": pacs.port}, models=[tiny]), tmp_path / "tmp"
    scratch.mkdir()
    with gateway(config, TMPDIR=scratch) as server:
        assert send(server.address, blank) == [0]
        (picture,) = eventually(pacs.objects)
        assert picture.StudyInstanceUID == blank.StudyInstanceUID
        assert "NOT ANALYSED" in picture.ImageComments
        assert "unlike those" in picture.ImageComments
        eventually(lambda: server.metric("alterscope_gateway_backlog", place="aside") == 1)
        assert server.metric("alterscope_images_total", domain="outside") == 1  # from its own services
        listed = run("gateway", "--config", config, "--retry").stdout
        assert re.search(r"accession SECRET-7, received 20[\d\-: +]+, queued again: OUT_OF_DOMAIN", listed)
        eventually(lambda: server.metric("alterscope_gateway_images_total", outcome="set_aside") == 2)

        psutil.Process(server.process.pid).children()[0].kill()  # its own services start again
        assert send(server.address, photograph()) == [0]
        eventually(lambda: len(pacs.received) == 5)
        assert "SECRET" not in server.log.read_text()
        assert not any(b"SECRET" in path.read_bytes() for path in scratch.rglob("*") if path.is_file())
    assert Spool(tmp_path / "spool").expire(0) == 1
    assert not list(tmp_path.glob("spool/aside/*"))


def test_an_image_that_crashed_the_process_three_times_is_not_tried_again(client, pacs, tmp_path):
    spool = Spool(tmp_path / "spool")
    for seed, crashes in enumerate((3, 2)):
        spool.accept(file := dicom_file(photograph(seed)), file, Rule(model="tiny", send_to=["pacs"]))
        (job,) = [job for job in spool.jobs("queue") if not job.attempts]
        for _ in range(crashes):
            job.attempt()
    with gateway(configure(tmp_path, {"pacs": pacs.port}, orchestrator=client.address)):
        eventually(lambda: len(pacs.received) == 5 and not spool.jobs("queue"))
    assert Counter(dataset.PatientID for dataset in pacs.objects()) == {"SECRET0": 1, "SECRET1": 4}
    assert [job.reason for job in spool.jobs("aside")] == ["CRASHED: the analysis crashed or hung 3 times"]


def test_tls_both_ways_and_a_full_disk_refuses(client, tmp_path):
    def certificates(name):
        make_certificates(tmp_path / name)
        return {
            "certificate": tmp_path / name / "tls.crt",
            "key": tmp_path / name / "tls.key",
            "authority": tmp_path / "ours/ca.crt",
        }

    ours, forged = certificates("ours"), certificates("forged")
    pacs, tls = Pacs(Tls(**ours).context(server=True)), Tls(**ours).context(server=False)
    destinations = {"pacs": {"ae_title": "PACS", "host": "localhost", "port": pacs.port, "tls": True}}
    with gateway(configure(tmp_path, destinations, orchestrator=client.address, tls=ours)) as server:
        for refused in (
            None,
            Tls(**forged).context(server=False),
            ssl.create_default_context(cafile=ours["authority"]),
        ):
            assert send(server.address, photograph(), tls=refused) == [None]
        assert send(server.address, photograph(), tls=tls) == [0]
        eventually(lambda: len(pacs.received) == 4 and not held(tmp_path))
    pacs.stop()
    with gateway(
        configure(tmp_path, {"pacs": 1}, orchestrator=client.address, reserve_megabytes=10**9)
    ) as server:
        assert send(server.address, photograph(1)) == [0xA700]
    assert not held(tmp_path)


def test_two_hundred_images_through_kills_and_outages_are_neither_lost_nor_doubled(tiny, pacs, tmp_path):
    images, port, address = [photograph(seed) for seed in range(200)], free_port(), free_port()
    rules = [{"model": "tiny", "pipeline": "classify", "send_to": ["pacs"]}]
    config = configure(tmp_path, {"pacs": pacs.port}, rules, port=port, orchestrator=f"127.0.0.1:{address}")

    def send_until_acknowledged(waiting):
        while waiting := [i for i, s in zip(waiting, send(port, *waiting), strict=True) if s != 0]:
            threading.Event().wait(0.2)

    def feed(start, end):
        """Start sending these images, and return when the gateway is in the middle of them."""
        threading.Thread(target=send_until_acknowledged, args=[images[start:end]], daemon=True).start()
        eventually(lambda: len(pacs.received) >= 2 * start + 10)

    with ExitStack() as stack:
        orchestrator = stack.enter_context(serve_only(tiny, port=address))
        server = stack.enter_context(gateway(config))
        for start in (0, 40, 80):
            feed(start, start + 40)
            server.process.kill()
            server = stack.enter_context(gateway(config))
        feed(120, 150)
        orchestrator.process.kill()
        send_until_acknowledged(images[150:160])
        eventually(lambda: "The queue waits" in server.log.read_text())
        stack.enter_context(serve_only(tiny, port=address))
        feed(160, 190)
        pacs.stop()
        send_until_acknowledged(images[190:])
        eventually(lambda: "out of reach" in server.log.read_text())
        pacs.start()
        eventually(lambda: len(pacs.received) >= 400 and not held(tmp_path))
    found = Counter((dataset.StudyInstanceUID, dataset.Modality) for dataset in pacs.objects())
    assert found == {(source.StudyInstanceUID, kind): 1 for source in images for kind in ("OT", "SR")}
    # Only an object whose acknowledgement a kill or an outage swallowed is sent again, and as the same bytes.
    assert all(len(set(copies)) == 1 for copies in pacs.received.values())
    assert sum(map(len, pacs.received.values())) <= 404


@pytest.mark.parametrize(
    ("destinations", "settings", "cause"),
    [
        ({"a": 104}, {"host": "0.0.0.0"}, "the gateway is beyond loopback"),
        ({"a": {"url": "http://pacs.invalid"}}, {}, "destination a is beyond loopback"),
        ({"a": {"ae_title": "A", "host": "pacs.invalid", "port": 104}}, {}, r"destination a needs \[tls\]"),
        ({"a": {"ae_title": "A"}}, {}, "destinations.a: give either"),
        ({"a": 104}, {"rules": [{"model": "m", "send_to": ["b"]}]}, "sends to 'b'"),
        ({"a": 104}, {"prot": 1}, "prot: there is no such key"),
        ({"a": 104}, {"rules": [{"model": "m", "send_to": ["a"]}, {"send_to": ["a"]}]}, "rules #2.model: is"),
        ({"a": 104}, {"ae_title": "A" * 17}, "ae_title: 'A+' isn't 1 to 16 ASCII characters"),
        ({"a": {"url": "pacs.invalid"}}, {}, "isn't a URL that starts with"),
        ({"a": 104}, {"rules": [{"model": "m", "sop_class": "OP", "send_to": ["a"]}]}, "'OP' isn't a UID"),
        ({"a": 104}, {"senders": []}, "senders: List should have at least 1"),
    ],
)
def test_a_bad_or_unsafe_configuration_is_refused(tmp_path, destinations, settings, cause):
    with fails("INVALID_ARGUMENT", cause):
        read_configuration(configure(tmp_path, destinations, **settings), Config)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_configuration_may_come_from_windows(tmp_path, encoding):
    path = configure(tmp_path, {"a": 104})
    clean = read_configuration(path, Config)
    path.write_bytes(f"# Für die Augenklinik\n{path.read_text()}".replace("\n", "\r\n").encode(encoding))
    assert read_configuration(path, Config) == clean


def test_a_spool_of_another_format_or_a_folder_in_use_is_left_alone(tmp_path):
    (tmp_path / "mine.txt").write_text("")
    with fails("ALREADY_EXISTS", "holds other files"):
        Spool(tmp_path)
    (tmp_path / "FORMAT").write_text("3")
    with fails("BAD_DATA", "isn't in format 1 or 2"):
        Spool(tmp_path)


def test_the_guides_files_fit_together(tmp_path):
    guide = (ROOT / "docs/pacs.md").read_text()
    example, remote, scan = re.findall(r"```toml\n(.*?)```", guide, re.S)
    spool, rest = example.split("\n", 1)
    (tmp_path / "gateway.toml").write_text("\n".join([spool, remote, rest, scan]))
    config = read_configuration(tmp_path / "gateway.toml", Config)
    assert config.tls and [rule.pipeline for rule in config.rules] == ["scim", "scan"]
    (script,) = re.findall(r"```lua\n(.*?)```", guide, re.S)
    assert script in (ROOT / "deploy/compose/forward.lua").read_text()


def test_status_makes_no_spool(tmp_path):
    config = configure(tmp_path, {"a": 104})
    assert "no gateway has made the spool" in run("gateway", "--config", config, "--status").stdout
    assert not (tmp_path / "spool").exists()


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"model": "tinny"}, "model 'tinny', which isn't served; choose from .*tiny"),
        ({"model": "tiny", "target": "dotts"}, "target 'dotts', but model 'tiny' has .*dots"),
    ],
)
def test_a_rule_that_names_what_is_not_served_stops_the_start(client, tmp_path, rule, cause):
    config = configure(tmp_path, {"a": 104}, [rule | {"send_to": ["a"]}], orchestrator=client.address)
    assert re.search(cause, run("gateway", "--config", config, status=1).stderr)


def test_a_start_without_the_orchestrator_says_so(tmp_path):
    with gateway(configure(tmp_path, {"a": 104}, orchestrator=f"127.0.0.1:{free_port()}")) as server:
        assert "Images will wait until the orchestrator can be used" in server.log.read_text()


def test_with_a_real_orthanc():
    run_isolated(__file__.replace("test_gateway", "isolated_orthanc"))
