"""What a caller passes as an image, turned into a file's bytes."""

import io
import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from alterscope.errors import AlterscopeError, Reason
from alterscope.wire import MAX_IMAGE_BYTES

Source = str | os.PathLike[str] | bytes | Image.Image | np.ndarray


def read_image(image: Source) -> bytes:
    """The image as a file's bytes. A path is opened here, never by the server."""
    if isinstance(image, str | os.PathLike):
        try:
            with Path(image).open("rb") as file:
                _check_size(os.fstat(file.fileno()).st_size)
                return file.read()
        except OSError as error:
            raise AlterscopeError(Reason.UNREADABLE_IMAGE, f"can't read {image}: {error.strerror}") from None
    content = bytes(image) if isinstance(image, bytes | bytearray | memoryview) else _as_file(image)
    _check_size(len(content))
    return content


def _as_file(image: Image.Image | np.ndarray) -> bytes:
    """Neither format costs any compression. BMP is the quicker, and TIFF keeps 16 bits and CMYK."""
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size:
        image = Image.fromarray(image)
    if not isinstance(image, Image.Image):
        got = f"{image.dtype} {list(image.shape)}" if isinstance(image, np.ndarray) else type(image).__name__
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            f"image must be a path, bytes, a PIL image or a uint8 array [height, width, 3], not {got}",
        )
    buffer = io.BytesIO()
    try:
        upright = ImageOps.exif_transpose(image)
        if upright.has_transparency_data or upright.mode == "YCbCr":  # these don't survive in a TIFF
            upright = upright.convert("RGBA")
        upright.save(buffer, "BMP" if upright.mode == "RGB" else "TIFF", compression="raw")
    except (OSError, ValueError) as error:
        raise AlterscopeError(Reason.UNREADABLE_IMAGE, f"the image is damaged: {error}") from None
    return buffer.getvalue()


def _check_size(size: int) -> None:
    if size > MAX_IMAGE_BYTES:
        raise AlterscopeError(
            Reason.LIMIT_EXCEEDED, f"the image has {size:,} bytes; the limit is {MAX_IMAGE_BYTES:,}"
        )
