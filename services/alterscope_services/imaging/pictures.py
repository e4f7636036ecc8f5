"""Drawing maps on images, and encoding pictures."""

import functools
import io
from collections.abc import Sequence
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image, ImageFilter, ImageOps, PngImagePlugin

from alterscope.results import Region
from alterscope_services.imaging.fit import resize_map

MAX_OVERLAY_SIDE = 4096  # a larger source is shrunk to half of this or less
PNG_HEADER = 33  # bytes
SYNTHETIC_WARNING = "Synthetic image drawn by a generative model. Research use only."
OUTLINE = (0, 229, 255)  # stands out on both H&E and the retina, also for colour-blind readers


def png(image: np.ndarray | Image.Image, synthetic: bool = False) -> bytes:
    # Tissue hardly compresses, so more effort would only cost time. Pillow's encoder takes twice as long.
    options: dict[str, Any] = {
        "level": 1,
        "strategy": imagecodecs.PNG.STRATEGY.RLE,
        "filter": imagecodecs.PNG.FILTER.UP,
    }
    content, warning = bytes(imagecodecs.png_encode(np.ascontiguousarray(image), **options)), io.BytesIO()
    if not synthetic:
        return content
    PngImagePlugin.putchunk(warning, b"tEXt", b"Warning\0" + SYNTHETIC_WARNING.encode())
    return content[:PNG_HEADER] + warning.getvalue() + content[PNG_HEADER:]


def is_synthetic(content: bytes) -> bool:
    """Whether a file is one of our own synthetic PNGs."""
    return SYNTHETIC_WARNING.encode() in content[:1024]


def preview(image: np.ndarray | Image.Image, side: int = 1024) -> bytes:
    """A JPEG for a page, where exact pixels don't matter."""
    buffer = io.BytesIO()
    shrink(_as_image(image), side).save(buffer, "JPEG", quality=92, subsampling=0)
    return buffer.getvalue()


def disturb(image: np.ndarray, turns: int = 1) -> np.ndarray:
    """The image after JPEG at quality 75 and some quarter turns: enough to undo a pixel attack."""
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=75)
    return np.rot90(np.asarray(Image.open(buffer)), turns)


def shrink(image: Image.Image, side: int) -> Image.Image:
    if max(image.size) <= side:
        return image
    size = [max(1, round(length * side / max(image.size))) for length in image.size]
    return image.resize((size[0], size[1]), Image.Resampling.BILINEAR, reducing_gap=2)


def sheet(rows: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """Images of one size in a grid, with white between them."""
    framed = np.pad(np.array(rows), [(0, 0), (0, 0), (2, 2), (2, 2), (0, 0)], constant_values=255)
    return np.concatenate(np.concatenate(framed, 1), 1)


def colourise(values: np.ndarray, colormap: str = "inferno") -> Image.Image:
    """Values in 0..1 through a colour-blind-safe colormap."""
    image = Image.fromarray((values.clip(0, 1) * 255).astype(np.uint8))
    image.putpalette(_palette(colormap))
    return image.convert("RGB")


def heat(image: Image.Image, values: np.ndarray, signed: bool) -> Image.Image:
    """A map over the image in grey: dark to bright or, if signed, blue against and red for."""
    # A few extreme pixels would leave the rest of a pixel-level map dark.
    scale = float(np.quantile(np.abs(values), 0.995) or np.abs(values).max() or 1)
    scaled = resize_map(values / scale, *image.size)
    colours = colourise(0.5 + scaled / 2, "RdBu_r") if signed else colourise(scaled)
    return Image.blend(ImageOps.grayscale(image).convert("RGB"), colours, 0.6)


def spotlight(image: Image.Image, mask: np.ndarray) -> Image.Image:
    """The image, dimmed outside the mask."""
    return Image.composite(image, image.point(lambda value: value // 4), stencil(mask, image.size))


def outline(image: Image.Image, mask: np.ndarray) -> Image.Image:
    """The image, with a line just inside the mask's edge."""
    width = max(2, round(max(image.size) / 150))
    inside = ImageOps.expand(stencil(mask, image.size), width)
    core = inside.filter(ImageFilter.BoxBlur(width)).point(lambda value: 255 * (value == 255))
    edge = ImageOps.crop(Image.composite(Image.new("L", inside.size), inside, core), width)
    return Image.composite(Image.new("RGB", image.size, OUTLINE), image, edge)


class Canvas:
    """A copy of a source image, small enough to send, on which the region that a model saw is redrawn."""

    def __init__(self, source: Image.Image, region: Region) -> None:
        side = max(source.size)
        self._image = source if side <= MAX_OVERLAY_SIDE else source.reduce(-(-2 * side // MAX_OVERLAY_SIDE))
        scale = self._image.width / source.width
        left, top = int(region.x * scale), int(region.y * scale)
        self._box = (
            left,
            top,
            left + max(1, round(region.width * scale)),
            top + max(1, round(region.height * scale)),
        )

    @property
    def region(self) -> Image.Image:
        return self._image.crop(self._box)

    def with_region(self, drawn: Image.Image) -> Image.Image:
        image = self._image.copy()
        image.paste(drawn, self._box[:2])
        return image


def stencil(mask: np.ndarray, size: tuple[int, int]) -> Image.Image:
    smooth = Image.fromarray(mask.astype(np.uint8) * 255).resize(size, Image.Resampling.BILINEAR)
    return smooth.point(lambda value: 255 * (value > 127))


def _as_image(image: np.ndarray | Image.Image) -> Image.Image:
    return Image.fromarray(image) if isinstance(image, np.ndarray) else image


@functools.cache
def _palette(colormap: str) -> bytes:
    from matplotlib import colormaps

    return colormaps[colormap](np.arange(256), bytes=True)[:, :3].tobytes()
