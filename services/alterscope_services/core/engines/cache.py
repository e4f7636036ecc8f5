"""Each network's ONNX export, kept under the hashes of its bundle and of the code that defines it."""

import contextlib
import functools
import hashlib
import re
from importlib.metadata import version
from pathlib import Path

from alterscope.files import write_atomically
from alterscope_services.core.engines.exporter import Exporter
from alterscope_services.core.engines.network import Network

SOURCES = Path(__file__).parents[3]
EXPORTING_MODULE = "alterscope_services.core.engines.export"
LIBRARIES = ("torch", "torchvision", "timm", "onnxscript")  # those that decide what an export computes
_IMPORT = re.compile(r"from (alterscope_services[\w.]*) import (\([^)]*\)|.*)")
_EXPORTER = Exporter()


def cached_export(network: Network, dynamic: bool, cache: Path) -> Path | bytes:
    """The file, or the bytes if it can't be written. A session would keep those in memory."""
    code = code_version(network.blueprint.builder.partition(":")[0], SOURCES)
    key = repr((network.bundle.hash, network.blueprint, network.arguments, dynamic, code))
    path = cache / "onnx" / f"{hashlib.sha256(key.encode()).hexdigest()}.onnx"
    if path.exists():
        return path
    model = _EXPORTER(network, dynamic)
    with contextlib.suppress(OSError):
        write_atomically(path, model)
        return path
    return model


@functools.cache
def code_version(module: str, root: Path) -> str:
    """A hash of the module, the exporter, every module of ours that they import, and the libraries."""
    sources: dict[str, str] = {}
    pending = [module, EXPORTING_MODULE]
    while pending:
        name = pending.pop()
        path = root.joinpath(*name.split(".")).with_suffix(".py")
        if name not in sources and path.is_file():
            sources[name] = path.read_text(encoding="utf-8")
            for origin, names in _IMPORT.findall(sources[name]):  # each name may be a module too
                pending += [origin, *(f"{origin}.{name}" for name in re.findall(r"\w+", names))]
    return hashlib.sha256(repr((sorted(sources.items()), [*map(version, LIBRARIES)])).encode()).hexdigest()
