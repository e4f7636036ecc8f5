"""Storage commitment, push model (PS3.4 Annex J): telling a sender which of its images reached the spool."""

import contextlib
import threading
import time

import pynetdicom
from pydicom import Dataset
from pynetdicom import evt
from pynetdicom.association import Association

from alterscope.errors import AlterscopeError
from alterscope_services.core.serving.process import LOG
from alterscope_services.frontends.gateway.associations import associate
from alterscope_services.frontends.gateway.config import Config, Destination, Sender
from alterscope_services.frontends.gateway.metrics import IMAGES
from alterscope_services.frontends.gateway.spool import Spool

COMMITMENT = "1.2.840.10008.1.20.1"
INSTANCE = "1.2.840.10008.1.20.1.1"  # the one that the standard names
REQUEST = 1  # the type of the action
ALL_COMMITTED, SOME_FAILED = 1, 2  # the types of the report
SUCCESS, NO_SUCH_INSTANCE, INVALID_ARGUMENT, CLASS_CONFLICT, NO_SUCH_ACTION = 0, 0x112, 0x115, 0x119, 0x123
LINGER_SECONDS = 1  # a sender that is still connected after this waits for the report there
CALL_BACK_PAUSES = (0, 5, 30, 120)  # seconds


def commit(event: evt.Event, config: Config, spool: Spool, sender: Sender) -> tuple[int, None]:
    """Answer an N-ACTION. The report follows, from a thread of its own."""
    asked = event.action_information
    if event.action_type != REQUEST:
        return NO_SUCH_ACTION, None
    if not (asked.get("TransactionUID") and asked.get("ReferencedSOPSequence")):
        return INVALID_ARGUMENT, None
    peer = _listener(config, sender, event.assoc.requestor.address)
    arguments = (config, event.assoc, peer, _report(spool, asked))
    threading.Thread(target=_deliver, args=arguments, daemon=True).start()
    return SUCCESS, None


def _report(spool: Spool, asked: Dataset) -> Dataset:
    committed, failed = [], []
    for item in asked.ReferencedSOPSequence:
        held = spool.history(str(item.ReferencedSOPInstanceUID)).class_uid
        if held == item.ReferencedSOPClassUID:
            committed.append(item)
        else:
            item.FailureReason = CLASS_CONFLICT if held else NO_SUCH_INSTANCE
            failed.append(item)
    report = Dataset()
    report.TransactionUID = asked.TransactionUID
    if committed:
        report.ReferencedSOPSequence = committed
    if failed:
        report.FailedSOPSequence = failed
    return report


def _listener(config: Config, sender: Sender, address: str) -> Destination | None:
    """Where a sender takes associations: at its `port`, or else as the destination of its title."""
    if sender.port:
        host = address if "/" in sender.address else sender.address  # a certificate names the host
        return Destination(ae_title=sender.ae_title, host=host, port=sender.port, tls=bool(config.tls))
    return next((peer for peer in config.destinations.values() if peer.ae_title == sender.ae_title), None)


def _deliver(config: Config, own: Association, peer: Destination | None, report: Dataset) -> None:
    time.sleep(LINGER_SECONDS)
    if _send(own, report) or (peer and _call_back(config, peer, report)):
        IMAGES.labels("commitment_reported").inc()
    else:
        LOG.warning("A sender didn't take its report of storage commitment; check its `port`")
        IMAGES.labels("commitment_unreported").inc()


def _call_back(config: Config, peer: Destination, report: Dataset) -> bool:
    for pause in CALL_BACK_PAUSES:
        time.sleep(pause)
        with contextlib.suppress(OSError, AlterscopeError):
            as_provider = pynetdicom.build_role(COMMITMENT, scp_role=True)
            association = associate(config, peer, [pynetdicom.build_context(COMMITMENT)], [as_provider])
            is_taken = _send(association, report)
            association.release()
            if is_taken:
                return True
    return False


def _send(association: Association, report: Dataset) -> bool:
    kind = SOME_FAILED if "FailedSOPSequence" in report else ALL_COMMITTED
    try:
        status, _ = association.send_n_event_report(report, kind, COMMITMENT, INSTANCE)
    except RuntimeError, ValueError:  # it has ended, or takes no such report
        return False
    return bool(status.get("Status") == SUCCESS)
