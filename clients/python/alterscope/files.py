"""Finding images in folders, and writing files atomically."""

import os
import uuid
from pathlib import Path

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".dcm", ".dicom", ".svs"}


def find_images(folder: Path) -> list[Path]:
    """List the images under a folder, in a fixed order. Hidden files and folders are passed over."""
    return sorted(
        path
        for path in folder.rglob("*")
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
        and (path.suffix.lower() in IMAGE_SUFFIXES or _starts_like_an_image(path))
    )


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
