"""Image files to RGB pixels. Training and serving share this one path."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageOps

from alterscope.errors import AlterscopeError, Reason
from alterscope.wire import MAX_PIXELS

FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")


def decode(
    content: bytes, frame: int | None = None, reserve: Callable[[int], None] | None = None
) -> Image.Image:
    """Decode a file to upright 8-bit RGB. Transparency becomes white; ICC profiles are not applied.

    `reserve` is told the number of pixels before any is decoded.
    """

    def check(width: int, height: int) -> None:
        if width * height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if reserve:
            reserve(width * height)

    try:
        image = _to_rgb((_open_dicom if is_dicom(content) else _open_picture)(content, frame, check))
        image.load()
        image = image._new(image.im)  # the same pixels, free of the file's reader, which relies on `info`
        image.info.clear()  # no profile or comment may reach a picture that is drawn on this one
        return image
    except AlterscopeError:
        raise
    except Image.DecompressionBombError:
        raise AlterscopeError(
            Reason.LIMIT_EXCEEDED, f"the image has more than {MAX_PIXELS:,} pixels; crop or shrink it"
        ) from None
    except Image.UnidentifiedImageError:
        cause = "is not a PNG, JPEG, TIFF, BMP, WebP or DICOM image" if content else "is empty"
        raise AlterscopeError(Reason.UNREADABLE_IMAGE, f"the file {cause}") from None
    except Exception as error:  # The decoders raise many types on a damaged file, and may quote its tags.
        raise AlterscopeError(
            Reason.UNREADABLE_IMAGE, f"the image is damaged, or can't be decoded ({type(error).__name__})"
        ) from None


def is_dicom(content: bytes) -> bool:
    """It has the standard's marker, or starts with the first tag of a header or of a bare data set."""
    return content[128:132] == b"DICM" or content[:2] in (b"\x02\x00", b"\x08\x00")


def _open_dicom(content: bytes, frame: int | None, check: Callable[[int, int], None]) -> Image.Image:
    from alterscope_services.core.imaging.dicom import DicomImage

    image = DicomImage(content)
    check(image.width, image.height)
    if image.is_slide and frame is None:
        raise AlterscopeError(
            Reason.UNREADABLE_IMAGE,
            "the image is a whole slide; send one tile of it, as the SDK does for a region",
        )
    return image.frame(_choose(frame, image.n_frames))


def _open_picture(content: bytes, frame: int | None, check: Callable[[int, int], None]) -> Image.Image:
    image = Image.open(io.BytesIO(content), formats=FORMATS)
    # A camera's MPO file is a JPEG with previews attached.
    if index := _choose(frame, 1 if image.format == "MPO" else getattr(image, "n_frames", 1)):
        image.seek(index)
    check(*image.size)
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _choose(frame: int | None, frames: int) -> int:
    if frame is None and frames > 1:
        raise AlterscopeError(
            Reason.UNREADABLE_IMAGE, f"the image has {frames} frames; choose a frame, from 0 up"
        )
    if not 0 <= (frame or 0) < frames:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, f"frame is {frame}; it must be from 0 to {frames - 1}")
    return frame or 0


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode in ("I", "F"):
        raise AlterscopeError(
            Reason.UNREADABLE_IMAGE,
            "the image has 32-bit samples of unknown range; save it with 8 or 16 bits",
        )
    if image.mode.startswith("I;16"):  # Pillow would clip these at 255.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
