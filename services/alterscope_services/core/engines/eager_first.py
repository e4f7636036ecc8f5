"""Answering on PyTorch at once, and on ONNX Runtime as soon as a helper process has made the export."""

import contextlib
import queue
import threading
from collections.abc import Callable

import numpy as np

from alterscope.errors import AlterscopeError
from alterscope_services.core.engines.batching import Engine
from alterscope_services.core.engines.exporter import Exporter
from alterscope_services.core.engines.network import ExportError

type Faster = Callable[[Exporter], Engine]


class Upgrades:
    """Makes the faster engines one after another, and never keeps the process from ending."""

    def __init__(self) -> None:
        self._waiting, self._exporter = queue.Queue[EagerFirst | None](), Exporter(apart=True)
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def ask(self, engine: EagerFirst) -> None:
        self._waiting.put(engine)

    def wait(self) -> None:
        self._waiting.join()

    def close(self) -> None:
        self._exporter.close()
        self._waiting.put(None)

    def _work(self) -> None:
        while engine := self._waiting.get():
            try:
                with contextlib.suppress(ExportError, AlterscopeError, OSError):  # PyTorch goes on answering
                    engine.upgrade(self._exporter)
            finally:
                self._waiting.task_done()


class EagerFirst:
    """The export is asked for after the first batch, which then has the cores to itself."""

    def __init__(self, eager: Engine, faster: Faster, upgrades: Upgrades) -> None:
        self._engine, self._faster, self._upgrades = eager, faster, upgrades
        self._asked = threading.Lock()  # taken once, and never released

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        outputs = self._engine(*inputs)
        if self._asked.acquire(blocking=False):
            self._upgrades.ask(self)
        return outputs

    def upgrade(self, exporter: Exporter) -> None:
        self._engine = self._faster(exporter)
