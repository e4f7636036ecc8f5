"""Reading parts of a whole slide. A slide stays with the caller, and is never loaded whole."""

import contextlib
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
from PIL import Image, TiffImagePlugin

from alterscope.errors import AlterscopeError, Reason, not_installed
from alterscope.results import Region
from alterscope.wire import MAX_PIXELS

WHOLE_SLIDE_UID = "1.2.840.10008.5.1.4.1.1.77.1.6"
BIG_TIFF = 43  # its version, in a header that is twice as long
TILE_SIDE = 4096  # a larger region is shrunk to this before it is sent


class Slide:
    """Regions are in level-0 pixels."""

    size: tuple[int, int]
    microns_per_pixel: float | None

    def read(self, region: Region, size: tuple[int, int]) -> Image.Image:
        """The region as an RGB image of that size, from the coarsest level that has enough pixels."""
        x, y, width, height = region
        if min(x, y) < 0 or min(width, height) < 1 or x + width > self.size[0] or y + height > self.size[1]:
            raise AlterscopeError(
                Reason.INVALID_ARGUMENT,
                f"region (x, y, width, height) = {tuple(region)} must be a non-empty part "
                f"of the {self.size[0]} x {self.size[1]} slide",
            )
        shrinking = self.shrinking(min(width / size[0], height / size[1]))
        stored = max(1, round(width / shrinking)), max(1, round(height / shrinking))
        if math.prod(stored) > MAX_PIXELS:
            raise AlterscopeError(Reason.LIMIT_EXCEEDED, f"the region has more than {MAX_PIXELS:,} pixels")
        with _reading():
            return self._read(x, y, shrinking, stored).resize(size, Image.Resampling.BILINEAR)

    def tile(self, region: Region | None) -> Image.Image:
        if region is None:
            raise AlterscopeError(
                Reason.INVALID_ARGUMENT,
                f"the image is a slide of {self.size[0]} x {self.size[1]}; give a region, or scan it",
            )
        scale = min(1, TILE_SIDE / max(1, region.width, region.height))
        return self.read(region, (math.ceil(region.width * scale), math.ceil(region.height * scale)))

    def shrinking(self, wanted: float) -> float:
        """By how much the level that is read for this reduction is smaller than level 0."""
        return 1

    def _read(self, x: int, y: int, shrinking: float, size: tuple[int, int]) -> Image.Image:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


class _Pyramid(Slide):
    def __init__(self, slide: Any) -> None:
        self._slide, self.size = slide, slide.dimensions
        microns = float(slide.properties.get("openslide.mpp-x", 0))
        self.microns_per_pixel = microns if 0 < microns < 50 else None  # 72 or 300 dpi is no measurement

    def shrinking(self, wanted: float) -> float:
        return float(self._slide.level_downsamples[self._slide.get_best_level_for_downsample(wanted * 1.01)])

    def _read(self, x: int, y: int, shrinking: float, size: tuple[int, int]) -> Image.Image:
        part = self._slide.read_region((x, y), self._slide.level_downsamples.index(shrinking), size)
        image = Image.new("RGB", size, "white")
        image.paste(part, mask=part)
        return image

    def __exit__(self, *_: object) -> None:
        self._slide.close()


class _DicomLevel(Slide):
    """One DICOM file as a slide, for the transfer syntaxes that OpenSlide lacks."""

    def __init__(self, source: Path | bytes) -> None:
        import highdicom

        self._image, self._lock = highdicom.imread(source, lazy_frame_retrieval=True), threading.Lock()
        self.size = self._image.TotalPixelMatrixColumns, self._image.TotalPixelMatrixRows
        measures = self._image.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
        self.microns_per_pixel = 1000 * float(measures.get("PixelSpacing", [0, 0])[1]) or None

    def _read(self, x: int, y: int, shrinking: float, size: tuple[int, int]) -> Image.Image:
        with self._lock:
            values = self._image.get_total_pixel_matrix(
                y, y + size[1], x, x + size[0], as_indices=True, apply_icc_profile=False, dtype=np.float32
            )
        values *= 255 / (2**self._image.BitsStored - 1)
        return Image.fromarray(values.round().clip(0, 255).astype(np.uint8)).convert("RGB")


def is_slide(source: object) -> bool:
    """Whether this names a whole-slide DICOM file or a pyramid TIFF, or is the former's bytes."""
    if isinstance(source, bytes):
        return _is_dicom_slide(source[:512])
    if isinstance(source, str | os.PathLike) and Path(source).is_file():
        # A file that can't be read here is sent as it is, and gets its error from there.
        with contextlib.suppress(Exception), Path(source).open("rb") as file:
            start = file.read(512)
            return _is_dicom_slide(start) or (start.startswith((b"II", b"MM")) and _is_pyramid(file))
    return False


def open_slide(source: object) -> Slide | None:
    """None if the source isn't a slide."""
    if not is_slide(source):
        return None
    with _reading():
        if isinstance(source, str | os.PathLike):
            import openslide

            if openslide.OpenSlide.detect_format(source) != "dicom":
                return _Pyramid(openslide.OpenSlide(source))
            with contextlib.suppress(openslide.OpenSlideError):
                return _Pyramid(openslide.OpenSlide(source))
        return _DicomLevel(source if isinstance(source, bytes) else Path(str(source)))


def _is_dicom_slide(start: bytes) -> bool:
    return start[128:132] == b"DICM" and WHOLE_SLIDE_UID.encode() in start


def _is_pyramid(file: BinaryIO) -> bool:
    """It is tiled, and has a smaller level or is too large for a picture.

    Only the tags are read, because Pillow refuses to open an image of a slide's size.
    """
    file.seek(0)
    header = file.read(16)
    tags = TiffImagePlugin.ImageFileDirectory_v2(header if header[2] == BIG_TIFF else header[:8])

    def next_size() -> tuple[int, int]:
        file.seek(tags.next)
        tags.load(file)
        return tags[TiffImagePlugin.IMAGEWIDTH], tags[TiffImagePlugin.IMAGELENGTH]

    size = next_size()
    if TiffImagePlugin.TILEWIDTH not in tags:
        return False
    return math.prod(size) > MAX_PIXELS or (bool(tags.next) and next_size() != size)


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise not_installed(error) from None
    except Exception as error:  # The readers raise many types, and may quote a tag.
        raise AlterscopeError(
            Reason.UNREADABLE_IMAGE, f"the slide is damaged, or can't be decoded ({type(error).__name__})"
        ) from None
