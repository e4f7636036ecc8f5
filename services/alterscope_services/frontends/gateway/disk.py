"""Files that survive a power cut, and that only their owner reads."""

import contextlib
import os
import time
from collections.abc import Iterable
from pathlib import Path

DAY = 86_400  # seconds


def age(path: Path) -> float:
    """In seconds; 0 for what has just gone."""
    with contextlib.suppress(OSError):
        return time.time() - path.stat().st_mtime
    return 0


def entries(folder: Path) -> list[Path]:
    """A folder's content, without the hidden files that NFS and desktops leave."""
    return list(folder.glob("[!.]*"))


def oldest_first(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=age, reverse=True)


def write(path: Path, content: bytes) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def move(path: Path, target: Path) -> None:
    path.rename(target)
    sync(target.parent)


def sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
