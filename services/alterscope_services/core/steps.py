"""Long work as a Python generator, which yields progress and returns its result.

Whoever stops iterating stops the work, as gRPC does when a caller cancels or its deadline passes.
"""

from collections.abc import Generator

from alterscope.v1.common_pb2 import Progress

type Steps[Result] = Generator[Progress, None, Result]


def finish[Result](steps: Steps[Result]) -> Result:
    """Run the work to its end, with nobody watching."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value
