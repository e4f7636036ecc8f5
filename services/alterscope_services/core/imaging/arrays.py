"""Images as a network's planes, and maps of floats."""

import numpy as np
from PIL import Image


def to_planes(images: np.ndarray) -> np.ndarray:
    """uint8 [N, H, W, 3] to what every network takes: float32 [N, 3, H, W] in 0..1."""
    planes = images.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    planes /= 255
    return planes


def from_planes(planes: np.ndarray) -> np.ndarray:
    values = planes.clip(0, 1)
    values *= 255
    values += 0.5
    return interleave(values)


def interleave(planes: np.ndarray) -> np.ndarray:
    """Values [..., 3, H, W] in 0..255 to uint8 [..., H, W, 3]. A transposed copy takes thrice as long."""
    return np.stack(tuple(np.moveaxis(planes.astype(np.uint8), -3, 0)), -1)


def resize_map(values: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize a float map bilinearly."""
    image = Image.fromarray(values.astype(np.float32, copy=False))
    return np.array(image.resize((width, height), Image.Resampling.BILINEAR))


def rank_map(values: np.ndarray) -> np.ndarray:
    """Each value's place in rising order, from 0 to just under 1."""
    ranks = np.empty(values.size, np.float32)
    ranks[values.argsort(axis=None)] = np.arange(values.size) / values.size
    return ranks.reshape(values.shape)
