"""JPEG, for pages and as a disturbance."""

import io

import numpy as np
from PIL import Image


def preview(image: np.ndarray | Image.Image, side: int = 768) -> bytes:
    """A JPEG for a page, where exact pixels don't matter. It shrinks by a whole factor, to about `side`."""
    image, buffer = Image.fromarray(image) if isinstance(image, np.ndarray) else image, io.BytesIO()
    image.reduce(max(1, round(max(image.size) / side))).save(buffer, "JPEG", quality=92, subsampling=0)
    return buffer.getvalue()


def compress(image: np.ndarray, quality: int) -> Image.Image:
    """The image after a trip through JPEG."""
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=quality)
    return Image.open(buffer)


def disturb(image: np.ndarray, has_upright: bool = False) -> np.ndarray:
    """The image after JPEG at quality 75 and a quarter turn: enough to undo a pixel attack.

    A subject with an upright is mirrored instead, since a turn would undo a true change of its shape too.
    """
    move = Image.Transpose.FLIP_LEFT_RIGHT if has_upright else Image.Transpose.ROTATE_90
    return np.asarray(compress(image, 75).transpose(move))
