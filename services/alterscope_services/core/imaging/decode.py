"""Image files to RGB pixels. Training and serving share this one path."""

from collections.abc import Callable
from typing import Protocol

from PIL import Image

from alterscope.errors import AlterscopeError, Reason
from alterscope.pixels.refusals import check_pixels, reading, unreadable
from alterscope.slides import TIFF_STARTS


class ImageFile(Protocol):
    """A file whose header has been read, and no pixel."""

    frames: int

    def size(self, frame: int) -> tuple[int, int]: ...

    def read(self, frame: int) -> Image.Image:
        """Upright 8-bit RGB."""


def decode(
    content: bytes, frame: int | None = None, reserve: Callable[[int], None] | None = None
) -> Image.Image:
    """Decode a file to upright 8-bit RGB. Transparency becomes white; ICC profiles are not applied.

    `reserve` is told the number of pixels before any is decoded.
    """
    with reading("the image's header"):
        file = _open(content, frame)
        index = _choose(frame, file.frames)
        width, height = file.size(index)
    if min(width, height) < 1:
        raise unreadable("the image has no pixels")
    check_pixels(width, height)
    if reserve:
        reserve(width * height)
    with reading("the image"):
        image = file.read(index)
        image.load()
    image = image._new(image.im)  # the same pixels, free of the file's reader, which relies on `info`
    image.info.clear()  # no profile or comment may reach a picture that is drawn on this one
    return image


def count_frames(content: bytes) -> int:
    """1 for an ordinary picture. No pixel is decoded."""
    with reading("the image's header"):
        return _open(content, 0).frames


def is_dicom(content: bytes) -> bool:
    """It has the standard's marker, or starts with the first tag of a header or of a bare data set."""
    return content[128:132] == b"DICM" or content[:2] in (b"\x02\x00", b"\x08\x00")


def _open(content: bytes, frame: int | None) -> ImageFile:
    if is_dicom(content):
        from alterscope_services.core.imaging.dicom import DicomFile

        file = DicomFile(content)
        if file.is_slide and frame is None:
            raise unreadable("the image is a whole slide; send one tile of it, as the SDK does for a region")
        return file
    if content.startswith(TIFF_STARTS):
        from alterscope_services.core.imaging.tiff import TiffFile

        return TiffFile(content)
    from alterscope_services.core.imaging.photographs import open_photograph

    return open_photograph(content)


def _choose(frame: int | None, frames: int) -> int:
    if frame is None and frames > 1:
        raise unreadable(f"the image has {frames} frames; choose a frame, from 0 up")
    if not 0 <= (frame or 0) < frames:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, f"frame is {frame}; it must be from 0 to {frames - 1}")
    return frame or 0
