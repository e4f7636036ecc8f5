"""Each network's ONNX export, kept under the hashes of its bundle and of the code that defines it."""

import contextlib
import functools
import hashlib
from importlib.metadata import version
from pathlib import Path

from alterscope.files import write_atomically
from alterscope_services.engines.exporter import Exporter
from alterscope_services.engines.network import Network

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
_EXPORTER = Exporter()


def cached_export(network: Network, dynamic: bool, cache: Path) -> Path | bytes:
    """The file, or the bytes if it can't be written. A session would keep those in memory."""
    key = repr((network.bundle.hash, network.builder, network.arguments, dynamic, _code_version()))
    path = cache / "onnx" / f"{hashlib.sha256(key.encode()).hexdigest()}.onnx"
    if path.exists():
        return path
    model = _EXPORTER(network, dynamic)
    with contextlib.suppress(OSError):
        write_atomically(path, model)
        return path
    return model


@functools.cache
def _code_version() -> tuple[str, ...]:
    sources = b"".join((Path(__file__).parents[1] / name).read_bytes() for name in _SOURCES)
    return hashlib.sha256(sources).hexdigest(), version("torch"), version("timm")
