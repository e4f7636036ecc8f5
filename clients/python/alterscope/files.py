"""Finding images in folders, and writing files atomically."""

import os
import uuid
from collections.abc import Iterator
from pathlib import Path

IMAGE_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".dcm", ".dicom"),
    *(".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".btf", ".tf8", ".qptiff"),
}
MRXS_INDEX = "Slidedat.ini"  # its folder holds the data of the slide beside it


def find_images(folder: Path) -> list[Path]:
    """List the images under a folder, in a fixed order. Links are followed, and hidden names passed over.

    A broken link, or a folder that can't be listed, is in the list, so that reading it reports that.
    """
    return sorted(_search(folder, frozenset())) if folder.is_dir() else []


def _search(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # a link back up
        return
    try:
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
    except OSError:
        yield folder
        return
    if any(entry.name == MRXS_INDEX for entry in entries):
        return
    for entry in entries:
        path = folder / entry.name
        if not os.access(path, os.F_OK):
            yield path
        elif entry.is_dir():
            yield from _search(path, above | {real})
        elif path.suffix.lower() in IMAGE_SUFFIXES or _starts_like_an_image(path):
            yield path


def _starts_like_an_image(path: Path) -> bool:
    """For files as a PACS exports them, with a UID for a name."""
    if path.name.upper() == "DICOMDIR" or not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or start.startswith((b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*"))


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file so that a reader, or a rerun after a kill, sees all of it or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def is_bundle_path(model: str) -> bool:
    """Whether a command's `--model` is a folder and not a name. A data folder called `colon` is neither."""
    return Path(model).name != model or (Path(model) / "manifest.json").is_file()
