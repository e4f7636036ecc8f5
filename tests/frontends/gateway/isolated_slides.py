"""Orthanc can't keep to loopback, so test_slide_series.py runs this in a network of its own."""

import json
import subprocess
import urllib.request

import numpy as np
import pydicom

from pacs import configure, gateway, held
from slide_samples import assert_valid, dicom_slide, planted, write_series
from support import background, eventually, fetch, program, run

ORTHANC = "http://127.0.0.1:8042"


def test_a_slide_goes_in_and_its_results_appear_in_its_study_despite_kills(client, tmp_path):
    settings = {
        "StorageDirectory": str(tmp_path / "orthanc"),
        "DicomModalities": {"alterscope": ["ALTERSCOPE", "127.0.0.1", 11112]},
    }
    (tmp_path / "orthanc.json").write_text(json.dumps(settings))
    series = dicom_slide(np.tile(planted()[:, :640], (3, 3, 1)), syntax=pydicom.uid.JPEGBaseline8Bit)
    slide = write_series(tmp_path / "slide", series)
    config = configure(
        tmp_path,
        {"pacs": {"ae_title": "ORTHANC", "port": 4242}},
        [{"model": "tiny", "pipeline": "scan", "model_mpp": 1, "top": 1, "send_to": ["pacs"]}],
        port=11112,
        senders=[{"ae_title": "ORTHANC", "address": "localhost"}],
        orchestrator=client.address,
        series_quiet_seconds=0.5,
    )

    def forward(*datasets):
        for dataset in datasets:
            (found,) = json.loads(fetch(f"{ORTHANC}/tools/lookup", dataset.SOPInstanceUID.encode()))
            fetch(f"{ORTHANC}/modalities/alterscope/store", found["ID"].encode())

    with background(program("Orthanc"), tmp_path / "orthanc.json"):
        eventually(lambda: fetch(f"{ORTHANC}/system"))
        subprocess.run([program("storescu"), "-R", "-xy", "127.0.0.1", "4242", *slide.iterdir()], check=True)
        with gateway(config):  # killed with half of the series
            forward(series[2], series[1])
        with gateway(config):  # and with half of the scan
            forward(series[0])
            eventually(
                lambda: [
                    p for p in tmp_path.glob("spool/queue/*/scan/.progress*") if b"dots" in p.read_bytes()
                ]
            )
        with gateway(config):
            eventually(lambda: len(json.loads(fetch(f"{ORTHANC}/instances"))) == 3 + 4 and not held(tmp_path))
        assert len(json.loads(fetch(f"{ORTHANC}/studies"))) == 1
        stored = {}
        for name in json.loads(fetch(f"{ORTHANC}/instances")):
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            (path := tmp_path / name).write_bytes(opener.open(f"{ORTHANC}/instances/{name}/file").read())
            if (dataset := pydicom.dcmread(path)).Modality != "SM":
                assert_valid(path)
                stored[dataset.SOPInstanceUID] = dataset.Modality
    assert sorted(stored.values()) == ["OT", "OT", "SEG", "SR"]

    options = ("--model", "tiny", "--model-mpp", 1, "--top", 1, "--server", client.address)
    run("scan", slide, *options, "--dicom", "-o", tmp_path / "scan")
    assert {pydicom.dcmread(path).SOPInstanceUID for path in tmp_path.glob("scan/*.dcm")} == set(stored)
