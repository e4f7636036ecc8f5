"""The scanner makers' own formats, through OpenSlide."""

import contextlib
from pathlib import Path

import openslide
from PIL import Image

from alterscope.pixels.refusals import fluorescence, unreadable
from alterscope.pixels.samples import on_white
from alterscope.results import Region
from alterscope.slides.slide import Slide


def vendor_of(path: Path) -> str | None:
    return openslide.OpenSlide.detect_format(path)


def open_vendor_slide(path: Path) -> Slide:
    parts = path.with_suffix("")
    is_mirax = path.suffix.lower() == ".mrxs"
    if is_mirax and not (parts / "Slidedat.ini").is_file():
        raise unreadable(
            f"an MRXS file is only a preview, and the slide's folder, {parts.name}, isn't beside it"
        )
    with contextlib.ExitStack() as closing:
        try:
            reader = closing.enter_context(openslide.OpenSlide(path))
        except openslide.OpenSlideUnsupportedFormatError:
            raise unreadable(f"the file is no {path.suffix} slide that OpenSlide knows") from None
        except openslide.OpenSlideError as error:  # its messages name structures, and no patient
            raise unreadable(f"OpenSlide can't read the slide: {error}") from None
        properties = reader.properties
        if "FLUORESCENCE" in properties.get("mirax.GENERAL.SLIDE_TYPE", ""):
            raise fluorescence("the scanner recorded that slide type")
        across = float(properties.get(openslide.PROPERTY_NAME_MPP_X, 0))
        down = float(properties.get(openslide.PROPERTY_NAME_MPP_Y, across))
        levels = [_Level(reader, index) for index in range(reader.level_count)]
        return Slide(levels, (across, down), [path, *parts.iterdir()] if is_mirax else [path], closing)


class _Level:
    def __init__(self, reader: openslide.OpenSlide, index: int) -> None:
        self._reader, self._index = reader, index
        self.size = reader.level_dimensions[index]
        self.factor: float | None = reader.level_downsamples[index]

    def read(self, box: Region) -> Image.Image:
        factor = self._reader.level_downsamples[self._index]
        corner = round(box.x * factor), round(box.y * factor)
        return on_white(self._reader.read_region(corner, self._index, (box.width, box.height)))
