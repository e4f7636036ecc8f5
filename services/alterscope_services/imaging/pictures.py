"""Drawing maps on images."""

import functools
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from alterscope.results import Region
from alterscope_services.imaging.arrays import resize_map

MAX_OVERLAY_SIDE = 4096  # a larger source is shrunk to half of this or less
OUTLINE = (0, 229, 255)  # stands out on both H&E and the retina, also for colour-blind readers


def sheet(rows: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """Images of one size in a grid, with white between them."""
    height, width, _ = rows[0][0].shape
    framed = np.full((len(rows), height + 4, len(rows[0]), width + 4, 3), 255, np.uint8)
    for row, column in np.ndindex(len(rows), len(rows[0])):
        framed[row, 2:-2, column, 2:-2] = rows[row][column]
    return framed.reshape(len(rows) * (height + 4), -1, 3)


def colourise(values: np.ndarray, colormap: str = "inferno") -> Image.Image:
    """Values in 0..1 through a colour-blind-safe colormap."""
    image = Image.fromarray((values.clip(0, 1) * 255).astype(np.uint8))
    image.putpalette(_palette(colormap))
    return image.convert("RGB")


def heat(image: Image.Image, values: np.ndarray, signed: bool) -> Image.Image:
    """A map over the image in grey: dark to bright or, if signed, blue against and red for."""
    # A few extreme pixels would leave the rest of a pixel-level map dark.
    sizes = np.sort(np.abs(values), axis=None)
    scale = float(sizes[int(0.995 * len(sizes))] or sizes[-1] or 1)
    scaled = resize_map(values / scale, *image.size)
    colours = colourise(0.5 + scaled / 2, "RdBu_r") if signed else colourise(scaled)
    return Image.blend(ImageOps.grayscale(image).convert("RGB"), colours, 0.6)


def spotlight(image: Image.Image, mask: np.ndarray) -> Image.Image:
    """The image, dimmed outside the mask."""
    return Image.composite(image, Image.fromarray(np.asarray(image) >> 2), stencil(mask, image.size))


def outline(image: Image.Image, mask: np.ndarray) -> Image.Image:
    """The image, with a line just inside the mask's edge."""
    width = max(2, round(max(image.size) / 150))
    inside = ImageOps.expand(stencil(mask, image.size), width)
    core = inside.filter(ImageFilter.BoxBlur(width)).point([0] * 255 + [255])
    edge = ImageOps.crop(Image.composite(Image.new("L", inside.size), inside, core), width)
    return Image.composite(Image.new("RGB", image.size, OUTLINE), image, edge)


class Canvas:
    """A source image, and a version of it that is small enough to search and to send."""

    def __init__(self, source: Image.Image) -> None:
        self.source, side = source, max(source.size)
        self.shrinking = 1 if side <= MAX_OVERLAY_SIDE else -(-2 * side // MAX_OVERLAY_SIDE)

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


def stencil(mask: np.ndarray, size: tuple[int, int]) -> Image.Image:
    smooth = Image.fromarray(mask.astype(np.uint8) * 255).resize(size, Image.Resampling.BILINEAR)
    return smooth.point([0] * 128 + [255] * 128)


@functools.cache
def _palette(colormap: str) -> bytes:
    from matplotlib import colormaps

    return colormaps[colormap](np.arange(256), bytes=True)[:, :3].tobytes()
