import os
import threading
from functools import partial

import pytest

from alterscope_services.core.cores import ahead, side_by_side


def test_nested_work_comes_back_in_order():
    def row(i):
        return side_by_side(partial(pow, i, j) for j in range(9))

    assert side_by_side(partial(row, i) for i in range(9)) == [[i**j for j in range(9)] for i in range(9)]


def test_nobody_waits_behind_the_work_of_another_call():
    release = threading.Event()
    others = [ahead(partial(release.wait, 60)) for _ in range(os.cpu_count())]
    assert side_by_side([threading.get_ident] * 3) == [threading.get_ident()] * 3
    release.set()
    assert all(get() for get in others)


def test_a_helpers_failure_reaches_the_caller():
    begun = threading.Event()
    with pytest.raises(ZeroDivisionError):
        side_by_side([lambda: begun.set() or 1 / 0, partial(begun.wait, 60)])
