"""Delivering one destination's outbox. Each has its own thread, so a dead one blocks no other."""

import threading
from pathlib import Path

import pydicom
from pydicom.pixels.utils import get_expected_length

from alterscope_services.core.serving.process import LOG
from alterscope_services.frontends.gateway.backoff import Backoff
from alterscope_services.frontends.gateway.config import Config
from alterscope_services.frontends.gateway.disk import DAY
from alterscope_services.frontends.gateway.faults import describe_fault
from alterscope_services.frontends.gateway.metrics import DELIVERIES
from alterscope_services.frontends.gateway.spool import Spool
from alterscope_services.frontends.gateway.statuses import Outcome
from alterscope_services.frontends.gateway.transports import Send, c_store, stow

LONGEST_PAUSE = 30  # seconds, for a destination that is out of reach
LONGEST_DELAY = 900  # for an object that it didn't take
COMPRESSED_TRIES = 3  # a PACS that fails on an object this often may be failing on its compression


class Courier:
    def __init__(self, config: Config, name: str, spool: Spool, stopped: threading.Event) -> None:
        self._config = config
        self._name = name
        self._spool = spool
        self._stopped = stopped
        self._delays = Backoff(LONGEST_DELAY)
        self._compress = config.destinations[name].compress
        self.wake = threading.Event()
        spool.outbox(name)
        DELIVERIES.labels(name, "expired")  # an alert watches it, and sees only a series that starts at 0

    def run(self) -> None:
        pause = 0.0
        fault = ""  # why it is out of reach
        while not self._stopped.wait(pause):
            self.wake.clear()
            try:
                if due := [path for path in self._spool.waiting_for(self._name) if self._delays.is_due(path)]:
                    self._deliver(due)
                    if fault:
                        LOG.info("Destination %s answers again", self._name)
                        fault = ""
                pause = 0
                self.wake.wait(1)
            except Exception as error:  # the network's, TLS's or a malformed answer's
                if (cause := describe_fault(error)) != fault:
                    fault = cause
                    LOG.warning("Destination %s is out of reach (%s); its results wait", self._name, fault)
                DELIVERIES.labels(self._name, "unreachable").inc()
                pause = min(max(0.25, 1.5 * pause), LONGEST_PAUSE)

    def _deliver(self, paths: list[Path]) -> None:
        destination = self._config.destinations[self._name]
        with (stow if destination.url else c_store)(self._config, destination) as send:
            for path in paths:
                if self._stopped.is_set():
                    return
                if dataset := _read(path):
                    self._settle(path, self._send(send, path, dataset))
                else:
                    self._spool.set_stray_aside(path)

    def _send(self, send: Send, path: Path, dataset: pydicom.Dataset) -> Outcome:
        """A PACS may refuse an object for its compression alone, so it is then offered plain."""
        outcome = send(dataset, self._compress and self._delays.failures(path) < COMPRESSED_TRIES)
        is_compressed = dataset.file_meta.TransferSyntaxUID != pydicom.uid.ExplicitVRLittleEndian
        if outcome == Outcome.REFUSED and is_compressed and (plain := _read(path)):
            outcome = send(plain, False)
            if outcome == Outcome.STORED:
                LOG.info("Destination %s refuses compressed pictures; it now gets plain ones", self._name)
                self._compress = False
        return outcome

    def _settle(self, path: Path, outcome: Outcome) -> None:
        has_expired = (
            outcome == Outcome.REFUSED and self._spool.refused_for(path) > self._config.keep_days * DAY
        )
        DELIVERIES.labels(self._name, "expired" if has_expired else outcome).inc()
        if has_expired:
            LOG.warning("Deleted a result that destination %s has refused for keep_days", self._name)
        if has_expired or outcome == Outcome.STORED:
            self._spool.drop_result(path)
            self._delays.forget(path)
        else:
            LOG.warning("Destination %s didn't store an object (%s); it will be resent", self._name, outcome)
            self._delays.fail(path)


def _read(path: Path) -> pydicom.Dataset | None:
    """The result in a file, if that is what it holds, and all of it."""
    try:
        dataset = pydicom.dcmread(path)
        if "Rows" in dataset:
            is_whole = len(dataset.PixelData) >= get_expected_length(dataset)
        else:
            is_whole = len(dataset.ContentSequence) > 0
        return dataset if is_whole and dataset.SOPClassUID and dataset.SOPInstanceUID else None
    except Exception:  # pydicom raises many types on a damaged file
        return None
