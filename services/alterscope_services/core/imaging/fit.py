"""Cropping and resizing an image to a model's input. Training and serving share this one path."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from alterscope.errors import AlterscopeError, Reason
from alterscope.results import Region
from alterscope_services.core.bundles.manifest import Preprocessing


@dataclass(frozen=True)
class View:
    """What a model sees of a source image."""

    pixels: np.ndarray  # uint8 [size, size, 3]
    region: Region


def fit(image: Image.Image, how: Preprocessing, region: Region | None = None) -> View:
    x, y, width, height = region = region or Region(0, 0, *image.size)
    if min(x, y) < 0 or min(width, height) < 1 or x + width > image.width or y + height > image.height:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            f"region (x, y, width, height) = {tuple(region)} must be a non-empty part "
            f"of the {image.width} x {image.height} image",
        )
    if (width, height) != image.size:
        image = image.crop((x, y, x + width, y + height))
    resampling = Image.Resampling[how.interpolation.upper()]
    if how.crop is None:
        return View(np.asarray(image.resize((how.size, how.size), resampling)), region)

    # The roundings are torchvision's, so that an imported model sees the pixels it saw at home.
    short = int(how.size / how.crop)
    columns, rows = (short * side // min(image.size) for side in image.size)
    left, top, scale = round((columns - how.size) / 2), round((rows - how.size) / 2), min(image.size) / short
    across, down = width / columns, height / rows
    box = (left * across, top * down, (left + how.size) * across, (top + how.size) * down)
    side = max(1, round(how.size * scale))
    seen = Region(x + min(round(box[0]), width - side), y + min(round(box[1]), height - side), side, side)
    return View(np.asarray(image.resize((how.size, how.size), resampling, box)), seen)


def shrink(image: Image.Image, side: int) -> Image.Image:
    if max(image.size) <= side:
        return image
    width, height = (max(1, round(length * side / max(image.size))) for length in image.size)
    return image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2)
