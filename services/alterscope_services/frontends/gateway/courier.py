"""Delivering one destination's outbox. Each has its own thread, so a dead one blocks no other."""

import threading
import time
from pathlib import Path

from alterscope_services.core.serving.process import LOG
from alterscope_services.frontends.gateway.config import Config
from alterscope_services.frontends.gateway.metrics import DELIVERIES
from alterscope_services.frontends.gateway.spool import age, oldest_first
from alterscope_services.frontends.gateway.transports import Outcome, c_store, stow

LONGEST_PAUSE = 30  # seconds, for a destination that is out of reach
LONGEST_DELAY = 900  # for an object that it didn't take


class Courier:
    def __init__(self, config: Config, name: str, outbox: Path, stopped: threading.Event) -> None:
        self._config, self._name, self._outbox, self._stopped = config, name, outbox, stopped
        self._delayed: dict[Path, tuple[float, float]] = {}  # until when, and by how long
        self.wake = threading.Event()

    def run(self) -> None:
        pause = 0.0
        while not self._stopped.wait(pause):
            self.wake.clear()
            due = [
                p for p in oldest_first(self._outbox) if self._delayed.get(p, (0, 0))[0] <= time.monotonic()
            ]
            try:
                if due:
                    self._deliver(due)
                pause = 0
                self.wake.wait(1)
            except Exception as error:  # the network's, TLS's or a malformed answer's; its text may hold UIDs
                if not pause:
                    cause = error if type(error) is ConnectionError else type(error).__name__
                    LOG.warning("Destination %s is out of reach (%s); its results wait", self._name, cause)
                DELIVERIES.labels(self._name, "unreachable").inc()
                pause = min(max(0.25, 1.5 * pause), LONGEST_PAUSE)

    def _deliver(self, paths: list[Path]) -> None:
        destination = self._config.destinations[self._name]
        with (stow if destination.url else c_store)(self._config, destination) as send:
            for path in paths:
                if self._stopped.is_set():
                    return
                outcome = send(path)
                expired = outcome == Outcome.REFUSED and age(path) > self._config.keep_days * 86_400
                DELIVERIES.labels(self._name, "expired" if expired else outcome).inc()
                _, delay = self._delayed.pop(path, (0, 0))
                if outcome == Outcome.STORED or expired:
                    path.unlink()
                else:
                    LOG.warning(
                        "Destination %s didn't store an object (%s); it will be resent", self._name, outcome
                    )
                    delay = min(max(1, 2 * delay), LONGEST_DELAY)
                    self._delayed[path] = time.monotonic() + delay, delay
