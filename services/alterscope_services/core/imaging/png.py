"""Writing PNG files."""

import io

import imagecodecs
import numpy as np
from PIL import Image, PngImagePlugin

SYNTHETIC_WARNING = "Synthetic image drawn by a generative model. Research use only."


def png(image: np.ndarray | Image.Image, synthetic: bool = False) -> bytes:
    notes = PngImagePlugin.PngInfo()
    if synthetic:
        notes.add_text("Warning", SYNTHETIC_WARNING)
    buffer = io.BytesIO()
    Image.fromarray(np.asarray(image)).save(buffer, "PNG", compress_level=1, pnginfo=notes)
    return buffer.getvalue()


def stored_png(image: np.ndarray | Image.Image) -> bytes:
    """Uncompressed. Deflating a photograph would take longer than most maps do, and only halve it."""
    pixels = np.ascontiguousarray(image)
    return bytes(imagecodecs.png_encode(pixels, level=0, filter=imagecodecs.PNG.FILTER.NONE))


def is_synthetic(content: bytes) -> bool:
    """Whether a file is one of our own synthetic PNGs."""
    return SYNTHETIC_WARNING.encode() in content[:1024]
