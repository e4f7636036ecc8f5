"""The gateway's side of each conversation with a PACS."""

import io
import os
import queue
import socket
import threading

import numpy as np
import pydicom
import pynetdicom
import pytest
from pydicom import uid

from alterscope_services.core.configuration import read_configuration
from alterscope_services.frontends.gateway.associations import VERIFICATION
from alterscope_services.frontends.gateway.commitment import COMMITMENT, INSTANCE
from alterscope_services.frontends.gateway.config import Config, Destination, Tls
from alterscope_services.frontends.gateway.courier import Courier
from alterscope_services.frontends.gateway.faults import describe_fault
from alterscope_services.frontends.gateway.metrics import REGISTRY
from alterscope_services.frontends.gateway.receiver import MAX_ASSOCIATIONS, Receiver
from alterscope_services.frontends.gateway.spool import Spool
from alterscope_services.frontends.gateway.transports import c_store, stow
from pacs import Pacs, WebPacs, configure, photograph, send
from samples import dicom_file
from support import eventually, free_port, make_certificates

PICTURE = dicom_file(photograph(SOPClassUID=uid.SecondaryCaptureImageStorage))


def picture():
    return pydicom.dcmread(io.BytesIO(PICTURE))


@pytest.fixture
def web():
    web = WebPacs()
    yield web
    web.shutdown()


@pytest.fixture
def config(pacs, web, tmp_path):
    destinations = {"pacs": pacs.port, "web": {"url": f"http://127.0.0.1:{web.server_port}"}}
    return read_configuration(configure(tmp_path, destinations), Config)


@pytest.fixture
def receiver(config):
    receiver = Receiver(config, Spool(config.spool), lambda: None)
    yield receiver
    receiver.stop()


@pytest.fixture
def tls(tmp_path):
    """The certificate of one authority, trusting another or the same."""

    def tls(own, trusted):
        return Tls(
            certificate=tmp_path / own / "tls.crt",
            key=tmp_path / own / "tls.key",
            authority=tmp_path / trusted / "ca.crt",
        )

    make_certificates(tmp_path / "ours")
    make_certificates(tmp_path / "other")
    return tls


def fault(config, **destination):
    transport = stow if "url" in destination else c_store
    with pytest.raises(OSError) as caught, transport(config, Destination(**destination)) as store:
        store(picture(), False)
    return describe_fault(caught.value)


def associate(receiver, kind, **options):
    contexts = [pynetdicom.build_context(kind)]
    return pynetdicom.AE("PACS").associate("127.0.0.1", receiver.port, contexts, "ALTERSCOPE", **options)


def test_both_transports_read_a_status_alike(config, pacs, web):
    meanings = {
        "stored": (0x0001, 0x0107, 0x0111, 0x0116, 0xB000, 45070),
        "failed": (0x0110, 0x0213, 0xA700, 45071),
        "refused": (0x0122, 0xA900, 0xC000),
    }
    web.refused = {uid.SecondaryCaptureImageStorage}
    with (
        c_store(config, config.destinations["pacs"]) as store,
        stow(config, config.destinations["web"]) as post,
    ):
        for outcome, statuses in meanings.items():
            for status in statuses:
                pacs.status = web.reason = status
                assert store(picture(), False) == post(picture(), False) == outcome, hex(status)


@pytest.mark.parametrize(
    "syntax", [uid.JPEGLSLossless, uid.DeflatedExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
)
def test_a_picture_is_compressed_as_the_pacs_allows_and_loses_nothing(tmp_path, syntax):
    pacs = Pacs(syntaxes=[syntax, uid.ImplicitVRLittleEndian])
    config = read_configuration(configure(tmp_path, {"pacs": pacs.port}), Config)
    with c_store(config, config.destinations["pacs"]) as store:
        assert store(picture(), True) == "stored"
    pacs.stop()
    (arrived,) = pacs.objects()
    assert (arrived.file_meta.TransferSyntaxUID, arrived.SOPInstanceUID) == (syntax, picture().SOPInstanceUID)
    assert np.array_equal(arrived.pixel_array, picture().pixel_array)


def test_keep_days_counts_from_the_first_refusal_even_across_a_restart(config, web, caplog):
    spool = Spool(config.spool)
    result = spool.outbox("web") / "1.dcm"

    def deliver():
        Courier(config, "web", spool, threading.Event())._deliver([result])

    web.refused = {uid.SecondaryCaptureImageStorage}
    result.write_bytes(PICTURE)
    os.utime(result, (0, 0))
    deliver()
    assert result.exists()
    os.utime(*config.spool.glob("refused/*"), (0, 0))
    deliver()
    assert not result.exists()
    assert "Deleted a result that destination web" in caplog.text
    labels = {"destination": "web", "outcome": "expired"}
    assert REGISTRY.get_sample_value("alterscope_gateway_deliveries_total", labels) == 1

    web.refused = {uid.JPEGLSLossless}  # which is no refusal of the object
    result.write_bytes(PICTURE)
    deliver()
    assert web.stored and not result.exists()


def test_a_destination_that_is_out_of_reach_is_told_apart_by_its_fault(config, receiver, tls):
    assert fault(config, ae_title="PACS", port=free_port()) == "Connection refused"
    assert fault(config, url=f"http://127.0.0.1:{free_port()}") == "Connection refused"
    assert "Calling AE title not recognised" in fault(config, ae_title="ALTERSCOPE", port=receiver.port)

    pacs = Pacs(tls("ours", "ours").context(server=True))
    try:
        assert "whether it uses TLS" in fault(config, ae_title="PACS", port=pacs.port)
        for files, cause in [
            (tls("ours", "other"), "TLS: its certificate isn't trusted"),
            (tls("other", "ours"), "TLS: tlsv1 alert"),
        ]:
            secured = config.model_copy(update={"tls": files})
            assert fault(secured, ae_title="PACS", port=pacs.port, tls=True).startswith(cause)
    finally:
        pacs.stop()


def test_an_outage_is_logged_once_and_so_is_its_end(config, pacs, caplog):
    caplog.set_level("INFO", "alterscope")
    spool, stopped = Spool(config.spool), threading.Event()
    (spool.outbox("pacs") / "1.dcm").write_bytes(PICTURE)
    pacs.stop()
    labels = {"destination": "pacs", "outcome": "unreachable"}
    courier = threading.Thread(target=Courier(config, "pacs", spool, stopped).run)
    courier.start()
    try:
        eventually(
            lambda: (REGISTRY.get_sample_value("alterscope_gateway_deliveries_total", labels) or 0) > 2
        )
        pacs.start()
        eventually(lambda: "Destination pacs answers again" in caplog.text)
    finally:
        stopped.set()
        courier.join()
    assert caplog.text.count("out of reach (Connection refused)") == 1


def test_a_failed_handshake_is_logged_but_a_probe_is_not(config, tls, caplog):
    secured = config.model_copy(update={"tls": tls("ours", "ours")})
    receiver = Receiver(secured, Spool(config.spool), lambda: None)
    try:
        socket.create_connection(("127.0.0.1", receiver.port)).close()
        assert send(receiver.port, photograph(), tls=tls("ours", "ours").context(server=False)) == [0]
        assert "Rejected" not in caplog.text
        assert send(receiver.port, photograph(), tls=tls("other", "ours").context(server=False)) == [None]
        eventually(lambda: "from 127.0.0.1 (TLS: its certificate isn't trusted" in caplog.text)
        assert send(receiver.port, photograph()) == [None]
        eventually(lambda: caplog.text.count("Rejected a connection") == 2)
    finally:
        receiver.stop()


def test_a_senders_first_image_that_matches_no_rule_is_logged(config, caplog):
    caplog.set_level("INFO", "alterscope")
    rules = [rule.model_copy(update={"modality": "OP"}) for rule in config.rules]
    receiver = Receiver(config.model_copy(update={"rules": rules}), Spool(config.spool), lambda: None)
    assert send(receiver.port, photograph(1), photograph(2)) == [0, 0]
    receiver.stop()
    assert caplog.text.count("matches no rule") == 1


def test_probes_take_no_place_of_a_sender_and_an_excess_of_senders_is_logged(receiver, caplog):
    threads = threading.active_count()
    receiver._entity.acse_timeout = None  # or the wait for a request would end by itself
    silent = [socket.create_connection(("127.0.0.1", receiver.port)) for _ in range(MAX_ASSOCIATIONS + 1)]
    assert send(receiver.port, photograph()) == [0]
    for connection in silent:
        connection.close()
    eventually(lambda: threading.active_count() <= threads)
    associations = [associate(receiver, VERIFICATION) for _ in range(MAX_ASSOCIATIONS)]
    assert all(association.is_established for association in associations)
    eventually(lambda: all(a.is_established for a in receiver._entity.active_associations))
    assert not associate(receiver, VERIFICATION).is_established
    assert "too many associations" in caplog.text


def test_commitment_is_reported_on_an_association_that_stays_open(receiver):
    kept, dropped, reports = photograph(), photograph(SOPClassUID=uid.EncapsulatedPDFStorage), queue.Queue()
    assert send(receiver.port, kept, dropped) == [0, 0]
    asked = pydicom.Dataset()
    asked.TransactionUID = "1.2.3"
    asked.ReferencedSOPSequence = [pydicom.Dataset(), pydicom.Dataset()]
    for item, image in zip(asked.ReferencedSOPSequence, (kept, dropped), strict=True):
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = image.SOPClassUID, image.SOPInstanceUID

    def take(event):
        reports.put((event.event_type, event.event_information))
        return 0, None

    association = associate(receiver, COMMITMENT, evt_handlers=[(pynetdicom.evt.EVT_N_EVENT_REPORT, take)])
    assert association.send_n_action(asked, 1, COMMITMENT, INSTANCE)[0].Status == 0
    kind, report = reports.get(timeout=60)
    assert (kind, report.TransactionUID) == (2, "1.2.3")
    assert [item.ReferencedSOPInstanceUID for item in report.ReferencedSOPSequence] == [kept.SOPInstanceUID]
    assert [item.FailureReason for item in report.FailedSOPSequence] == [0x0112]
