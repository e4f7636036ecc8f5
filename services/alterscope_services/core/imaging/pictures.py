"""Drawing maps on images."""

import functools
from collections.abc import Sequence

import numpy as np
import scipy
from PIL import Image, ImageFilter, ImageOps

from alterscope_services.core.imaging.arrays import resize_map

OUTLINE = (0, 229, 255)  # stands out on both H&E and the retina, also for colour-blind readers
OUTLINES_ACROSS = 200  # a line this much thinner than the picture survives shrinking to a thumbnail
FEWEST_OUTLINES_ACROSS = 30  # a wider line would fill the region that it marks
HEAT = "viridis"  # its greens and yellows occur in neither H&E nor a radiograph
SIGNED_HEAT = "bwr"
HEAT_SURROUNDINGS = 0.025  # of the map's side
HEAT_OPACITY = 0.7  # at the map's peak, where the tissue must still show through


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
    """A map over the image, which keeps its own colours where the map is weak.

    The map runs from dark to bright or, if signed, from blue against to red for.
    """
    # A few extreme pixels would leave the rest of a pixel-level map dark.
    sizes = np.sort(np.abs(values), axis=None)
    scale = float(sizes[int(0.995 * len(sizes))] or sizes[-1] or 1)
    strength = (np.abs(values) / scale).clip(max=1)
    # A map of single pixels would be lost among the tissue's own specks, so the ground fades round them too.
    around = scipy.ndimage.gaussian_filter(strength, HEAT_SURROUNDINGS * min(values.shape))
    strength = resize_map(np.maximum(strength, around / (around.max() or 1)), *image.size)
    scaled = resize_map(values / scale, *image.size)
    colours = colourise(0.5 + scaled / 2, SIGNED_HEAT) if signed else colourise(scaled, HEAT)
    opacity = Image.fromarray((strength * (255 * HEAT_OPACITY)).astype(np.uint8))
    return Image.composite(colours, image, opacity)


def spotlight(image: Image.Image, mask: np.ndarray) -> Image.Image:
    """The image, dimmed outside the mask."""
    return Image.composite(image, Image.fromarray(np.asarray(image) >> 2), stencil(mask, image.size))


def outline(image: Image.Image, mask: np.ndarray, shown_in: tuple[int, int] | None = None) -> Image.Image:
    """The image, with a line just inside the mask's edge.

    If the image is a part of a picture of the size `shown_in`, the line is wide enough to be seen on that.
    """
    wanted = max(shown_in or image.size) / OUTLINES_ACROSS
    width = max(2, round(min(wanted, max(image.size) / FEWEST_OUTLINES_ACROSS)))
    inside = ImageOps.expand(stencil(mask, image.size), width)
    core = inside.filter(ImageFilter.BoxBlur(width)).point([0] * 255 + [255])
    edge = ImageOps.crop(Image.composite(Image.new("L", inside.size), inside, core), width)
    return Image.composite(Image.new("RGB", image.size, OUTLINE), image, edge)


def stencil(mask: np.ndarray, size: tuple[int, int]) -> Image.Image:
    smooth = Image.fromarray(mask.astype(np.uint8) * 255).resize(size, Image.Resampling.BILINEAR)
    return smooth.point([0] * 128 + [255] * 128)


@functools.cache
def _palette(colormap: str) -> bytes:
    from matplotlib import colormaps

    return colormaps[colormap](np.arange(256), bytes=True)[:, :3].tobytes()
