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
from alterscope_services.engines.engine import TORCH_LOCK, ExportError, Network
from alterscope_services.settings import Settings

# The files that decide what an export computes.
_SOURCES = (
    "*/network.py",
    "*/ops.py",
    "*/layers.py",
    "*/prior.py",
    "engines/export.py",
    "engines/backward.py",
)


class OnnxEngine:
    def __init__(self, network: Network, settings: Settings) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = settings.threads or 0
        options.log_severity_level = 3
        # Each network has its own threads, which must not spin on a core that the next network needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        path = _cache_path(network, settings.cache)
        model = network.bundle.read(network.stored) if network.stored else _export(network, path)
        try:
            self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base
            if network.stored:
                raise AlterscopeError(
                    Reason.DAMAGED_BUNDLE, f"can't load {network.stored}: {error}"
                ) from None
            with contextlib.suppress(OSError):
                path.unlink()
            raise ExportError from error
        self._names = [argument.name for argument in self._session.get_inputs()]

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        # One item at a time stays in the CPU's cache, and its result can't depend on its batch.
        results = [
            self._session.run(None, {name: a[i : i + 1] for name, a in zip(self._names, inputs, strict=True)})
            for i in range(len(inputs[0]))
        ]
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]


def _cache_path(network: Network, cache: Path) -> Path:
    key = repr((network.bundle.hash, network.builder, network.arguments, _exporter_version()))
    return cache / "onnx" / f"{hashlib.sha256(key.encode()).hexdigest()}.onnx"


def _export(network: Network, path: Path) -> bytes | Path:
    if path.exists():
        return path
    with TORCH_LOCK:
        from alterscope_services.engines.export import export_onnx

        model = export_onnx(*network.build())
    with contextlib.suppress(OSError):  # a read-only cache costs time, and nothing else
        write_atomically(path, model)
    return model


@functools.cache
def _exporter_version() -> tuple[str, ...]:
    package = Path(__file__).parents[1]
    sources = b"".join(path.read_bytes() for pattern in _SOURCES for path in sorted(package.glob(pattern)))
    return hashlib.sha256(sources).hexdigest(), version("torch"), version("timm")
