"""Cropping and resizing an image to a model's input. Training and serving share this one path."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from alterscope.errors import AlterscopeError, Reason
from alterscope.results import Region
from alterscope_services.core.bundles.manifest import Preprocessing


@dataclass(frozen=True)
class View:
    """What a model sees of a source image."""

    pixels: np.ndarray  # uint8 [height, width, 3]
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
    seen_height, seen_width = how.shape
    _check_shape(image, how)
    if how.drops_colour:
        image = image.convert("L", (*how.grey_shares, 0))
    if how.crop is None:
        return View(_resize(image, how, (0, 0, width, height)), region)

    # The roundings are torchvision's, so that an imported model sees the pixels it saw at home.
    columns, rows = int(seen_width / how.crop), int(seen_height / how.crop)
    across, down = width / columns, height / rows
    if not how.stretch:
        if across < down:
            rows = columns * height // width
        else:
            columns = rows * width // height
        across = down = min(across, down)
    shown_width, shown_height = max(1, round(seen_width * across)), max(1, round(seen_height * down))
    whole = math.floor if how.floors else round
    left, top = whole((columns - seen_width) / 2), whole((rows - seen_height) / 2)
    box = (
        left * width / columns,
        top * height / rows,
        (left + seen_width) * width / columns,
        (top + seen_height) * height / rows,
    )
    x += min(round(box[0]), width - shown_width)
    y += min(round(box[1]), height - shown_height)
    return View(_resize(image, how, box), Region(x, y, shown_width, shown_height))


def _check_shape(image: Image.Image, how: Preprocessing) -> None:
    height, width = how.shape
    is_proportional = abs(image.width * height - image.height * width) < min(image.size)  # within one pixel
    if not {"any": True, "proportions": is_proportional, "size": image.size == (width, height)}[how.accepts]:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            f"the image is {image.width} x {image.height}, and the model's transform takes only the "
            f"{how.accepts} of {width} x {height}; pass a region, or wrap it with a Resize to a fixed shape",
        )


def _resize(image: Image.Image, how: Preprocessing, box: tuple[float, float, float, float]) -> np.ndarray:
    if how.interpolation == "linear":
        pixels = _interpolate(np.asarray(image), box[1], box[3], how.shape[0]).swapaxes(0, 1)
        pixels = _interpolate(pixels, box[0], box[2], how.shape[1]).swapaxes(0, 1)
        image = Image.fromarray(pixels.round().astype(np.uint8))
    else:
        image = image.resize(how.shape[::-1], Image.Resampling[how.interpolation.upper()], box)
    return np.asarray(image.convert("RGB") if how.drops_colour else image)


def _interpolate(rows: np.ndarray, start: float, end: float, count: int) -> np.ndarray:
    """Each new row from the two old ones round its centre. Pillow has no filter without antialiasing."""
    centres = (start + (np.arange(count) + 0.5) * (end - start) / count - 0.5).clip(0, len(rows) - 1)
    shares = (centres % 1).reshape(-1, *[1] * (rows.ndim - 1))
    return rows[np.floor(centres).astype(int)] * (1 - shares) + rows[np.ceil(centres).astype(int)] * shares


def shrink(image: Image.Image, side: int) -> Image.Image:
    if max(image.size) <= side:
        return image
    width, height = (max(1, round(length * side / max(image.size))) for length in image.size)
    return image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2)
