"""Images that come again, rules that change, and spools from before."""

import copy
import tarfile
from collections import Counter
from pathlib import Path

import pydicom

from alterscope_services.core.configuration import read_configuration
from alterscope_services.core.dicom.source import Source
from alterscope_services.frontends.gateway.config import Config
from alterscope_services.frontends.gateway.filing import file_results
from alterscope_services.frontends.gateway.pipelines import analyse
from alterscope_services.frontends.gateway.spool import Spool
from pacs import configure, gateway, held, photograph, send
from samples import dicom_file, texture
from support import eventually, run

CLASSIFY = {"model": "tiny", "pipeline": "classify", "send_to": ["pacs"]}


def withdrawn_by(note):
    return {
        i.ReferencedSOPSequence[0].ReferencedSOPInstanceUID
        for i in note.ContentSequence
        if i.ValueType != "TEXT"
    }


def standing(objects):
    """What a PACS that follows IOCM shows."""
    gone = {uid for note in objects if note.Modality == "KO" for uid in withdrawn_by(note)}
    return [o for o in objects if o.Modality != "KO" and o.SOPInstanceUID not in gone]


def corrected(image, **tags):
    other = copy.deepcopy(image)
    other.update(tags)
    return other


def test_a_changed_instance_replaces_its_results_and_a_resend_can_be_forced(client, pacs, tmp_path):
    wrong = photograph(PatientID="SECRET-WRONG")
    right = corrected(wrong, PatientID="SECRET-RIGHT")
    retaken = corrected(right, PixelData=texture("stripes").tobytes())
    config = configure(tmp_path, {"pacs": pacs.port}, [CLASSIFY], orchestrator=client.address)
    with gateway(config) as server:
        old = []
        for count, image in zip((2, 5, 8, 11), (wrong, right, retaken, right), strict=True):
            assert send(server.address, image) == [0]
            eventually(lambda: len(pacs.received) == count and not held(tmp_path))  # noqa: B023
            new = sorted(standing(pacs.objects()), key=lambda o: o.Modality)
            assert [(o.Modality, o.PatientID) for o in new] == [
                ("OT", image.PatientID),
                ("SR", image.PatientID),
            ]
            assert ("stripes" in new[0].ImageComments) == (image is retaken)
            if old:
                named = {e.value for o in new for e in o.iterall() if e.keyword == "ReferencedSOPInstanceUID"}
                assert named == {image.SOPInstanceUID, *(o.SOPInstanceUID for o in old)}
                note = [o for o in pacs.objects() if o.Modality == "KO"][-1]
                assert (note.PatientID, note.ConceptNameCodeSequence[0].CodeValue) == (
                    old[0].PatientID,
                    "113037",
                )
            old = new
        assert server.metric("alterscope_gateway_images_total", outcome="replaced") == 3
        assert server.log.read_text().count("replace earlier ones") == 3

        assert send(server.address, right) == [0]
        assert server.metric("alterscope_gateway_images_total", outcome="repeat") == 1
        run("gateway", "--config", config, "--forget")
        assert send(server.address, right) == [0]
        eventually(lambda: all(len(pacs.received[o.SOPInstanceUID]) == 2 for o in old) and not held(tmp_path))
    assert len(pacs.received) == 11
    kept = b"".join(path.read_bytes() for path in tmp_path.glob("spool/**/*") if path.is_file())
    assert b"SECRET" not in kept and right.SOPInstanceUID.encode() not in kept


def test_the_last_version_wins_whichever_finishes_first_under_whichever_rule(client, tmp_path):
    rules = [CLASSIFY, CLASSIFY | {"pipeline": "gradcam"}]
    config = read_configuration(configure(tmp_path, {"pacs": 1}, rules), Config)
    spool = Spool(config.spool)
    first = photograph(PatientID="FIRST")
    versions = [first, corrected(first, PatientID="SECOND"), corrected(first, PatientID="LAST")]
    jobs = []
    for image, rule in zip(versions, (0, 0, 1), strict=True):
        spool.accept(file := dicom_file(image), file, config.rules[rule])
        jobs += [job for job in spool.jobs("queue") if job not in jobs]
    for job in (jobs[0], jobs[2], jobs[1]):
        file_results(config, spool, job, Source.of_file(job.image), analyse(client, job.image, job.rule))
    # The first's results never left, so they go no further. A note follows them in case one did.
    waiting = [pydicom.dcmread(path) for path in spool.waiting_for("pacs")]
    assert {(o.PatientID, o.Modality) for o in waiting} == {("FIRST", "KO"), ("LAST", "OT"), ("LAST", "SR")}
    assert not spool.jobs("queue")


def test_a_spool_of_the_first_format_opens_whole_among_stray_files(client, pacs, tmp_path):
    with tarfile.open(Path(__file__).with_name("spool-format-1.tar.xz")) as archive:
        archive.extractall(tmp_path)
    spool = tmp_path / "spool"
    stored = {
        path.read_bytes()[-2000:] for path in [*spool.glob("outbox/*/*"), *spool.glob("queue/*/results/*")]
    }
    for place in ("queue", "aside", "outbox", "outbox/pacs", "done", "partial"):
        (spool / place / ".nfs0001").touch()
    for stray in ("outbox/pacs/1.2.dcm", "outbox/notes.txt", "queue/notes.txt"):
        (spool / stray).touch()
    (spool / "queue/half").mkdir()
    rules = [CLASSIFY | {"pipeline": "gradcam"}]  # not the rule that they came under
    config = configure(tmp_path, {"pacs": pacs.port}, rules, orchestrator=client.address, keep_days=10**5)
    with gateway(config) as server:
        assert "accession A-ASIDE" in run("gateway", "--config", config, "--retry").stdout
        eventually(lambda: len(pacs.received) == 8)
        assert server.metric("alterscope_gateway_backlog", place="strays") == 4
        assert "out of reach" not in server.log.read_text()
    found = Counter(o.PatientID for o in pacs.objects())
    assert found == {"DELIVERING": 1, "ANALYSED": 1, "QUEUED": 3, "ASIDE": 3}
    assert len(stored & {copies[0][-2000:] for copies in pacs.received.values()}) == len(stored) > 0
    assert (spool / "FORMAT").read_text() == "2"
