"""OME-TIFF, SVS and generic pyramids, through tifffile."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from alterscope.pixels import microscopy
from alterscope.pixels.refusals import unreadable
from alterscope.pixels.tiff import APERIO_JPEG_2000, Plane, find_planes, is_reduction, open_tiff, planes_of
from alterscope.results import Region
from alterscope.slides.slide import COARSEST_MICRONS, Slide, cached, mosaic
from alterscope.wire import MAX_PIXELS

SAMPLED_TILES = 5  # along each side, to see how bright a 16-bit slide gets
# Their tiles overlap, or lie where only the maker's metadata says. OpenSlide knows how.
STITCHED = ("hamamatsu", "leica", "philips", "trestle", "ventana")


def is_tiff_slide(path: Path) -> bool:
    """It is a scanner's, or a pyramid, or too large for a picture, or tiled at a microscope's scale."""
    with open_tiff(path) as tiff:
        if tiff.is_svs or tiff.is_ndpi or tiff.is_scn or tiff.is_bif or tiff.is_philips:
            return True
        full, *others = find_planes(tiff)
        if not _is_picture(levels := _find_levels(tiff, full)):
            return True
        spacing = microscopy.stated_spacing(tiff, full.page)
        measured = spacing is not None and 0 < spacing[0] < COARSEST_MICRONS
        return measured and not others and (full.page.is_tiled or (tiff.is_ome and len(levels) > 1))


def open_tiff_slide(path: Path) -> Slide:
    from alterscope.slides.vendors import open_vendor_slide, vendor_of

    with contextlib.ExitStack() as closing:
        tiff = closing.enter_context(open_tiff(path))
        microscopy.refuse_fluorescence(tiff)
        vendor = vendor_of(path)
        if vendor in STITCHED or (vendor == "aperio" and tiff.pages.first.compression in APERIO_JPEG_2000):
            return open_vendor_slide(path)
        if tiff.is_scn or tiff.is_bif:
            raise unreadable("the slide's metadata, which places its tiles, is damaged or of an unknown kind")
        full, *others = find_planes(tiff)
        if same := [other for other in others if tiff.is_ome or other.size == full.size]:
            raise unreadable(
                f"the slide has {1 + len(same)} focal planes, times or scenes; export the one that you want"
            )
        planes = _find_levels(tiff, full)
        for plane in planes:
            plane.check()
        bits = functools.cache(lambda: full.depth(_sample(planes[-1])))
        levels = [_Level(plane, bits) for plane in planes]
        return Slide(levels, microscopy.stated_spacing(tiff, full.page), [path], closing, _is_picture(planes))


class _Level:
    factor: float | None = None

    def __init__(self, plane: Plane, bits: Callable[[], int]) -> None:
        self.size, self._plane, self._bits = plane.size, plane, bits
        self._tile = cached(self._decode, plane.segment_size)

    def read(self, box: Region) -> Image.Image:
        width, height = self._plane.segment_size
        rows = range(box.y // height, math.ceil((box.y + box.height) / height))
        columns = range(box.x // width, math.ceil((box.x + box.width) / width))
        places = itertools.product(rows, columns)
        return mosaic(
            box, ((column * width, row * height, self._tile(column, row)) for row, column in places)
        )

    def _decode(self, column: int, row: int) -> Image.Image | None:
        samples = self._plane.segment(column, row)
        return None if samples is None else self._plane.to_rgb(samples, self._bits())


def _find_levels(tiff: Any, full: Plane) -> list[Plane]:
    """From the largest down. A smaller page in strips is a thumbnail, unless the file calls it a level."""
    levels = {full.size: full}
    for series in tiff.series:
        declared = series.keyframe.offset == full.page.offset and series.kind == "ome"
        for level in series.levels:
            page = level.keyframe
            alike = (page.dtype, page.samplesperpixel) == (full.page.dtype, full.page.samplesperpixel)
            if alike and is_reduction(page, full.page) and (declared or (page.is_tiled and not tiff.is_ome)):
                plane = planes_of(level)[0]
                if len(plane.pages) == len(full.pages):
                    levels.setdefault(plane.size, plane)
    return [levels[size] for size in sorted(levels, reverse=True)]


def _is_picture(levels: list[Plane]) -> bool:
    full, *smaller = levels
    pyramid = any(level.page.is_tiled for level in smaller) and full.page.is_tiled
    return not (pyramid or full.page.parent.is_svs or math.prod(full.size) > MAX_PIXELS)


def _sample(plane: Plane) -> np.ndarray:
    """The brightest samples of tiles spread over the plane."""
    columns, rows = (
        np.unique(np.linspace(0, (length - 1) // side, SAMPLED_TILES, dtype=int))
        for length, side in zip(plane.size, plane.segment_size, strict=True)
    )
    deep = plane.page.dtype.itemsize > 1
    tiles = (plane.segment(column, row) for column in columns for row in rows) if deep else ()
    brightest = [tile.max((0, 1)) for tile in tiles if tile is not None]
    return np.array(brightest or [[0]], plane.page.dtype)
