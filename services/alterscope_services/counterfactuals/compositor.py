"""Keeping what an edit need not change: the original's stain, its finest texture and some of its pixels."""

import functools

import numpy as np
import scipy

from alterscope_services.core.imaging.arrays import interleave
from alterscope_services.generator.layouts import PALEST

GRAIN_SCALE = 1.5  # in pixels; detail below this is grain, and detail above it is structure
OWN_GRAIN = 0.75  # how much of the original's grain comes in
LOST_GRAIN = 0.26  # how much of the drawing's gives way, so that the whole stays as sharp as it was


def distance(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.abs(np.subtract(a, b, dtype=np.float32)).mean())


def blur(values: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian over the last two axes. SciPy's filter works a line at a time, and is thrice as slow."""
    rows = _gaussian(values.shape[-1], sigma)
    planes = values.reshape(-1, *rows.shape)
    return np.stack([rows @ (rows @ plane.T).T for plane in planes]).reshape(values.shape)


def as_drawing(image: np.ndarray) -> np.ndarray:
    """A uint8 image [H, W, 3] as a drawing: float32 [3, H, W] on the same scale."""
    return image.transpose(2, 0, 1).astype(np.float32, order="C")


class Compositor:
    def __init__(self, original: np.ndarray) -> None:
        self.original = as_drawing(original)
        self._mean, self._deviation = _moments(self.original)
        grain, self._energy = _grain(self.original)
        self._grain = OWN_GRAIN * grain

    def restain(self, drawn: np.ndarray) -> np.ndarray:
        """Give each colour the original's mean and deviation, so that no edit wins by a change of stain."""
        mean, deviation = _moments(drawn)
        gain = self._deviation / deviation
        return drawn * gain + (self._mean - mean * gain)

    def shade(self, drawn: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """Move a restained drawing's means, and the logarithms of its deviations, by `shift` [6]."""
        lighter, stronger = shift.reshape(2, 3, 1, 1)
        mean = (self._mean + 255 * lighter).clip(255 * (1 - PALEST), 255 * PALEST)
        return (drawn - self._mean) * np.exp(stronger) + mean

    def grain(self, drawn: np.ndarray) -> np.ndarray:
        """What gives a drawing the original's grain: much where it is busy, and none where it is smooth."""
        own, energy = _grain(drawn)
        return np.minimum(energy / self._energy, 1.3) * self._grain - LOST_GRAIN * own

    def paste(self, drawn: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        """A uint8 image. Where the mask is 0, its pixels are exactly the original's."""
        if mask is not None:
            drawn = (drawn - self.original) * mask + self.original
        return interleave(np.rint(drawn.clip(0, 255)))


@functools.cache
def _gaussian(side: int, sigma: float) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array(
        scipy.ndimage.gaussian_filter1d(np.eye(side, dtype=np.float32), sigma, 0, truncate=2.5)
    )


def _moments(drawn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = drawn.mean((1, 2), keepdims=True)
    return mean, drawn.std((1, 2), keepdims=True, mean=mean) + 1e-3


def _grain(drawn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    grain = drawn - blur(drawn, GRAIN_SCALE)
    return grain, blur(np.abs(grain).mean(0), 2) + 0.5
