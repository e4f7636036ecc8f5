"""Engines: the one way to run a network."""

import threading
from collections import defaultdict
from pathlib import Path

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.engines.batching import CPU_BATCH, GPU_BATCH, Batcher, Engine
from alterscope_services.core.engines.network import ExportError, Network
from alterscope_services.core.serving.process import LOG
from alterscope_services.core.settings import Settings

SUFFIXES = {"onnx": ".onnx", "torchscript": ".pt", "tensorrt": ".plan"}


class Engines:
    """Makes an engine for each network on first use, and keeps it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._engines: dict[Network, Engine] = {}
        self._making: dict[Network, threading.Lock] = defaultdict(threading.Lock)

    @property
    def use_exports(self) -> bool:
        return self._settings.engine not in ("onnx", "torch") or bool(self._settings.exports)

    def __getitem__(self, network: Network) -> Engine:
        if network not in self._engines:
            with self._making[network]:
                if network not in self._engines:
                    self._engines[network] = self._queue(self._make(network), network.kind)
        return self._engines[network]

    def _queue(self, engine: Engine, name: str) -> Batcher:
        if self._settings.device == "cuda" or self._settings.engine == "triton":
            return Batcher(engine, name, GPU_BATCH)
        # Other calls' Python takes a core now and then; further batches keep the other cores busy meanwhile.
        return Batcher(engine, name, CPU_BATCH, at_once=4)

    def _make(self, network: Network) -> Engine:
        settings = self._settings
        if settings.engine != "torch" and self.use_exports and network.export_name:
            return open_export(network, settings)
        if settings.engine != "torch" or network.stored:
            from alterscope_services.core.engines.onnx_runtime import open_network

            try:
                return open_network(network, settings)
            except ExportError:
                LOG.warning(
                    "%s of %r failed as ONNX, so it runs on PyTorch", network.kind, network.bundle.name
                )
        from alterscope_services.core.engines.pytorch import open_module

        return open_module(network, settings)


def open_export(network: Network, settings: Settings) -> Engine:
    if settings.engine == "triton":
        from alterscope_services.core.engines.triton_server import TritonEngine

        return TritonEngine(network.export_name, settings.triton_address)
    path = (settings.exports or Path()) / f"{network.export_name}{SUFFIXES[settings.engine]}"
    if not settings.exports or not path.is_file():
        raise AlterscopeError(
            Reason.UNSUPPORTED_BY_MODEL,
            f"ALTERSCOPE_EXPORTS holds no {path.name}; export model {network.bundle.name!r} there",
        )
    if settings.engine == "tensorrt":
        from alterscope_services.core.engines.tensorrt import TensorRtEngine

        return TensorRtEngine(path.read_bytes(), network.blueprint.plugins)
    if settings.engine == "torchscript":
        from alterscope_services.core.engines.pytorch import open_script

        return open_script(path, settings)
    from alterscope_services.core.engines.onnx_runtime import OnnxEngine

    return OnnxEngine(path, settings)
