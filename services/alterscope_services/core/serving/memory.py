"""A bound on the memory that the images of concurrent calls take."""

import contextlib
import threading
import time
from collections.abc import Iterator

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.serving.call import current_call
from alterscope_services.core.serving.metrics import QUEUED

PATIENCE = 20  # seconds


class MemoryBudget:
    """A call waits for its share. One that is too large for the budget gets all of it, alone."""

    def __init__(self, size: int) -> None:
        self._size, self._free, self._waiting = size, size, 0
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def hold(self, decoded: int, encoded: int) -> Iterator[None]:
        """Reserve `decoded` bytes. Until then the `encoded` ones wait, up to half the budget in all."""
        share = min(decoded + encoded, self._size)
        with self._changed:
            if share > self._free:
                self._wait(share, encoded)
            self._free -= share
        try:
            yield
        finally:
            with self._changed:
                self._free += share
                self._changed.notify_all()

    def _wait(self, share: int, encoded: int) -> None:
        end = time.monotonic() + PATIENCE * (self._waiting + encoded <= self._size / 2)
        self._waiting += encoded
        try:
            with QUEUED.labels("memory").track_inprogress():
                while share > self._free:
                    current_call().check()
                    if time.monotonic() >= end:
                        raise AlterscopeError(
                            Reason.OVERLOADED, "the server is full of other images; try again"
                        )
                    self._changed.wait(0.2)
        finally:
            self._waiting -= encoded
