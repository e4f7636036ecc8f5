"""The picture that a result is drawn on."""

import functools
import math

from PIL import Image

from alterscope.results import Region

MAX_OVERLAY_SIDE = 2048  # more than a screen shows; a larger source is shrunk by a whole factor


class Canvas:
    """A source image, and a version of it that is small enough to search and to send."""

    def __init__(self, source: Image.Image) -> None:
        self.source = source
        self.shrinking = math.ceil(max(source.size) / MAX_OVERLAY_SIDE)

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
