"""JPEG, JPEG-LS and JPEG 2000 codestreams. imagecodecs decodes them.

Their headers are read here, because no decoder tells the size and the colour space before it decodes, and
the DICOM or TIFF file around a codestream may be wrong about both.
"""

import struct
from dataclasses import dataclass
from typing import Literal

import imagecodecs
import numpy as np

from alterscope.pixels.refusals import unreadable

JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
JPEG_2000_START = b"\xff\x4f\xff\x51"  # SOC, then SIZ
# Markers, from ITU-T T.81 table B.1, T.87 table C.1 and T.800 table A.2.
FILL, START_OF_SCAN, JFIF, EXIF, ADOBE, CODING_STYLE = 0xFF, 0xDA, 0xE0, 0xE1, 0xEE, 0x52
Codec = Literal["JPEG", "lossless JPEG", "JPEG-LS", "JPEG 2000"]
FRAME_MARKERS: dict[int, Codec] = {
    **dict.fromkeys((0xC0, 0xC1, 0xC2, 0xC9, 0xCA), "JPEG"),
    0xC3: "lossless JPEG",
    0xF7: "JPEG-LS",
}
MAX_SEGMENTS = 1000  # before the pixels; an ICC profile takes 255 at most


@dataclass(frozen=True)
class Codestream:
    content: bytes
    codec: Codec
    width: int
    height: int
    components: int
    bits: int
    colours: Literal["RGB", "YCbCr"] | None  # None if it doesn't say

    def decode(self, stated_ycbcr: bool) -> tuple[np.ndarray, bool]:
        """The samples, and whether they are still YCbCr. What is `stated` outside counts only in doubt."""
        ycbcr = self.components == 3 and (self.colours == "YCbCr" if self.colours else stated_ycbcr)
        if self.codec == "JPEG 2000":
            return imagecodecs.jpeg2k_decode(self.content), ycbcr
        if self.codec == "JPEG-LS":
            return imagecodecs.jpegls_decode(self.content), ycbcr
        if self.content.rfind(JPEG_END) < self.content.rfind(bytes([FILL, START_OF_SCAN])):
            raise unreadable("the JPEG data is cut short")  # libjpeg would paint the rest grey
        if self.components != 3:
            return imagecodecs.jpeg8_decode(self.content), False
        converts = ycbcr and self.codec == "JPEG"
        space = "YCbCr" if converts else "RGB"
        samples = imagecodecs.jpeg8_decode(self.content, colorspace=space, outcolorspace="RGB")
        return samples, ycbcr and not converts


def read_codestream(content: bytes) -> Codestream:
    """Its header alone, whichever of the codecs it is in."""
    if content.startswith(JPEG_START):
        return _read_jpeg(content)
    return _read_jpeg_2000(content[content.index(JPEG_2000_START) :])  # it may be inside a JP2 file


def _read_jpeg(content: bytes) -> Codestream:
    segments = _segments(content, START_OF_SCAN)
    marker = next((marker for marker in segments if marker in FRAME_MARKERS), None)
    if marker is None:
        raise unreadable("the JPEG data is damaged, or in a retired hierarchical process")
    frame, codec = segments[marker], FRAME_MARKERS[marker]
    bits, height, width, components = struct.unpack_from(">BHHB", frame)
    names, samplings, quantisers = frame[6::3], frame[7::3], frame[8::3]
    adobe = segments.get(ADOBE, b"")
    colours: Literal["RGB", "YCbCr"] | None = None
    if codec == "JPEG":
        if names.upper() == b"RGB":
            colours = "RGB"
        elif len(set(samplings)) > 1:  # only chroma is ever subsampled
            colours = "YCbCr"
        elif adobe.startswith(b"Adobe"):
            colours = "YCbCr" if adobe[11] else "RGB"
        elif segments.get(JFIF, b"").startswith(b"JFIF") or segments.get(EXIF, b"").startswith(b"Exif"):
            colours = "YCbCr"
        elif (
            len(set(quantisers)) > 1
        ):  # encoders give chroma a coarser table, and red, green and blue the same
            colours = "YCbCr"
    return Codestream(content, codec, width, height, components, bits, colours)


def _read_jpeg_2000(content: bytes) -> Codestream:
    segments = _segments(content, CODING_STYLE)
    size = segments[JPEG_2000_START[-1]]
    right, bottom, left, top, components, depth = struct.unpack_from(">2x4I16xHB", size)
    # OpenJPEG undoes a component transform, and takes subsampled components for YCbCr and converts them.
    converted = segments[CODING_STYLE][4] or len(set(size[37::3])) > 1
    bits = (depth & 0x7F) + 1  # the top bit is the sign
    return Codestream(
        content, "JPEG 2000", right - left, bottom - top, components, bits, "RGB" if converted else None
    )


def _segments(content: bytes, last: int) -> dict[int, bytes]:
    """The first segment under each marker, up to the marker `last`."""
    segments: dict[int, bytes] = {}
    position = 2
    for _ in range(MAX_SEGMENTS):
        position = content.index(FILL, position)
        marker, length = struct.unpack_from(">xBH", content, position)
        if marker == FILL:
            position += 1
            continue
        segments.setdefault(marker, content[position + 4 : position + 2 + length])
        if marker == last:
            break
        position += 2 + length
    return segments
