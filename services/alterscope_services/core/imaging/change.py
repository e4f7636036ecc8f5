"""How two versions of one image differ. Both are uint8 [H, W, 3]."""

import numpy as np
from PIL import Image

from alterscope_services.core.imaging.pictures import colourise

FULL_CHANGE = 0.5  # gets the brightest colour; few pixels change by more


def change(original: np.ndarray, edited: np.ndarray) -> np.ndarray:
    """The mean absolute change of each pixel's colours, from 0 to 1."""
    return np.abs(np.subtract(edited, original, dtype=np.float32)).mean(2) / 255


def difference(original: np.ndarray, edited: np.ndarray) -> Image.Image:
    """That change as a picture: black is none, and brighter is more."""
    return colourise(change(original, edited) / FULL_CHANGE)


def ssim(a: np.ndarray, b: np.ndarray) -> float:
    """scikit-image's defaults: a 7 x 7 window on each colour."""
    from skimage.metrics import structural_similarity

    return float(
        structural_similarity(a.astype(np.float32), b.astype(np.float32), data_range=255, channel_axis=2)
    )
