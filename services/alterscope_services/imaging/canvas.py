"""The picture that a result is drawn on."""

import functools
from collections.abc import Callable

import numpy as np
from PIL import Image

from alterscope.results import Region
from alterscope_services.cores import ahead
from alterscope_services.imaging.png import Band, assemble, band_height, deflate, png

MAX_OVERLAY_SIDE = 4096  # a larger source is shrunk to half of this or less


class Canvas:
    """A source image, and a version of it that is small enough to search and to send."""

    def __init__(self, source: Image.Image) -> None:
        self.source, side = source, max(source.size)
        self.shrinking = 1 if side <= MAX_OVERLAY_SIDE else -(-2 * side // MAX_OVERLAY_SIDE)
        self._bands: Callable[[], list[Band]] | None = None

    @functools.cached_property
    def small(self) -> Image.Image:
        return self.source if self.shrinking == 1 else self.source.reduce(self.shrinking)

    def crop(self, region: Region) -> Image.Image:
        """A region of the source, from the small version."""
        x, y, width, height = (length // self.shrinking for length in region)
        return self.small.crop((x, y, x + max(1, width), y + max(1, height)))

    def with_region(self, region: Region, drawn: Image.Image) -> Image.Image:
        image = self.small.copy()
        image.paste(drawn, (region.x // self.shrinking, region.y // self.shrinking))
        return image

    def encode_ahead(self) -> None:
        """Have an idle core deflate the picture, of which `encode` then redoes only a region's rows."""
        small = self.small
        self._bands = ahead(lambda: deflate(np.asarray(small)))

    def encode(self, region: Region, image: Image.Image) -> bytes:
        """The PNG of an image from `with_region`."""
        if not self._bands:
            return png(image)
        bands, step = self._bands(), band_height(image.width)
        first, last = (y // self.shrinking // step for y in (region.y, region.y + region.height))
        rows = image.crop((0, first * step, image.width, min((last + 1) * step, image.height)))
        return assemble(image.size, [*bands[:first], *deflate(np.asarray(rows)), *bands[last + 1 :]])
