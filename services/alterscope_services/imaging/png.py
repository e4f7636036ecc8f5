"""Writing PNG files. Pillow and libpng deflate with zlib on one core, which takes 4 to 15 times as long."""

import struct
import zlib
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from isal import isal_zlib
from PIL import Image

from alterscope_services.cores import side_by_side

BAND_PIXELS = 2**16
ADLER_BASE = 65521
SYNTHETIC_WARNING = b"Synthetic image drawn by a generative model. Research use only."


class Band(NamedTuple):
    """Rows that are deflated on their own, so that cores can share a picture and pictures can share rows."""

    deflated: bytes
    length: int  # before deflating
    adler: int


def png(image: np.ndarray | Image.Image, synthetic: bool = False) -> bytes:
    """An RGB picture as a PNG."""
    pixels = np.asarray(image)
    return assemble((pixels.shape[1], len(pixels)), deflate(pixels), synthetic)


def is_synthetic(content: bytes) -> bool:
    """Whether a file is one of our own synthetic PNGs."""
    return SYNTHETIC_WARNING in content[:1024]


def band_height(width: int) -> int:
    return max(1, BAND_PIXELS // width)


def deflate(pixels: np.ndarray) -> list[Band]:
    step = band_height(pixels.shape[1])
    stored = len(pixels) <= step  # a tile hardly compresses, and inflating it would take a millisecond
    return side_by_side(partial(_band, pixels[i : i + step], stored) for i in range(0, len(pixels), step))


def assemble(size: tuple[int, int], bands: Sequence[Band], synthetic: bool = False) -> bytes:
    low, high = 1, 0  # the two halves of the Adler-32 sum of all the bands
    for band in bands:
        high = (high + (band.adler >> 16) + band.length * (low - 1)) % ADLER_BASE
        low = (low + (band.adler & 0xFFFF) - 1) % ADLER_BASE
    # A zlib stream: its header, the blocks, an empty last block and the sum.
    stream = [b"\x78\x01", *(band.deflated for band in bands), b"\x03\x00", struct.pack(">HH", high, low)]
    chunks = [
        b"IHDR" + struct.pack(">IIBBxxx", *size, 8, 2),
        *[b"tEXtWarning\0" + SYNTHETIC_WARNING] * synthetic,
        b"".join([b"IDAT", *stream]),
        b"IEND",
    ]
    parts = [b"\x89PNG\r\n\x1a\n"]
    for chunk in chunks:
        parts += struct.pack(">I", len(chunk) - 4), chunk, struct.pack(">I", isal_zlib.crc32(chunk))
    return b"".join(parts)


def _band(pixels: np.ndarray, stored: bool) -> Band:
    lines = pixels.reshape(len(pixels), -1)
    filtered = np.empty((len(lines), 1 + lines.shape[1]), np.uint8)
    filtered[0, 0], filtered[0, 1:] = 0, lines[0]
    filtered[1:, 0] = 2  # filter 2: less the line above
    np.subtract(lines[1:], lines[:-1], out=filtered[1:, 1:])
    raw = -zlib.MAX_WBITS
    stream = zlib.compressobj(0, wbits=raw) if stored else isal_zlib.compressobj(1, wbits=raw)
    deflated = stream.compress(filtered.data) + stream.flush(zlib.Z_SYNC_FLUSH)
    return Band(deflated, filtered.size, isal_zlib.adler32(filtered.data))
