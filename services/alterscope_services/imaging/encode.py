"""Pictures to files."""

import io
import struct
import zlib

import numpy as np
from isal import isal_zlib
from PIL import Image

STORED = 200_000  # bytes; a tile hardly compresses, and inflating it would take a millisecond
SYNTHETIC_WARNING = b"Synthetic image drawn by a generative model. Research use only."


def png(image: np.ndarray | Image.Image, synthetic: bool = False) -> bytes:
    """An RGB picture as a PNG. Pillow and libpng deflate with zlib, which takes 4 to 15 times as long."""
    pixels = np.asarray(image)
    lines = pixels.reshape(len(pixels), -1)
    filtered = np.full((len(lines), 1 + lines.shape[1]), 2, np.uint8)  # filter 2: less the line above
    filtered[0, 1:] = lines[0]
    np.subtract(lines[1:], lines[:-1], out=filtered[1:, 1:])
    chunks = [
        b"IHDR" + struct.pack(">IIBBxxx", pixels.shape[1], len(pixels), 8, 2),
        *[b"tEXtWarning\0" + SYNTHETIC_WARNING] * synthetic,
        b"IDAT"
        + (
            zlib.compress(filtered.data, 0)
            if filtered.size < STORED
            else isal_zlib.compress(filtered.data, 1)
        ),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", isal_zlib.crc32(c)) for c in chunks)
    return b"".join([b"\x89PNG\r\n\x1a\n", *framed])


def is_synthetic(content: bytes) -> bool:
    """Whether a file is one of our own synthetic PNGs."""
    return SYNTHETIC_WARNING in content[:1024]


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


def disturb(image: np.ndarray) -> np.ndarray:
    """The image after JPEG at quality 75 and a quarter turn: enough to undo a pixel attack."""
    return np.asarray(compress(image, 75).transpose(Image.Transpose.ROTATE_90))
