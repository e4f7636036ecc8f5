"""A DICOM slide: a series of instances, with one or more for each level. highdicom finds the frames."""

import contextlib
import functools
import io
import logging
import math
import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from pydicom import Dataset, dcmread, filereader
from pydicom.filebase import DicomIO
from pydicom.uid import VLWholeSlideMicroscopyImageStorage

from alterscope.pixels.dicom import check_supported, decode_frame, to_rgb
from alterscope.pixels.refusals import check_pixels, fluorescence, reading, unreadable
from alterscope.results import Region
from alterscope.slides.slide import Slide, cached, mosaic

logging.getLogger("highdicom.io").setLevel(logging.ERROR)  # it warns of each file without an ICC profile

SERIES_UID_TAG = 0x0020000E
EPIFLUORESCENCE = "111743"  # in PS3.16 CID 8123, Microscopy Illumination Method
# The label, the overview and the thumbnail share the series, and show no level (PS3.3 C.8.12.4.1.1).
NO_LEVELS = ("LABEL", "OVERVIEW", "THUMBNAIL", "LOCALIZER")


@dataclass(frozen=True)
class Instance:
    source: Path | bytes
    header: Dataset

    @property
    def size(self) -> tuple[int, int]:
        return self.header.TotalPixelMatrixColumns, self.header.TotalPixelMatrixRows


def series_uid(source: Path | bytes) -> str | None:
    """None unless it is an instance of a slide. Only the start of the header is read."""
    with contextlib.suppress(Exception), _open(source) as file:
        header = filereader.read_partial(file, lambda tag, *_: tag > SERIES_UID_TAG, force=True)
        if header.SOPClassUID == VLWholeSlideMicroscopyImageStorage:
            return str(header.get("SeriesInstanceUID", ""))
    return None


def is_full_resolution(header: Dataset) -> bool:
    """Whether an instance can be a part of level 0."""
    return {*NO_LEVELS, "RESAMPLED"}.isdisjoint(header.get("ImageType") or ())


def find_levels(sources: Sequence[Path | bytes]) -> list[list[Instance]]:
    """The instances of each level, from the largest down. A series that lacks any of level 0 is refused."""
    with reading("the header of one of the slide's files"):
        instances = {}
        for source in sources:
            with _open(source) as file:
                header = dcmread(file, stop_before_pixels=True, force=True)
            instances[header.SOPInstanceUID] = Instance(source, header)  # a copy of a file counts once
        by_size = defaultdict(list)
        for instance in instances.values():
            if set(NO_LEVELS).isdisjoint(instance.header.get("ImageType") or ()):
                if "TotalPixelMatrixRows" not in instance.header:
                    raise unreadable("one of the slide's files is cut short, or lacks TotalPixelMatrixRows")
                by_size[instance.size].append(instance)
        if not by_size:
            raise unreadable("only the slide's label, overview or thumbnail is there, and none of its levels")
        full, *smaller = (by_size[size] for size in sorted(by_size, reverse=True))
        if not is_full_resolution(full[0].header):
            raise unreadable("the slide's full-resolution level is missing: only reduced levels are there")
        if not _is_whole(full):
            raise unreadable("some of the files that make up the slide's full-resolution level are missing")
        if not all(_covers(level[0], full[0]) for level in smaller):
            raise unreadable("the series holds several scanned regions; keep each one's files apart")
        return [full, *filter(_is_whole, smaller)]


def open_dicom_slide(sources: Sequence[Path | bytes]) -> Slide:
    levels = find_levels(sources)
    is_fluorescent = _is_fluorescent(levels[0])
    with contextlib.ExitStack() as closing:
        opened = [
            _Level(
                [_Frames(instance, closing) for instance in _one_plane(level)],
                _factor(level[0], levels[0][0]),
            )
            for level in levels
        ]
        files = [source for source in sources if isinstance(source, Path)]
        return Slide(opened, spacing(levels[0][0].header), files, closing, is_fluorescent=is_fluorescent)


def spacing(header: Dataset) -> tuple[float, float] | None:
    """Microns across and down a pixel. DICOM gives millimetres between rows, then between columns."""
    with contextlib.suppress(AttributeError, IndexError, TypeError, ValueError):
        down, across = header.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing
        return round(1000 * across, 9), round(1000 * down, 9)
    return None


class _Frames:
    """The tiles of one instance that lie in its first focal plane."""

    def __init__(self, instance: Instance, closing: contextlib.ExitStack) -> None:
        self.size, self._header = instance.size, instance.header
        self._syntax = instance.header.file_meta.TransferSyntaxUID
        check_supported(self._header, self._syntax)
        self._tile_size = self._header.Columns, self._header.Rows
        check_pixels(*self._tile_size, "one tile of the slide")
        self._file, self._lock = closing.enter_context(_open(instance.source)), threading.Lock()
        self._tile = cached(self._decode, self._tile_size)

    def within(self, box: Region) -> list[tuple[int, int, Image.Image | None]]:
        frames, corners = self._places
        touching = (
            (corners > np.subtract(box[:2], self._tile_size)) & (corners < np.add(box[:2], box[2:]))
        ).all(1)
        found = zip(frames[touching].tolist(), corners[touching].tolist(), strict=True)
        return [(x, y, self._tile(frame)) for frame, (x, y) in found]

    @functools.cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        """The frames' numbers, and their left and top edges (PS3.3 C.7.6.17.3)."""
        header = self._header
        frames = np.arange(int(header.get("NumberOfFrames") or 1))
        groups = header.get("PerFrameFunctionalGroupsSequence")
        if _is_tiled_full(header):
            across, down = _grid(header)
            numbers = frames + header.get("ConcatenationFrameOffsetNumber", 0)
            corners = np.stack([numbers % across, numbers // across], 1) * self._tile_size
            first = numbers < across * down
        else:
            positions = [group.PlanePositionSlideSequence[0] for group in groups]
            corners = np.array(
                [
                    (p.ColumnPositionInTotalImagePixelMatrix - 1, p.RowPositionInTotalImagePixelMatrix - 1)
                    for p in positions
                ]
            )
            # Where several frames share a place, the first is of the first plane.
            first = np.isin(frames, np.unique(corners, axis=0, return_index=True)[1])
        return frames[first], corners[first]

    @functools.cached_property
    def _reader(self) -> Any:
        from highdicom.io import ImageFileReader

        return ImageFileReader(DicomIO(self._file)).__enter__()

    def _decode(self, frame: int) -> Image.Image:
        with self._lock:
            stored = self._reader.read_frame_raw(frame)
        return to_rgb(*decode_frame(stored, self._header, self._syntax), self._header, frame, is_tile=True)


class _Level:
    def __init__(self, parts: Sequence[_Frames], factor: float | None) -> None:
        self.size, self.factor, self._parts = parts[0].size, factor, parts

    def read(self, box: Region) -> Image.Image:
        return mosaic(box, (tile for part in reversed(self._parts) for tile in part.within(box)))


def _open(source: Path | bytes) -> BinaryIO:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def _is_tiled_full(header: Dataset) -> bool:
    groups = header.get("PerFrameFunctionalGroupsSequence")
    placed = bool(groups) and "PlanePositionSlideSequence" in groups[0]
    return header.get("DimensionOrganizationType") == "TILED_FULL" or not placed


def _grid(header: Dataset) -> tuple[int, int]:
    return (
        math.ceil(header.TotalPixelMatrixColumns / header.Columns),
        math.ceil(header.TotalPixelMatrixRows / header.Rows),
    )


def _one_plane(level: list[Instance]) -> list[Instance]:
    """The first instance, with the others of its concatenation (PS3.3 C.7.6.16.2.2.4)."""
    ordered = sorted(
        level,
        key=lambda i: (
            i.header.get("InstanceNumber") or 0,
            i.header.get("InConcatenationNumber") or 0,
            i.header.SOPInstanceUID,
        ),
    )
    concatenation = ordered[0].header.get("ConcatenationUID")
    if concatenation:
        return [instance for instance in ordered if instance.header.get("ConcatenationUID") == concatenation]
    return ordered[:1] if _is_tiled_full(ordered[0].header) else ordered


def _is_whole(level: list[Instance]) -> bool:
    headers = [instance.header for instance in _one_plane(level)]
    numbers = sorted(header.get("InConcatenationNumber") or 1 for header in headers)
    if "ConcatenationUID" in headers[0]:
        expected = headers[0].get("InConcatenationTotalNumber") or len(headers)
        if numbers != list(range(1, expected + 1)):
            return False
    frames = sum(int(header.get("NumberOfFrames") or 1) for header in headers)
    return not _is_tiled_full(headers[0]) or frames >= math.prod(_grid(headers[0]))


def _covers(level: Instance, full: Instance) -> bool:
    """Whether it shows the same rectangle as level 0, to within a tile's padding."""
    factor = _factor(level, full) or full.size[0] / level.size[0]
    slack = max(level.header.Rows, level.header.Columns)
    return factor > 1 and bool(np.abs(np.divide(full.size, factor) - level.size).max() <= slack)


def _factor(level: Instance, full: Instance) -> float | None:
    """By the pixel spacings, which hold even if a level is padded to whole tiles."""
    coarse, fine = spacing(level.header), spacing(full.header)
    return coarse[0] / fine[0] if coarse and fine and fine[0] else None


def _is_fluorescent(level: list[Instance]) -> bool:
    """One grey channel is read as the picture that it is. More of them make no picture, and are refused."""
    paths = [path for instance in level for path in instance.header.get("OpticalPathSequence") or ()]
    lighting = {
        code.get("CodeValue") for path in paths for code in path.get("IlluminationTypeCodeSequence", ())
    }
    channels = len({path.get("OpticalPathIdentifier") for path in paths})
    grey = level[0].header.get("SamplesPerPixel") == 1
    if grey and channels > 1:
        raise fluorescence(f"it has {channels} optical paths")
    if EPIFLUORESCENCE in lighting and not grey:
        raise fluorescence("its optical path is epifluorescence")
    return EPIFLUORESCENCE in lighting
