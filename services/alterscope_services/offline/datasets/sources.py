"""The layouts in which labelled images come: class folders, a table, patient folders and HDF5 files."""

import functools
import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from alterscope.errors import AlterscopeError, Reason
from alterscope.files import find_images
from alterscope.tables import named_file, read_table

SPLITS = {"": "train", "train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation"), "validation")
PCAM_CLASSES = ("normal", "tumor")
PATIENT_FOLDERS = 7  # this many folders that hold a `0` or a `1` are patients, and not classes


class Entry(NamedTuple):
    path: Path
    label: str
    group: str  # the patient or case
    split: str
    row: int | None = None  # within an HDF5 file
    source: str = ""  # the camera, scanner or site
    targets: tuple[float, ...] = ()  # where an image has several findings or a value, and no one label


def list_entries(data: Path) -> list[Entry]:
    if data.is_file():
        return without_repeats(data, _table(data))
    if not data.is_dir():
        raise AlterscopeError(Reason.BAD_DATA, f"there is no folder or table {data}")
    if files := sorted(data.glob("[!.]*_split_*_x.h5")):
        return [entry for file in files for entry in _patch_camelyon(file)]
    patients = sorted(path for path in data.glob("[!._]*/[01]") if path.is_dir())
    if len({path.parent for path in patients}) >= PATIENT_FOLDERS:
        return [Entry(file, p.name, p.parent.name, "train") for p in patients for file in find_images(p)]
    return list(_class_folders(data))


def read_content(path: Path, row: int | None) -> bytes:
    """An entry's image, as a file's bytes."""
    if row is None:
        return path.read_bytes()
    buffer = io.BytesIO()
    Image.fromarray(_array(path, "x")[row]).save(buffer, "BMP")
    return buffer.getvalue()


def table_entry(table: Path, row: dict[str, str], label: str) -> Entry:
    file, split = named_file(table, row["file"]), SPLITS.get(row.get("split", "").casefold())
    if not (row["file"] and label and split):
        raise AlterscopeError(
            Reason.BAD_DATA,
            f"{table}: the row of {row['file'] or label!r} needs a file, a label and, "
            "if it has a split, one of train, validation and test",
        )
    group = next((row[name] for name in ("group", "patient", "case") if name in row), str(file))
    return Entry(file, label, group, split, source=row.get("source", "").casefold())


def without_repeats(table: Path, entries: Iterable[Entry]) -> list[Entry]:
    seen: dict[Path, Entry] = {}
    for entry in entries:
        if seen.setdefault(entry.path, entry) != entry:
            raise AlterscopeError(Reason.BAD_DATA, f"{table} has two rows that differ for {entry.path}")
    return list(seen.values())


def _class_folders(data: Path) -> Iterator[Entry]:
    """An optional `labels.csv` names each image's group and source; without it, each is its own group."""
    roots = {root: SPLITS[root.name.casefold()] for root in _folders(data) if root.name.casefold() in SPLITS}
    table = data / "labels.csv"
    rows = read_table(table, "file", "group") if table.is_file() else []
    listed = {named_file(table, row["file"]): row for row in rows}
    for root, split in roots.items() if "train" in roots.values() else [(data, "train")]:
        for folder in _folders(root):
            for file in find_images(folder):
                row = listed.get(file, {}) if rows else {"group": str(file)}
                source = row.get("source", "").casefold()
                yield Entry(file, folder.name, row.get("group", ""), split, source=source)


def _table(path: Path) -> Iterator[Entry]:
    spellings: dict[str, str] = {}  # `Benign` and `benign` are one class
    for row in read_table(path, "file", "label"):
        yield table_entry(path, row, spellings.setdefault(row["label"].casefold(), row["label"]))


def _patch_camelyon(images: Path) -> Iterator[Entry]:
    """The slide in `_meta.csv`, where there is one, is the group."""
    stem = images.name.removesuffix("_x.h5")
    labels, meta = (
        _array(images.with_name(f"{stem}_y.h5"), "y")[:].ravel(),
        images.with_name(f"{stem}_meta.csv"),
    )
    groups = [row["wsi"] for row in read_table(meta, "wsi")] if meta.is_file() else []
    split = SPLITS.get(stem.rpartition("_")[2])
    if not split or not len(_array(images, "x")) == len(labels) == len(groups or labels) or labels.max() > 1:
        raise AlterscopeError(Reason.BAD_DATA, f"{images} and its labels aren't in PatchCamelyon's layout")
    for row, label in enumerate(labels):
        yield Entry(images, PCAM_CLASSES[label], groups[row] if groups else f"{split} {row}", split, row)


@functools.lru_cache(maxsize=8)
def _array(path: Path, name: str) -> Any:
    import h5py

    try:
        return h5py.File(path)[name]
    except OSError, KeyError:
        raise AlterscopeError(Reason.BAD_DATA, f"{path} is no HDF5 file with an array {name!r}") from None


def _folders(root: Path) -> list[Path]:
    return sorted(path for path in root.glob("[!._]*") if path.is_dir())
