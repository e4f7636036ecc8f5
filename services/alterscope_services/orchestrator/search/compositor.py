"""Keeping what an edit need not change: the original's stain, its finest texture and some of its pixels."""

import numpy as np
from scipy import ndimage

GRAIN_SCALE = 1.5  # in pixels; detail below this is grain, and detail above it is structure
OWN_GRAIN = 0.75  # how much of the original's grain comes in
LOST_GRAIN = 0.26  # how much of the drawing's gives way, so that the whole stays as sharp as it was


def distance(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.abs(np.subtract(a, b, dtype=np.float32)).mean())


def blur(values: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(values, sigma, axes=(0, 1), truncate=2.5)


class Compositor:
    """Drawings are float32 [H, W, 3] on a scale of 0 to 255."""

    def __init__(self, original: np.ndarray) -> None:
        self._original = original.astype(np.float32)
        self._mean, self._deviation = _moments(self._original)
        self._grain, self._energy = _grain(self._original)

    def restain(self, drawn: np.ndarray) -> np.ndarray:
        """Give each colour the original's mean and deviation, so that no edit wins by a change of stain."""
        mean, deviation = _moments(drawn)
        return (drawn - mean) * (self._deviation / deviation) + self._mean

    def grain(self, drawn: np.ndarray) -> np.ndarray:
        """What gives a drawing the original's grain: much where it is busy, and none where it is smooth."""
        own, energy = _grain(drawn)
        return OWN_GRAIN * np.minimum(energy / self._energy, 1.3) * self._grain - LOST_GRAIN * own

    def paste(self, drawn: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        """A uint8 image. Where the mask is 0, its pixels are exactly the original's."""
        if mask is not None:
            drawn = self._original + mask[:, :, None] * (drawn - self._original)
        return np.rint(drawn).clip(0, 255).astype(np.uint8)


def _moments(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    planes = np.ascontiguousarray(image.reshape(-1, 3).T)  # NumPy is far slower across a short last axis
    return planes.mean(1), planes.std(1) + 1e-3


def _grain(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    grain = image - blur(image, GRAIN_SCALE)
    return grain, blur(np.abs(grain) @ np.full((3, 1), 1 / 3, np.float32), 2) + 0.5
