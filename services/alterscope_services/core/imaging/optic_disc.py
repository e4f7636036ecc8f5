"""Finding the optic disc in a fundus photograph.

Brightness alone is fooled by exudates and glare, so a few learnt filters look at the vessels too. For each
cell of a coarse grid they give the odds that the disc's centre lies there, where in the cell, and its radius.
They are small enough for NumPy. `offline/training/locator.py` learns them.
"""

import functools
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
import scipy
import skimage.draw
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from alterscope.results import Region
from alterscope_services.core.imaging.fit import shrink

FILTERS = Path(__file__).with_suffix(".safetensors")
SIDE = 160  # the search runs with the camera's field this wide; lengths below are in its pixels
LAYERS = (
    (2, 1),
    (2, 1),
    (2, 1),
    (1, 1),
    (1, 2),
    (1, 3),
    (1, 1),
    (1, 1),
)  # each 3 x 3 one's stride and dilation
CELL = 8  # the product of the strides
USUAL_RADIUS = 12  # in a field of 45 degrees
LIGHTING = 41  # shading wider than this is the lamp's, and is taken out
RIM = 2  # of the field, where the aperture is blurred
SMALLEST_FIELD = 0.05  # of the square of the picture's longer edge
CROP_SIDE = 72  # at this width a crop's disc has about the usual radius
LEAST_IN_A_CROP = 0.38  # the disc's diameter over the picture's longer edge
MIN_PROBABILITY = 0.5
SURE_IN_A_CUT = 0.9  # with no aperture, it may be a crop in which a bright patch passes for a small disc
MIN_LIT = 0.97  # of the disc's area; one at the field's rim is glare, or is cut and can't be graded
CROP = 1.75  # diameters across a crop; the circles are a tenth too wide, so it spans about two discs


@dataclass(frozen=True)
class Disc:
    x: float
    y: float
    radius: float

    def enlarged(self, factor: float) -> Disc:
        return Disc(self.x * factor, self.y * factor, self.radius * factor)

    def crop(self, image: Image.Image) -> Region:
        """A square round the disc, moved inside the image if it must be."""
        side = min(round(2 * self.radius * CROP), *image.size)
        x, y = np.clip([self.x - side / 2, self.y - side / 2], 0, np.subtract(image.size, side))
        return Region(round(x), round(y), side, side)


def has_aperture(image: Image.Image) -> bool:
    """Whether the picture is a lit field in a plain black, grey or white surround, as a camera's is."""
    return _surround(np.asarray(image.resize((64, 64), Image.Resampling.NEAREST), np.float32)) is not None


@dataclass(frozen=True)
class Field:
    """The lit part of a photograph, shrunk."""

    pixels: np.ndarray  # [H, W, 3] in 0..255
    inside: np.ndarray  # [H, W]
    left: int  # its corner in the photograph
    top: int
    scale: float  # the photograph's pixels along one of its own


def find_disc_in_cut(image: Image.Image) -> Disc | None:
    """For a picture with no aperture: its disc, unless it is a crop round the disc already."""
    if _is_disc_crop(image) or not (disc := find_disc(image, least=SURE_IN_A_CUT)):
        return None
    x, y, side, _ = disc.crop(image)
    return disc if _is_disc_crop(image.crop((x, y, x + side, y + side))) else None


def _is_disc_crop(image: Image.Image) -> bool:
    """Whether the picture is cut round a disc already. The filters see so large a one only from afar."""
    disc = find_disc(image, CROP_SIDE)
    return disc is not None and 2 * disc.radius >= LEAST_IN_A_CROP * max(image.size)


def find_disc(image: Image.Image, side: int = SIDE, least: float = MIN_PROBABILITY) -> Disc | None:
    field = cut_field(image, side)
    if field is None:
        return None
    odds, across, down, size = _filter(relief(field.pixels, field.inside))
    # The cells compete with each other, and with "no disc", whose log-odds are 0.
    chances = np.exp(odds - np.logaddexp(0, scipy.special.logsumexp(odds)))
    row, column = np.unravel_index(chances.argmax(), chances.shape)
    rows, columns = np.indices(chances.shape)
    chances *= (abs(rows - row) <= 1) & (abs(columns - column) <= 1)
    if chances.sum() < least:
        return None
    x, y, size = (float(np.average(v, weights=chances)) for v in (columns + across, rows + down, size))
    disc = Disc(x * CELL, y * CELL, USUAL_RADIUS * math.exp(size))
    if _lit_share(disc, field.inside) < MIN_LIT:
        return None
    disc = disc.enlarged(field.scale)
    return Disc(field.left + disc.x, field.top + disc.y, disc.radius)


def cut_field(image: Image.Image, side: int) -> Field | None:
    field = _field(shrink(image, side))
    rows, columns = np.nonzero(field)
    if len(rows) < SMALLEST_FIELD * side**2:
        return None
    scale = image.width / field.shape[1]
    left, top, right, bottom = (
        round(scale * v) for v in (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    )
    scale = max(right - left, bottom - top) / side
    size = (round((right - left) / scale), round((bottom - top) / scale))
    box = (left, top, min(right, image.width), min(bottom, image.height))
    small = image.resize(size, Image.Resampling.BILINEAR, box, reducing_gap=2)
    lit = Image.fromarray(field[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]).resize(size)
    inside = scipy.ndimage.binary_erosion(np.asarray(lit), iterations=RIM, border_value=1)
    return Field(np.asarray(small), inside, left, top, scale) if inside.any() else None


def relief(pixels: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Red and green [2, H, W], without the camera's exposure, shading, contrast and aperture."""
    lit = inside.astype(np.float32)
    light = np.log(pixels.transpose(2, 0, 1)[:2].astype(np.float32) + 8) * lit
    blurred = scipy.ndimage.uniform_filter(np.stack([*light, lit]), LIGHTING, axes=(1, 2))
    detail = (light - blurred[:2] / blurred[2].clip(min=1e-3)) * lit
    contrast = np.abs(detail).sum((1, 2), keepdims=True) / (lit.sum() + 1)
    return np.arcsinh(detail / (contrast + 0.01))  # glare must not swamp the rest


def _lit_share(disc: Disc, inside: np.ndarray) -> float:
    rows, columns = skimage.draw.disk((disc.y, disc.x), disc.radius)
    return float(scipy.ndimage.map_coordinates(inside, [rows, columns], order=0).mean())


def _filter(planes: np.ndarray) -> np.ndarray:
    weights = _filters()
    for layer, (stride, dilation) in enumerate(LAYERS):
        planes = planes.clip(min=0) if layer else planes
        padded = np.pad(planes, [(0, 0), (dilation, dilation), (dilation, dilation)])
        windows = sliding_window_view(padded, (2 * dilation + 1, 2 * dilation + 1), (1, 2))
        windows = windows[:, ::stride, ::stride, ::dilation, ::dilation]  # [C, H, W, 3, 3]
        planes = np.tensordot(weights[f"{layer}.weight"], windows, ((1, 2, 3), (0, 3, 4)))
        planes += weights[f"{layer}.bias"][:, None, None]
    return planes


@functools.cache
def _filters() -> dict[str, np.ndarray]:
    return {name: array.astype(np.float32) for name, array in safetensors.numpy.load_file(FILTERS).items()}


def _surround(pixels: np.ndarray) -> np.ndarray | None:
    ends = (slice(3), slice(-3, None))
    corners = np.array([np.median(pixels[y, x], (0, 1)) for y in ends for x in ends])
    colour = np.median(corners, 0)
    # One corner may hold a camera's notch or a caption.
    return colour if (np.abs(corners - colour).max(1) < 15).sum() >= 3 and np.ptp(colour) < 25 else None


def _field(image: Image.Image) -> np.ndarray:
    pixels = np.asarray(image, np.float32)
    surround = _surround(pixels)
    if surround is None:
        return np.ones(pixels.shape[:2], bool)
    distance = np.abs(pixels - surround).max(2)
    parts, _ = scipy.ndimage.label(
        scipy.ndimage.binary_opening(distance > max(6, 0.12 * np.quantile(distance, 0.9)))
    )
    return scipy.ndimage.binary_fill_holes(parts == 1 + np.bincount(parts.ravel(), minlength=2)[1:].argmax())
