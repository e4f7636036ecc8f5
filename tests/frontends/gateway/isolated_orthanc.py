"""Orthanc can't keep to loopback, so test_gateway.py runs this in a network of its own."""

import json
import subprocess

import pydicom
from skimage.data import retina

import alterscope
from pacs import configure, gateway
from samples import encode
from support import ROOT, background, eventually, fetch, program

ORTHANC = "http://127.0.0.1:8042"


def test_a_photograph_goes_in_and_its_results_appear_in_its_study(tmp_path):
    settings = {
        "StorageDirectory": str(tmp_path / "orthanc"),
        "Plugins": ["/usr/share/orthanc/plugins/libOrthancDicomWeb.so"],
        "DicomModalities": {"alterscope": ["ALTERSCOPE", "127.0.0.1", 11112]},
        "LuaScripts": [str(ROOT / "deploy/compose/forward.lua")],
    }
    (tmp_path / "orthanc.json").write_text(json.dumps(settings))
    (tmp_path / "eye.jpg").write_bytes(encode(retina(), "JPEG", quality=95))
    tags = ["PatientName=Test^Eye", "PatientID=1", "ImageLaterality=L", "Modality=OP"]
    options = [word for tag in tags for word in ("-k", tag)]
    subprocess.run([program("img2dcm"), "-vlp", *options, "eye.jpg", "eye.dcm"], check=True, cwd=tmp_path)
    source = pydicom.dcmread(tmp_path / "eye.dcm")

    destinations = {"store": {"ae_title": "ORTHANC", "port": 4242}, "web": {"url": f"{ORTHANC}/dicom-web"}}
    rules = [
        {"modality": "OP", "model": "glaucoma", "send_to": ["store"]},
        {"modality": "OP", "model": "glaucoma", "pipeline": "gradcam", "send_to": ["web"]},
    ]
    config = configure(
        tmp_path, destinations, rules, port=11112, senders=[{"ae_title": "ORTHANC", "address": "localhost"}]
    )
    with background(program("Orthanc"), tmp_path / "orthanc.json"), gateway(config) as server:
        eventually(lambda: fetch(f"{ORTHANC}/system"))
        subprocess.run(
            [program("echoscu"), "-aet", "ORTHANC", "-aec", "ALTERSCOPE", "127.0.0.1", "11112"], check=True
        )
        subprocess.run([program("storescu"), "-xy", "127.0.0.1", "4242", tmp_path / "eye.dcm"], check=True)
        eventually(lambda: server.metric("alterscope_gateway_deliveries_total", outcome="stored") == 7)

        (study,) = json.loads(fetch(f"{ORTHANC}/studies"))
        series = json.loads(fetch(f"{ORTHANC}/studies/{study}/series"))
        found = sorted((s["MainDicomTags"]["Modality"], len(s["Instances"])) for s in series)
        assert found == [("OP", 1), ("OT", 2), ("OT", 2), ("SEG", 1), ("SR", 1), ("SR", 1)]
        pictures = [s["Instances"][0] for s in series if s["MainDicomTags"]["Modality"] == "OT"]
        syntaxes = {fetch(f"{ORTHANC}/instances/{name}/metadata/TransferSyntax") for name in pictures}
        assert syntaxes == {pydicom.uid.JPEGLSLossless}

        asked = {"DicomInstances": [[source.SOPClassUID, source.SOPInstanceUID], [source.SOPClassUID, "1.2"]]}
        job = json.loads(
            fetch(f"{ORTHANC}/modalities/alterscope/storage-commitment", json.dumps(asked).encode())
        )
        eventually(lambda: json.loads(fetch(ORTHANC + job["Path"]))["Status"] != "Pending")
        report = json.loads(fetch(ORTHANC + job["Path"]))
        assert [item["SOPInstanceUID"] for item in report["Success"]] == [source.SOPInstanceUID]
        assert [item["SOPInstanceUID"] for item in report["Failures"]] == ["1.2"]

        uids = source.StudyInstanceUID, source.SeriesInstanceUID, source.SOPInstanceUID
        with alterscope.local() as client:
            fetched = client.classify(alterscope.fetch_instance(f"{ORTHANC}/dicom-web", *uids), "glaucoma")
            assert fetched.record == client.classify(tmp_path / "eye.jpg", "glaucoma").record
