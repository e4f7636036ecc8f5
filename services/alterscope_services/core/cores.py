"""Putting idle cores to work on one call. Pillow, ISA-L and the engines release the GIL."""

import contextvars
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_HELPERS = ThreadPoolExecutor(max(1, (os.cpu_count() or 1) - 1))
_SHARING = contextvars.ContextVar("sharing", default=False)


def ahead[Result](work: Callable[[], Result]) -> Callable[[], Result]:
    """Offer work to a helper, and return what gets its result, once.

    If no helper has begun by then, the caller does the work. So nobody waits behind another call's work.
    """
    future = _HELPERS.submit(contextvars.copy_context().run, work)  # with the call's deadline
    return lambda: work() if future.cancel() else future.result()


def side_by_side(works: Iterable[Callable[[], Any]]) -> list[Any]:
    """The results, in order. Helpers start at the front, and the caller at the back."""
    works = list(works)
    with _SHARING.set(_SHARING.get() or len(works) > 1):
        getters = [*map(ahead, works[:-1]), *works[-1:]]
        return [get() for get in reversed(getters)][::-1]


def is_sharing() -> bool:
    """Whether this work is one of several that run side by side."""
    return _SHARING.get()
