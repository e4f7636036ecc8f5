"""The pictures in a TIFF file, and any part of one as RGB. tifffile parses the file and decodes its tiles."""

import functools
import itertools
import logging
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from alterscope.pixels import microscopy
from alterscope.pixels.codestreams import read_codestream
from alterscope.pixels.refusals import check_pixels, fluorescence, reading, unreadable
from alterscope.pixels.samples import depth_in_use, from_ycbcr, on_white, to_bytes

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it quotes tags, which may name a patient

JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
APERIO_JPEG_2000 = (COMPRESSION.APERIO_JP2000_RGB, COMPRESSION.APERIO_JP2000_YCBC)
JPEG_2000 = (COMPRESSION.JPEG2000, COMPRESSION.JPEG_2000_LOSSY, *APERIO_JPEG_2000)
COLOUR_SAMPLES = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
ASSOCIATED = re.compile("label|macro|overview|thumbnail", re.IGNORECASE)  # a slide's other pictures
MAX_PAGES = 10_000  # each costs time to parse, before any limit on pixels applies


def open_tiff(source: Path | BinaryIO) -> tifffile.TiffFile:
    with reading("the TIFF file's header"):
        tiff = tifffile.TiffFile(source, _multifile=False)  # a file's metadata may not open other files
    tiff.filehandle.set_lock(True)
    return tiff


def find_planes(tiff: tifffile.TiffFile) -> list[Plane]:
    """Every full-size picture, in the file's order. Thumbnails, masks and a slide's label are none."""
    with reading("the TIFF file's header"):
        pages: list[Any] = [page.aspage() for page in itertools.islice(tiff.pages, MAX_PAGES + 1)]
        if len(pages) > MAX_PAGES:
            raise unreadable(f"the TIFF file has more than {MAX_PAGES:,} pages; save the one that you want")
        if tiff.is_svs or tiff.is_ndpi:
            return [Plane(pages[:1])]
        if tiff.is_ome or tiff.is_imagej or tiff.is_qpi or tiff.is_shaped:
            series = max(tiff.series, key=lambda series: series.keyframe.size)
            if "C" in series.axes or series.kind in ("ome", "qpi"):
                peers = [other for other in tiff.series if other is series or _is_scene(other, series)]
                return [plane for peer in peers for plane in planes_of(peer)]
        pages += [child for page in pages for child in page.pages or ()]  # SubIFDs
        largest = max(pages, key=_area)
        return [Plane([page]) for page in pages if page is largest or _is_frame(page, largest)]


def planes_of(series: Any) -> list[Plane]:
    """A series' pictures, each with its channels, which may be pages of their own."""
    if any(page is None for page in series):
        raise unreadable("some of the OME-TIFF's planes are missing, or lie in other files")
    pages = [page.aspage() for page in series]
    outer = series.shape[: len(series.shape) - len(series.keyframe.shape)]
    axis = series.axes.find("C", 0, len(outer))
    if axis < 0:
        return [Plane([page]) for page in pages]
    groups = np.moveaxis(np.arange(len(pages)).reshape(outer), axis, -1).reshape(-1, outer[axis])
    return [Plane([pages[index] for index in group]) for group in groups]


def _area(page: Any) -> int:
    return int(page.imagewidth * page.imagelength)


def _is_frame(page: Any, largest: Any) -> bool:
    marked = (
        page.is_reduced or page.is_mask or page.tags.valueof("SubfileType") == tifffile.OFILETYPE.REDUCEDIMAGE
    )
    return not marked and not is_reduction(page, largest)


def _is_scene(series: Any, largest: Any) -> bool:
    """Whether a series is another picture of the specimen. Beside a pyramid, only a pyramid is."""
    if ASSOCIATED.search(series.name) or is_reduction(series.keyframe, largest.keyframe):
        return False
    return len(series.levels) > 1 or (
        len(largest.levels) == 1 and series.keyframe.is_tiled == largest.keyframe.is_tiled
    )


def is_reduction(page: Any, full: Any) -> bool:
    """Whether it has the other's proportions, to a pixel, at no more than two thirds of the size."""
    factor = full.imagewidth / page.imagewidth
    slack = 1 + full.imagelength / full.imagewidth
    return bool(factor >= 1.5 and abs(full.imagelength / factor - page.imagelength) <= slack)


class Plane:
    """One picture at one size: a page, or a page for each channel. Threads may share it."""

    def __init__(self, pages: Sequence[Any]) -> None:
        self.pages, self.page = pages, pages[0]
        self.size = int(self.page.imagewidth), int(self.page.imagelength)

    @property
    def segment_size(self) -> tuple[int, int]:
        """The width and height of a tile or a strip."""
        page = self.page
        width, height = (
            (page.tilewidth, page.tilelength) if page.is_tiled else (page.imagewidth, page.rowsperstrip)
        )
        return int(width), int(height)  # a damaged tag holds many numbers

    @functools.cached_property
    def stated_depth(self) -> int | None:
        if significant := microscopy.significant_bits(self.page.parent):
            return significant
        for name in ("MaxSampleValue", "SMaxSampleValue"):
            top = int(np.max(self.page.tags.valueof(name, 0)))
            if top and top.bit_count() == top.bit_length():  # any other is a statistic of this picture
                return top.bit_length()
        return None

    def depth(self, samples: np.ndarray) -> int:
        """The bits that span black to white, given a fair share of the picture's samples."""
        stored = self.page.bitspersample
        if isinstance(stored, tuple):  # tifffile widens 5-6-5 and the like
            return 8 * samples.itemsize
        if stored <= 8 or self.page.photometric == PHOTOMETRIC.PALETTE:
            return int(stored)
        stated = self.stated_depth if self.stated_depth != stored else None  # writers state that unasked
        return depth_in_use(int(samples[..., : self._colour_samples].max()), stored, stated)

    def check(self) -> None:
        """Refuse, by name, what can't be read right."""
        page = self.page
        if page.compression not in tifffile.TIFF.DECOMPRESSORS:
            raise unreadable(f"the TIFF file's compression, {_name(page.compression)}, isn't supported")
        if page.photometric not in COLOUR_SAMPLES:
            raise unreadable(f"the TIFF file's colour model, {_name(page.photometric)}, isn't supported")
        if page.dtype is None or page.dtype.kind not in "ub" or page.dtype.itemsize > 2:
            kind = _name(tifffile.SAMPLEFORMAT(page.sampleformat)).replace("IEEEFP", "float").lower()
            raise unreadable(
                f"the image has {page.bitspersample}-bit {kind} samples of unknown range; "
                "save it with 8 or 16 unsigned bits"
            )
        if page.imagedepth > 1:
            raise unreadable("the TIFF file holds a volume in one page; save the slice that you want")
        if self._samples > self._colour_samples + 1 or len(self.pages) not in (1, 3):
            raise fluorescence(f"it has {self._samples} channels")
        check_pixels(*self.segment_size, "one tile or strip of the TIFF file")
        for page in self.pages:
            if max(np.add(page.dataoffsets, page.databytecounts, dtype=float)) > page.parent.filehandle.size:
                raise unreadable("the TIFF file is cut short")

    def samples(self) -> np.ndarray:
        """All of them, [height, width, samples]."""
        width, height = self.segment_size
        whole = np.empty((self.size[1], self.size[0], self._samples), self.page.dtype)
        for y, x in itertools.product(range(0, self.size[1], height), range(0, self.size[0], width)):
            part = self.segment(x // width, y // height)
            if part is None:
                raise unreadable("the TIFF file is damaged: a part of the picture is missing")
            whole[y : y + height, x : x + width] = part
        return whole

    def segment(self, column: int, row: int) -> np.ndarray | None:
        """The samples of a tile or strip, cut to the picture. None if the file leaves it out."""
        width, height = self.segment_size
        across, down = math.ceil(self.size[0] / width), math.ceil(self.size[1] / height)
        parts = [
            self._decode(page, (layer * down + row) * across + column)
            for page in self.pages
            for layer in range(page.shaped[0])
        ]
        shape = min(height, self.size[1] - row * height), min(width, self.size[0] - column * width)
        present = [part[: shape[0], : shape[1]] for part in parts if part is not None]
        if len(present) < len(parts):
            return None
        return present[0] if len(present) == 1 else np.concatenate(present, axis=-1)

    def to_rgb(self, samples: np.ndarray, bits: int) -> Image.Image:
        page, count = self.page, self._colour_samples
        samples = samples.view(np.uint8) if samples.dtype == bool else samples
        if page.photometric == PHOTOMETRIC.PALETTE:
            palette = to_bytes(page.colormap.T, 16 if page.colormap.max() > 255 else 8)
            colours = palette[samples[..., 0]]
        else:
            colours = to_bytes(samples[..., :count], bits)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            colours = 255 - colours
        elif page.photometric == PHOTOMETRIC.MINISBLACK and count == 3:
            colours = colours[..., self._channel_order]
        elif page.photometric == PHOTOMETRIC.YCBCR and self._stays_ycbcr:
            colours = from_ycbcr(colours)
        mode = {1: "L", 3: "RGB", 4: "CMYK"}[colours.shape[-1]]
        image = on_white(Image.frombytes(mode, samples.shape[1::-1], np.ascontiguousarray(colours)))  # type: ignore[arg-type]
        if self._samples == count or not page.extrasamples or page.extrasamples[-1] not in ALPHAS:
            return image
        opacity = samples[..., count]
        alpha = Image.fromarray(to_bytes(opacity, page.bitspersample if int(opacity.max()) >> bits else bits))
        premultiplied = page.extrasamples[-1] == EXTRASAMPLE.ASSOCALPHA
        return on_white(
            Image.merge("RGBa" if premultiplied else "RGBA", [*image.split(), alpha]).convert("RGBA")
        )

    @property
    def _samples(self) -> int:
        return int(len(self.pages) * self.page.samplesperpixel)

    @property
    def _colour_samples(self) -> int:
        """Three grey channels are colour too, whether they are pages or samples."""
        if self.page.photometric == PHOTOMETRIC.MINISBLACK and self._samples == 3:
            return 3
        return COLOUR_SAMPLES[self.page.photometric]

    @functools.cached_property
    def _channel_order(self) -> list[int]:
        return microscopy.rgb_order(self.page.parent)

    @functools.cached_property
    def _stays_ycbcr(self) -> bool:
        """Whether the codec leaves the conversion to RGB undone."""
        page = self.page
        if page.compression in JPEG_2000:
            return not read_codestream(_stored(page, int(np.argmax(page.databytecounts)))).colours
        return page.compression not in JPEG or page.shaped[0] > 1

    def _decode(self, page: Any, index: int) -> np.ndarray | None:
        with reading("the TIFF file's pixel data"):
            if not (stored := _stored(page, index)):
                return None
            if page.compression in (COMPRESSION.JPEG, *JPEG_2000) and not page.jpegheader:
                stream = read_codestream(stored)
                if stream.width * stream.height > 4 * math.prod(self.segment_size):  # more than any padding
                    raise unreadable(f"the TIFF file's {stream.codec} data is larger than its header says")
                if stream.codec == "JPEG" and page.shaped[0] > 1:  # tifffile takes one colour's plane for RGB
                    return imagecodecs.jpeg8_decode(stored, tables=page.jpegtables)[..., None]
            return page.decode(stored, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0][0]


def _stored(page: Any, index: int) -> bytes:
    file = page.parent.filehandle
    with file.lock:
        file.seek(page.dataoffsets[index])
        return bytes(file.read(page.databytecounts[index] if page.dataoffsets[index] else 0))


def _name(code: object) -> str:
    return str(getattr(code, "name", f"number {code}"))
