"""Engines: the one way to run a network."""

import functools
import threading
from collections import defaultdict
from pathlib import Path

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.engines.batching import CPU_BATCH, GPU_BATCH, Batcher, Engine
from alterscope_services.core.engines.cache import find_export
from alterscope_services.core.engines.eager_first import EagerFirst, Upgrades
from alterscope_services.core.engines.graphs import find_graph
from alterscope_services.core.engines.network import ExportError, Network
from alterscope_services.core.serving.process import LOG
from alterscope_services.core.settings import Settings

SUFFIXES = {"onnx": ".onnx", "torchscript": ".pt", "tensorrt": ".plan"}


# A user who tries layer after layer keeps the engines of the last two: a pass and a gradient for each.
OCCASIONAL_ENGINES = 4
# Bytes of weights, just above ResNet152's. Each export holds its own copy, and a gradient's two, so a larger
# classifier would take many gigabytes. On PyTorch all its networks share one.
LARGEST_EXPORTED = 256 * 2**20


class Engines:
    """Makes an engine for each network on first use, and keeps it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._engines: dict[Network, Engine] = {}
        self._making: dict[Network, threading.Lock] = defaultdict(threading.Lock)
        self._occasional: list[Network] = []  # the latest used is last
        self._forgetting = threading.Lock()
        self.upgrades: Upgrades | None = None

    @property
    def use_exports(self) -> bool:
        return self._settings.engine not in ("onnx", "torch") or bool(self._settings.exports)

    def networks(self) -> list[Network]:
        """Those that have an engine now."""
        return list(self._engines)

    def answer_eagerly(self) -> None:
        """From now on no call waits for an export. This suits a process that has loaded torch anyway."""
        self.upgrades = Upgrades()

    def close(self) -> None:
        if self.upgrades:
            self.upgrades.close()
        self._engines.clear()

    def __getitem__(self, network: Network) -> Engine:
        if not (engine := self._engines.get(network)):
            with self._making[network]:
                if not (engine := self._engines.get(network)):
                    engine = self._engines[network] = self._queue(self._make_or_forget(network), network.kind)
        if network.occasional:
            self._note_use(network)
        return engine

    def _make_or_forget(self, network: Network) -> Engine:
        try:
            return self._make(network)
        except ModuleNotFoundError as error:
            self._making.pop(network, None)
            remedy = f"install the [{'gpu' if self._settings.device == 'cuda' else 'cpu'}] extra"
            if (self._settings.device, self._settings.engine) == ("cpu", "onnx"):
                remedy += ", or give its graph in ALTERSCOPE_GRAPHS"
            raise AlterscopeError(
                Reason.NOT_INSTALLED,
                f"this call needs the {network.kind} of model {network.bundle.name!r} to be built, and "
                f"{error.name} is missing: {remedy}",
            ) from None
        except AlterscopeError:
            self._making.pop(network, None)  # callers may name any number of layers that don't exist
            raise

    def _note_use(self, network: Network) -> None:
        with self._forgetting:
            self._occasional = [*(other for other in self._occasional if other != network), network]
            while len(self._occasional) > OCCASIONAL_ENGINES:
                self._engines.pop(self._occasional.pop(0), None)

    def _queue(self, engine: Engine, name: str) -> Batcher:
        if self._settings.device == "cuda" or self._settings.engine == "triton":
            return Batcher(engine, name, GPU_BATCH)
        # Other calls' Python takes a core now and then; further batches keep the other cores busy meanwhile.
        return Batcher(engine, name, CPU_BATCH, at_once=4)

    def _make(self, network: Network) -> Engine:
        settings = self._settings
        if settings.engine != "torch" and self.use_exports and network.export_name:
            return open_export(network, settings)
        if network.stored or settings.engine != "torch":
            try:
                if graph := find_graph(network, settings):
                    return _open_graph(graph, network, settings)
                if network.stored or not self._is_too_large(network):
                    return self._open_as_onnx(network)
            except ExportError:
                LOG.warning(
                    "%s of %r failed as ONNX, so it runs on PyTorch", network.kind, network.bundle.name
                )
        return _open_on_pytorch(network, settings)

    def _is_too_large(self, network: Network) -> bool:
        if self._settings.device != "cpu" or not network.blueprint.of_classifier:
            return False
        return network.bundle.length(network.weights) > LARGEST_EXPORTED

    def _open_as_onnx(self, network: Network) -> Engine:
        from alterscope_services.core.engines.onnx_runtime import is_dynamic, open_network

        settings = self._settings
        dynamic = is_dynamic(network, settings)
        if not self.upgrades or find_export(network, dynamic, settings.cache):
            return open_network(network, settings)
        eager = _open_on_pytorch(network, settings)
        if network.occasional:  # it may never be asked for again
            return eager
        return EagerFirst(eager, functools.partial(open_network, network, settings), self.upgrades)


def _open_graph(path: Path, network: Network, settings: Settings) -> Engine:
    from alterscope_services.core.engines.onnx_runtime import open_graph

    return open_graph(path, network, settings)


def _open_on_pytorch(network: Network, settings: Settings) -> Engine:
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
