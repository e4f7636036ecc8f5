"""Reading parts of a whole slide. A slide stays with the caller, and is never loaded whole."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import cast

from alterscope.errors import AlterscopeError
from alterscope.pixels.refusals import reading, unreadable
from alterscope.slides.slide import Slide
from alterscope.wire import MAX_IMAGE_BYTES

__all__ = [
    "WHOLE_SLIDE_UID",
    "Slide",
    "dicom_series",
    "find_slides",
    "is_slide",
    "open_slide",
    "require_slide",
]

WHOLE_SLIDE_UID = "1.2.840.10008.5.1.4.1.1.77.1.6"
# These are slides even when they are damaged. An MRXS file is a JPEG, which must never pass for the slide.
SLIDE_SUFFIXES = {".bif", ".czi", ".mrxs", ".ndpi", ".scn", ".svs", ".svslide", ".vms", ".vmu"}
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
START_BYTES = 1024  # enough to hold a DICOM file's class. They decide which library is imported and asked.


def is_slide(source: object) -> bool:
    """Whether this names a slide's file or a DICOM slide's folder, or is the bytes of a DICOM slide."""
    if isinstance(source, bytes):
        return _series_uid(source) is not None
    if not isinstance(source, str | os.PathLike):
        return False
    # A file that can't be judged here is sent as it is, and gets its error from there.
    return _is_slide(Path(source), in_doubt=False)


def open_slide(source: object) -> Slide | None:
    """None if the source isn't a slide. Any one file of a DICOM slide opens all those beside it."""
    if not is_slide(source):
        return None
    return require_slide(source if isinstance(source, bytes) else Path(cast(str, source)))


def require_slide(source: Path | bytes) -> Slide:
    """As `open_slide`, but it takes any TIFF for a slide, and says why anything else is none."""
    with reading("the slide"):
        if series := [source] if isinstance(source, bytes) else dicom_series(source):
            from alterscope.slides.dicom import open_dicom_slide

            return open_dicom_slide(series)
        path = cast(Path, source)
        if not os.access(path, os.R_OK):
            raise unreadable(f"can't read {path}: {'permission denied' if path.exists() else 'no such file'}")
        if _start(path).startswith(TIFF_STARTS):
            from alterscope.slides.tiff import open_tiff_slide

            return open_tiff_slide(path)
        if path.suffix.lower() in SLIDE_SUFFIXES:
            from alterscope.slides.vendors import open_vendor_slide

            return open_vendor_slide(path)
    raise unreadable(
        f"{path.name or path} is no DICOM slide, TIFF file or scanner's slide, or its header is damaged"
    )


def dicom_series(path: Path) -> list[Path]:
    """The files of the DICOM slide that a file or folder names; none if it names no such slide."""
    if not path.is_dir():
        uid = _series_uid(path)
        return [] if uid is None else _by_series({path, *_files_in(path.parent)})[uid]
    series = list(_by_series(_files_in(path)).values())
    if len(series) > 1:
        raise unreadable(f"the folder holds {len(series)} slides; name a file of the one that you want")
    return series[0] if series else []


def find_slides(folder: Path) -> list[Path]:
    """One path for each slide under a folder. A DICOM slide that has a folder to itself is that folder.

    A TIFF file that is too damaged to judge is listed, so that opening it reports that.
    """
    found, visited = [], set()
    for parent, folders, _ in os.walk(folder, followlinks=True):
        here = Path(parent)
        visited.add(here.resolve())
        folders[:] = [n for n in folders if not n.startswith(".") and (here / n).resolve() not in visited]
        files = _files_in(here)
        series = list(_by_series(files).values())
        instances = {path for paths in series for path in paths}
        others = [path for path in files if path not in instances and _is_slide(path, in_doubt=True)]
        found += [here] if len(series) == 1 and not others else [paths[0] for paths in series] + others
    return sorted(found)


def _is_slide(path: Path, in_doubt: bool) -> bool:
    try:
        if path.is_dir():
            return any(_series_uid(file) is not None for file in _files_in(path))
        if path.is_file() and path.suffix.lower() in SLIDE_SUFFIXES:
            return True
        if _start(path).startswith(TIFF_STARTS):
            from alterscope.slides.tiff import is_tiff_slide

            return is_tiff_slide(path)
        return _series_uid(path) is not None
    except ModuleNotFoundError:  # too large to send, so opening it had better say what to install
        return in_doubt or path.stat().st_size > MAX_IMAGE_BYTES
    except Exception:  # a damaged header
        return in_doubt


def _by_series(files: Iterable[Path]) -> dict[str, list[Path]]:
    series = defaultdict(list)
    for path in sorted(files):
        if (uid := _series_uid(path)) is not None:
            series[uid].append(path)
    return series


def _series_uid(source: Path | bytes) -> str | None:
    if WHOLE_SLIDE_UID.encode() not in _start(source):
        return None
    with contextlib.suppress(AlterscopeError), reading("the slide"):
        from alterscope.slides.dicom import series_uid

        return series_uid(source)
    return ""  # without pydicom it counts as a slide, so that opening it says what to install


def _start(source: Path | bytes) -> bytes:
    if isinstance(source, bytes):
        return source[:START_BYTES]
    with contextlib.suppress(OSError):
        if source.is_file():  # a pipe could be read only once
            with source.open("rb") as file:
                return file.read(START_BYTES)
    return b""


def _files_in(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if not path.name.startswith(".") and path.is_file()]
