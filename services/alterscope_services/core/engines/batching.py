"""One queue for each network, in which concurrent calls share batches."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from alterscope_services.core.serving.call import current_call
from alterscope_services.core.serving.metrics import BATCH, QUEUED, STAGE

CPU_BATCH = 4  # a CPU gains nothing from more, and others would wait longer
GPU_BATCH = 32

# Takes and returns float32 arrays whose first axis is the batch.
type Engine = Callable[..., list[np.ndarray]]


@dataclass(eq=False)
class _Job:
    inputs: Sequence[np.ndarray]
    outputs: Future[list[np.ndarray]] = field(default_factory=Future)

    def __len__(self) -> int:
        return len(self.inputs[0])


class Batcher:
    """Whoever is first in the queue runs the engine, for itself and for those behind it.

    Nobody waits to fill a batch. A large call joins one batch at a time, so others wait only that long.
    `at_once` batches may be under way together.
    """

    def __init__(self, engine: Engine, name: str, limit: int, at_once: int = 1) -> None:
        self._engine, self._limit = engine, limit
        self._waiting, self._sizes, self._times = QUEUED.labels(name), BATCH.labels(name), STAGE.labels(name)
        self._queue, self._free, self._changed = deque[_Job](), at_once, threading.Condition()

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        starts = range(0, len(inputs[0]), self._limit)
        return join([self._serve(_Job([array[i : i + self._limit] for array in inputs])) for i in starts])

    def _serve(self, job: _Job) -> list[np.ndarray]:
        current_call().check()
        with self._changed, self._waiting.track_inprogress():
            self._queue.append(job)
            self._changed.wait_for(
                lambda: job.outputs.done() or (self._free and self._queue and self._queue[0] is job)
            )
            if job.outputs.done():
                return job.outputs.result()
            self._free, batch = self._free - 1, [self._queue.popleft()]
            while self._queue and sum(map(len, batch)) + len(self._queue[0]) <= self._limit:
                batch.append(self._queue.popleft())
            if self._free:
                self._changed.notify_all()
        try:
            self._run(batch)
        finally:
            with self._changed:
                self._free += 1
                self._changed.notify_all()
        return job.outputs.result()

    def _run(self, batch: list[_Job]) -> None:
        self._sizes.observe(sum(map(len, batch)))
        try:
            with self._times.time():
                outputs = self._engine(*join([job.inputs for job in batch]))
        except Exception as error:
            if len(batch) == 1:
                batch[0].outputs.set_exception(error)
            else:  # each is tried alone, so that only the bad one fails
                for job in batch:
                    self._run([job])
            return
        ends = itertools.accumulate(map(len, batch))
        for job, end in zip(batch, ends, strict=True):
            job.outputs.set_result([array[end - len(job) : end] for array in outputs])


def join(parts: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Several batches' arrays as one batch's."""
    return (
        list(parts[0]) if len(parts) == 1 else [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
    )
