"""ONNX Runtime, the default engine."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.cores import is_sharing
from alterscope_services.core.engines.batching import CPU_BATCH, GPU_BATCH, Engine, join
from alterscope_services.core.engines.cache import EXPORTER, cached_export
from alterscope_services.core.engines.exporter import Exporter
from alterscope_services.core.engines.network import ExportError, Network
from alterscope_services.core.engines.parity import half_if_close
from alterscope_services.core.settings import Settings

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
GPU_SIZES = (1, 8, GPU_BATCH)  # each costs a copy of the weights
FEW_CORES = 4  # among more, the few extra threads of work side by side don't matter

# All sessions draw on one pool of working memory, where each would keep its own peak.
onnxruntime.create_and_register_allocator(
    onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    ),
    None,
)


class OnnxEngine:
    """With several `lanes`, that many items of a batch run side by side, and share the threads.

    `exact` turns off TF32, which a GPU would use for float32 although it keeps only 10 bits. `files` are
    those that a graph refers to.
    """

    def __init__(
        self,
        model: bytes | Path,
        settings: Settings,
        batched: bool = False,
        lanes: int = 1,
        exact: bool = False,
        files: dict[str, bytes] | None = None,
    ) -> None:
        options, provider = onnxruntime.SessionOptions(), PROVIDERS[settings.device]
        self._map = ThreadPoolExecutor(lanes).map if lanes > 1 else map
        options.intra_op_num_threads = _cores(settings) - lanes + 1 if lanes > 1 else settings.threads or 0
        options.log_severity_level = 3
        # Each network has its own threads, which must not spin on a core that the next network needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.intra_op.spin_duration_us", "100")
        options.add_session_config_entry("session.use_env_allocators", "1")
        for name, content in (files or {}).items():
            options.add_external_initializers_from_files_in_memory([name], [content], [len(content)])
        _require(provider, onnxruntime.get_available_providers())
        choices = {}
        if settings.device == "cuda":
            onnxruntime.preload_dlls()  # those that came with torch
            choices["use_tf32"] = "0" if exact else "1"
        try:
            self._session = onnxruntime.InferenceSession(model, options, providers=[(provider, choices)])
        except Exception as error:  # ONNX Runtime's errors share no base
            raise ExportError from error
        _require(provider, self._session.get_providers())  # with no GPU it falls back in silence
        self._session.disable_fallback()
        arguments = self._session.get_inputs()
        self._names, self.shapes = [a.name for a in arguments], [a.shape[1:] for a in arguments]
        # On a CPU one item at a time stays in the cache, and its result can't depend on its batch.
        self._batched = batched or (settings.device == "cuda" and arguments[0].shape[0] != 1)

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        step = len(inputs[0]) if self._batched else 1
        feeds = (
            {name: array[i : i + step] for name, array in zip(self._names, inputs, strict=True)}
            for i in range(0, len(inputs[0]), step)
        )
        each = self._map if len(inputs[0]) > step else map
        return join(list(each(functools.partial(self._session.run, None), feeds)))


class FixedBatches:
    """An engine for each of a few batch sizes, made on first use. A batch is filled up to the next size.

    The CUDA provider plans its convolutions again whenever a session's batch size changes, which can take
    many times as long as the pass (onnxruntime issue 23006).
    """

    def __init__(self, make: Callable[[], Engine], first: Engine) -> None:
        self._make, self._engines = make, {GPU_SIZES[0]: first}

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        count = len(inputs[0])
        size = next((size for size in GPU_SIZES if size >= count), count)
        if size not in self._engines:
            self._engines[size] = self._make()
        filled = (array[np.arange(size).clip(max=count - 1)] for array in inputs)
        return [output[:count] for output in self._engines[size](*filled)]


class Yielding:
    """Work that runs side by side gets a second engine, with half of the threads, made on first use.

    A session's threads wait for each other by spinning, so with more threads than cores a pass can cost
    half as much again. ONNX Runtime fixes their number when a session is made.
    """

    def __init__(self, make: Callable[[Settings], OnnxEngine], settings: Settings) -> None:
        self._make, self._fewer = make, settings.model_copy(update={"threads": _cores(settings) // 2})
        self._alone, self._making = make(settings), threading.Lock()
        self.shapes = self._alone.shapes

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        if not is_sharing():
            return self._alone(*inputs)
        with self._making:
            engine = self._sharing
        return engine(*inputs)

    @functools.cached_property
    def _sharing(self) -> Engine:
        try:
            return self._make(self._fewer)
        except ExportError, AlterscopeError:  # its files have changed or gone since the first was made
            return self._alone


def _yielding(make: Callable[[Settings], OnnxEngine], settings: Settings) -> OnnxEngine | Yielding:
    has_few_cores = settings.device == "cpu" and 1 < _cores(settings) <= FEW_CORES
    return Yielding(make, settings) if has_few_cores else make(settings)


def is_dynamic(network: Network, settings: Settings) -> bool:
    """Whether its export takes any batch size."""
    return settings.device == "cuda" and not network.blueprint.gradient


def open_network(network: Network, settings: Settings, exporter: Exporter = EXPORTER) -> Engine:
    """The network is exported, unless the cache or the bundle holds it."""
    if network.stored:
        try:
            return _yielding(lambda s: OnnxEngine(network.bundle.read(network.stored), s), settings)
        except ExportError as error:
            raise AlterscopeError(
                Reason.DAMAGED_BUNDLE, f"can't load {network.stored}: {error.__cause__}"
            ) from None
    for_gpu = is_dynamic(network, settings)
    model = cached_export(network, for_gpu, settings.cache, exporter)

    def make(settings: Settings) -> OnnxEngine:
        return OnnxEngine(model, settings, lanes=_lanes(network, settings), exact=network.blueprint.gradient)

    try:
        engine = _yielding(make, settings)
    except ExportError:
        if isinstance(model, Path):
            with contextlib.suppress(OSError):
                model.unlink()
        raise
    if not for_gpu:
        return engine
    content = model.read_bytes() if isinstance(model, Path) else model
    if settings.half:
        from alterscope_services.core.engines.export import to_half

        with contextlib.suppress(ExportError):
            halved = to_half(content)
            half = OnnxEngine(halved, settings)
            if half_if_close(engine, half, engine.shapes) is half:
                return FixedBatches(functools.partial(OnnxEngine, halved, settings), half)
    return FixedBatches(functools.partial(OnnxEngine, content, settings), engine)


def open_graph(path: Path, network: Network, settings: Settings) -> OnnxEngine | Yielding:
    def make(settings: Settings) -> OnnxEngine:
        files = {network.weights: network.bundle.read(network.weights)}
        return OnnxEngine(path, settings, lanes=_lanes(network, settings), files=files)

    return _yielding(make, settings)


def _lanes(network: Network, settings: Settings) -> int:
    return min(CPU_BATCH, _cores(settings)) if settings.device == "cpu" and network.blueprint.sampled else 1


def _cores(settings: Settings) -> int:
    return settings.threads or os.cpu_count() or 1


def _require(provider: str, providers: list[str]) -> None:
    if provider not in providers:
        raise AlterscopeError(
            Reason.NOT_INSTALLED,
            "ALTERSCOPE_DEVICE is cuda, but ONNX Runtime finds no GPU; it needs the [gpu] extra",
        )
