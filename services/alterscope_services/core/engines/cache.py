"""Each network's ONNX export, kept under the hashes of its bundle and of the code that defines it."""

import contextlib
import functools
import hashlib
import os
import re
from importlib.metadata import version
from pathlib import Path

from alterscope.files import write_atomically
from alterscope_services.core.engines.exporter import Exporter
from alterscope_services.core.engines.network import Network
from alterscope_services.core.serving.process import LOG

SOURCES = Path(__file__).parents[3]
EXPORTING_MODULE = "alterscope_services.core.engines.export"
LIBRARIES = ("torch", "torchvision", "timm", "onnxscript")  # those that decide what an export computes
_IMPORT = re.compile(r"from (alterscope_services[\w.]*) import (\([^)]*\)|.*)")
EXPORTER = Exporter()
LIMIT = 8 * 2**30  # bytes; every network of some twenty ResNet50s


def cached_export(
    network: Network, dynamic: bool, cache: Path, exporter: Exporter = EXPORTER
) -> Path | bytes:
    """The file, or the bytes if it can't be written. A session would keep those in memory."""
    if path := find_export(network, dynamic, cache):
        return path
    model = exporter(network, dynamic)
    path = cache / "onnx" / f"{_key(network, dynamic)}.{hashlib.sha256(model).hexdigest()}.onnx"
    with contextlib.suppress(OSError):
        write_atomically(path, model)
        _trim(path)
        return path
    return model


def find_export(network: Network, dynamic: bool, cache: Path) -> Path | None:
    for path in (cache / "onnx").glob(f"{_key(network, dynamic)}.*.onnx"):
        with contextlib.suppress(OSError):  # another process may remove it, and the cache may be read-only
            if is_whole(path):
                with contextlib.suppress(OSError):
                    os.utime(path)
                return path
            LOG.warning(
                "the cached %s of %r is damaged, so it is made again", network.kind, network.bundle.name
            )
            path.unlink()
    return None


def is_whole(path: Path) -> bool:
    """A file's name holds the hash of its content. A damaged one would load, and give other numbers."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == path.name.split(".")[1]


def _key(network: Network, dynamic: bool) -> str:
    code = code_version(network.blueprint.builder.partition(":")[0], SOURCES)
    key = repr((network.bundle.hash, network.blueprint, network.arguments, dynamic, code))
    return hashlib.sha256(key.encode()).hexdigest()[:32]


def _trim(newest: Path) -> None:
    """Remove the exports that have gone unused the longest, until the rest fit the limit."""
    with contextlib.suppress(OSError):  # another process is doing the same
        room = LIMIT - newest.stat().st_size
        for path in sorted(set(newest.parent.glob("*.onnx")) - {newest}, key=os.path.getmtime, reverse=True):
            room -= path.stat().st_size
            if room < 0:
                path.unlink()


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
