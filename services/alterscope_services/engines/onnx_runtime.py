"""ONNX Runtime, the default engine."""

import contextlib
import functools
import hashlib
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnxruntime

from alterscope.errors import AlterscopeError, Reason
from alterscope.files import write_atomically
from alterscope_services.engines.batching import Engine, join
from alterscope_services.engines.network import TORCH_LOCK, ExportError, Network
from alterscope_services.engines.parity import half_if_close
from alterscope_services.settings import Settings

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}

# The files that decide what an export computes.
_SOURCES = (
    "classifier/network.py",
    "classifier/layers.py",
    "explainer/network.py",
    "encoder/network.py",
    "generator/network.py",
    "generator/ops.py",
    "generator/prior.py",
    "engines/export.py",
    "engines/backward.py",
)


class OnnxEngine:
    def __init__(self, model: bytes | Path, settings: Settings, batched: bool = False) -> None:
        options, provider = onnxruntime.SessionOptions(), PROVIDERS[settings.device]
        options.intra_op_num_threads = settings.threads or 0
        options.log_severity_level = 3
        # Each network has its own threads, which must not spin on a core that the next network needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        _require(provider, onnxruntime.get_available_providers())
        if settings.device == "cuda":
            onnxruntime.preload_dlls()  # those that came with torch
        try:
            self._session = onnxruntime.InferenceSession(model, options, providers=[provider])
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
        return join([self._session.run(None, feed) for feed in feeds])


def open_network(network: Network, settings: Settings) -> Engine:
    """An engine of the network, which is exported unless the cache or the bundle holds it."""
    if network.stored:
        try:
            return OnnxEngine(network.bundle.read(network.stored), settings)
        except ExportError as error:
            raise AlterscopeError(
                Reason.DAMAGED_BUNDLE, f"can't load {network.stored}: {error.__cause__}"
            ) from None
    # Gradients are traced for one item, and stay in full precision.
    for_gpu = settings.device == "cuda" and not network.builder.startswith("explainer")
    path = _cache_path(network, for_gpu, settings.cache)
    model = path if path.exists() else _export(network, for_gpu, path)
    try:
        engine = OnnxEngine(model, settings)
    except ExportError:
        with contextlib.suppress(OSError):
            path.unlink()
        raise
    if for_gpu and settings.half:
        from alterscope_services.engines.export import to_half

        with contextlib.suppress(ExportError):
            content = model.read_bytes() if isinstance(model, Path) else model
            return half_if_close(engine, OnnxEngine(to_half(content), settings), engine.shapes)
    return engine


def _require(provider: str, providers: list[str]) -> None:
    if provider not in providers:
        raise AlterscopeError(
            Reason.NOT_INSTALLED,
            "ALTERSCOPE_DEVICE is cuda, but ONNX Runtime finds no GPU; it needs the [gpu] extra",
        )


def _cache_path(network: Network, dynamic: bool, cache: Path) -> Path:
    key = repr((network.bundle.hash, network.builder, network.arguments, dynamic, _exporter_version()))
    return cache / "onnx" / f"{hashlib.sha256(key.encode()).hexdigest()}.onnx"


def _export(network: Network, dynamic: bool, path: Path) -> bytes:
    with TORCH_LOCK:
        from alterscope_services.engines.export import export_onnx

        model = export_onnx(*network.build(), dynamic)
    with contextlib.suppress(OSError):  # a read-only cache costs time, and nothing else
        write_atomically(path, model)
    return model


@functools.cache
def _exporter_version() -> tuple[str, ...]:
    sources = b"".join((Path(__file__).parents[1] / name).read_bytes() for name in _SOURCES)
    return hashlib.sha256(sources).hexdigest(), version("torch"), version("timm")
