"""Waiting longer after each failure."""

import time
from collections.abc import Hashable


class Backoff:
    """A delay for each thing that has failed. It starts at a second, and doubles up to `longest`."""

    def __init__(self, longest: float) -> None:
        self._longest = longest
        self._failures: dict[Hashable, tuple[int, float]] = {}  # how many, and when the last delay ends

    def failures(self, thing: Hashable) -> int:
        count, _ = self._failures.get(thing, (0, 0))
        return count

    def is_due(self, thing: Hashable) -> bool:
        _, until = self._failures.get(thing, (0, 0))
        return until <= time.monotonic()

    def fail(self, thing: Hashable) -> None:
        count = self.failures(thing)
        self._failures[thing] = count + 1, time.monotonic() + min(2**count, self._longest)

    def forget(self, thing: Hashable) -> None:
        self._failures.pop(thing, None)
