"""PNG, JPEG, BMP and WebP files. Pillow decodes them, and imagecodecs those of more than 8 bits."""

import contextlib
import io
import struct

import numpy as np
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from alterscope.pixels.refusals import unreadable
from alterscope.pixels.samples import depth_in_use, from_ycbcr, on_white, to_bytes

FORMATS = ("PNG", "JPEG", "BMP", "WEBP")
PNG_START, JPEG_START = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff"
PNG_DEPTH = 24  # the byte of the IHDR chunk that holds it
# Formats that users may well have, by the bytes at an offset, so that a refusal can name them.
UNSUPPORTED = {
    "GIF": (0, b"GIF8"),
    "PDF": (0, b"%PDF"),
    "ZIP": (0, b"PK\3\4"),
    "JPEG 2000": (4, b"jP  "),
    "HEIC or AVIF": (4, b"ftyp"),
}

# Scanners write comments past Pillow's limit for one. Its limit for all of them together still holds.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


def open_photograph(content: bytes) -> Photograph | DeepJpeg:
    with contextlib.suppress(Image.UnidentifiedImageError):
        return Photograph(content)
    if content.startswith(JPEG_START):
        return DeepJpeg(content)
    if content.startswith(PNG_START):
        raise unreadable("the PNG file's header is damaged or cut short")
    for name, (offset, start) in UNSUPPORTED.items():
        if content.startswith(start, offset):
            raise unreadable(f"the file is in {name} format, which isn't supported; save the picture as PNG")
    raise unreadable(
        f"the file {'is not a PNG, JPEG, TIFF, BMP, WebP or DICOM image' if content else 'is empty'}"
    )


def upright(image: Image.Image, orientation: int) -> Image.Image:
    """Turned as the Orientation tag of EXIF and TIFF says."""
    image.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(image, in_place=True)
    return image


class Photograph:
    def __init__(self, content: bytes) -> None:
        chunks = _leading_chunks(content) if content.startswith(PNG_START) else {}
        self._significant_bits = content[chunks[b"sBIT"]][8] if b"sBIT" in chunks else None
        if profile := chunks.get(b"iCCP"):  # it is never applied, and Pillow would inflate it
            content = content[: profile.start] + content[profile.stop :]
        self._content = content
        self._image = Image.open(io.BytesIO(content), formats=FORMATS)
        # A camera's MPO file is a JPEG with previews attached.
        self.frames = 1 if self._image.format == "MPO" else getattr(self._image, "n_frames", 1)

    def size(self, frame: int) -> tuple[int, int]:
        return self._image.size

    def read(self, frame: int) -> Image.Image:
        image = self._image
        if image.format == "PNG" and self._content[PNG_DEPTH] == 16:
            return upright(self._deep_png(frame), image.getexif().get(ExifTags.Base.Orientation, 1))
        if frame:
            image.seek(frame)
        ImageOps.exif_transpose(image, in_place=True)
        return on_white(image)

    def _deep_png(self, frame: int) -> Image.Image:
        """Pillow would keep only the high byte of each colour."""
        import imagecodecs

        if frame:
            raise unreadable("only the first frame of a 16-bit animated PNG can be read")
        samples = np.atleast_3d(imagecodecs.png_decode(self._content))
        colours, alpha = np.split(samples, [1 if samples.shape[2] < 3 else 3], axis=2)
        bits = depth_in_use(int(colours.max()), 16, self._significant_bits)
        shown = np.concatenate([to_bytes(colours, bits), to_bytes(alpha, 16)], axis=2)
        return on_white(Image.fromarray(shown[..., 0] if shown.shape[2] == 1 else shown))


class DeepJpeg:
    """A JPEG file of 12 bits, or a lossless one."""

    frames = 1

    def __init__(self, content: bytes) -> None:
        from alterscope.pixels.codestreams import read_codestream

        self._stream = read_codestream(content)
        if self._stream.components not in (1, 3):
            raise unreadable(f"the JPEG file has {self._stream.components} components, which isn't supported")

    def size(self, frame: int) -> tuple[int, int]:
        return self._stream.width, self._stream.height

    def read(self, frame: int) -> Image.Image:
        samples, ycbcr = self._stream.decode(stated_ycbcr=self._stream.codec == "JPEG")
        shown = to_bytes(samples, depth_in_use(int(samples.max()), self._stream.bits, None))
        return Image.fromarray(from_ycbcr(shown) if ycbcr else shown).convert("RGB")


def _leading_chunks(png: bytes) -> dict[bytes, slice]:
    """Where each kind of chunk lies before the pixels, with its length, kind and checksum."""
    chunks: dict[bytes, slice] = {}
    start = len(PNG_START)
    while b"IDAT" not in chunks:
        length, kind = struct.unpack_from(">I4s", png, start)
        if not kind.isalpha() or (kind == b"iCCP" and kind in chunks):
            raise unreadable("the PNG file's header is damaged")
        chunks[kind] = slice(start, start + length + 12)
        start = chunks[kind].stop
    return chunks
