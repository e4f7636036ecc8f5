"""Finding the optic disc in a fundus photograph.

Brightness alone is fooled by exudates and glare. The disc is the place that is brighter than its
surroundings, holds thick vessels, and has vessels running towards it from all round. Its size then comes
from the circle that best follows its edge.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from PIL import Image

from alterscope.results import Region
from alterscope_services.core.imaging.fit import shrink

SIDE = 256  # the search runs with the camera's field this wide; lengths below are in its pixels
SEARCH_RADII = (13, 18, 25)
RADII = np.geomspace(11, 34, 24)  # of discs in fields of 60 to 25 degrees
USUAL_RADIUS = 20
MIN_SCORE = 0.4  # in HRF's photographs discs score 0.65 and up, and views without one 0.35 at most
CROP = 1.9  # disc diameters across a crop


@dataclass(frozen=True)
class Disc:
    x: float
    y: float
    radius: float

    def enlarged(self, factor: float) -> "Disc":
        return Disc(self.x * factor, self.y * factor, self.radius * factor)

    def crop(self, image: Image.Image) -> Region:
        """A square round the disc, moved inside the image if it must be."""
        side = min(round(2 * self.radius * CROP), *image.size)
        x, y = np.clip([self.x - side / 2, self.y - side / 2], 0, np.subtract(image.size, side))
        return Region(round(x), round(y), side, side)


def has_aperture(image: Image.Image) -> bool:
    """Whether the picture is a lit field in a plain black, grey or white surround, as a camera's is."""
    return _surround(np.asarray(image.resize((64, 64), Image.Resampling.NEAREST), np.float32)) is not None


def find_disc(image: Image.Image) -> Disc | None:
    field = _field(shrink(image, SIDE))
    rows, columns = np.nonzero(field)
    if len(rows) < SIDE**2 / 20:
        return None
    scale = image.width / field.shape[1]
    left, top, right, bottom = (
        round(scale * v) for v in (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    )
    scale = max(right - left, bottom - top) / SIDE
    size = (round((right - left) / scale), round((bottom - top) / scale))
    box = (left, top, min(right, image.width), min(bottom, image.height))
    small = image.resize(size, Image.Resampling.BILINEAR, box, reducing_gap=2)
    lit = Image.fromarray(field[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]).resize(size)
    inside = scipy.ndimage.binary_erosion(np.asarray(lit), iterations=3, border_value=1)
    if not inside.any():
        return None

    # The field's edge must not be a feature, so its colours are continued outwards.
    nearest = scipy.ndimage.distance_transform_edt(~inside, return_distances=False, return_indices=True)
    red, green = np.log(np.asarray(small, np.float32)[tuple(nearest)] + 8).transpose(2, 0, 1)[:2]
    light = scipy.ndimage.grey_closing((red + green) / 2, 7)  # without vessels
    x, y, score = _search(scipy.ndimage.grey_opening(light, 7), _vessels(green, inside), inside)
    centre, radius, roundness = _fit_circle(light, x, y)
    if score * roundness < MIN_SCORE:
        return None
    return Disc(left + (centre.real + 0.5) * scale, top + (centre.imag + 0.5) * scale, radius * scale)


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


def _vessels(green: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Dark ridges, as complex numbers: the modulus is their strength, and the angle twice their direction."""
    # Small bright spots go first, or the gaps between exudates would pass for vessels.
    ridges = np.minimum(green, scipy.ndimage.grey_opening(scipy.ndimage.grey_closing(green, 5), 11))
    xx, yy, xy = (scipy.ndimage.gaussian_filter(ridges, 1, order) for order in ((0, 2), (2, 0), (1, 1)))
    along = (yy - xx) - 2j * xy
    strength = np.minimum(np.abs(along), (xx + yy).clip(min=0)) * inside
    strength = (strength / (np.quantile(strength[inside], 0.97) + 1e-4)).clip(0.25, 1.5) - 0.25
    return strength * along / (np.abs(along) + 1e-9)


def _search(light: np.ndarray, vessels: np.ndarray, inside: np.ndarray) -> tuple[int, int, float]:
    height, width = inside.shape
    shape = [scipy.fft.next_fast_len(n + 3 * max(SEARCH_RADII)) for n in inside.shape]
    y, x = np.meshgrid(*(scipy.fft.fftfreq(n, 1 / n).astype(np.float32) for n in shape), indexing="ij")
    distance, inward = np.hypot(x, y), np.exp(-2j * np.arctan2(y, x))
    lit, bright, dense, along = (
        scipy.fft.fft2(values.astype(np.complex64), shape)
        for values in (inside, light * inside, abs(vessels), vessels)
    )

    def ring_mean(spectrum: np.ndarray, low: float, high: float, turn: np.ndarray | int = 1) -> np.ndarray:
        ring = ((distance >= low) & (distance < high)).astype(np.float32)
        total, area = (
            scipy.fft.ifft2(s * scipy.fft.fft2(k)).real[:height, :width]
            for s, k in ((spectrum, ring * turn), (lit, ring))
        )
        return total / area.clip(min=0.3 * ring.sum())

    scores = np.zeros(inside.shape)
    for r in SEARCH_RADII:
        contrast = (ring_mean(bright, 0, r) - ring_mean(bright, r, 1.6 * r)).clip(0, 0.3)
        converging = ring_mean(along, 0.7 * r, 3 * r, inward).clip(min=0) + 0.005
        scores += (
            np.sqrt(contrast)
            * ring_mean(dense, 0, 1.2 * r).clip(min=0)
            * converging
            * (r / USUAL_RADIUS) ** 0.5
        )
    row, column = np.unravel_index((scores * inside).argmax(), scores.shape)
    return int(column), int(row), float(scores[row, column]) * 1000 / len(SEARCH_RADII)


def _fit_circle(light: np.ndarray, x: int, y: int) -> tuple[complex, float, float]:
    """The circle near (x, y) across which it most consistently gets darker outwards, and how well it fits."""
    dy, dx = (scipy.ndimage.gaussian_filter(light, 1, order) for order in ((1, 0), (0, 1)))
    # Direction counts for more than steepness, or a bright cup would outweigh the disc's own edge.
    slope = (dx + 1j * dy) / (np.hypot(dx, dy) + 0.012)
    offsets, outward = np.arange(-12, 13), np.exp(2j * np.pi * np.arange(48) / 48)
    centres = (x + offsets + 1j * (y + offsets[:, None])).ravel()
    points = centres[:, None, None] + RADII[:, None] * outward  # [centres, radii, angles]
    rows, columns = (
        np.rint(v).astype(int).clip(0, n - 1)
        for v, n in zip((points.imag, points.real), light.shape, strict=True)
    )
    fit = -(slope[rows, columns] * outward.conj()).real.mean(2) - 0.3 * np.log(RADII / USUAL_RADIUS) ** 2
    centre, radius = np.unravel_index(fit.argmax(), fit.shape)
    return complex(centres[centre]), float(RADII[radius]), float(fit[centre, radius])
