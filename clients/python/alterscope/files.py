"""Finding images in folders, and writing files atomically."""

import uuid
from pathlib import Path

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp"}


def find_images(folder: Path) -> list[Path]:
    """List the images under a folder, in a fixed order. Hidden files and folders are passed over."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
    )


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
