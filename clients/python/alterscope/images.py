"""What a caller passes as an image, turned into a file's bytes."""

import io
import os
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image, ImageOps

from alterscope.errors import AlterscopeError, Reason
from alterscope.wire import MAX_IMAGE_BYTES

ROUNDING = 1e-4  # resizing or scaling may leave a float this far outside 0..1


class Pixels(Protocol):
    """An array or a tensor."""

    def __array__(self) -> np.ndarray: ...


type Source = str | os.PathLike[str] | bytes | Image.Image | Pixels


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


def _as_file(image: Image.Image | Pixels) -> bytes:
    """Neither format costs any compression. BMP is the quicker, and TIFF keeps 16 bits and CMYK."""
    if not isinstance(image, Image.Image):
        image = _from_pixels(image)
    buffer = io.BytesIO()
    try:
        upright = ImageOps.exif_transpose(image)
        if upright.has_transparency_data or upright.mode == "YCbCr":  # these don't survive in a TIFF
            upright = upright.convert("RGBA")
        upright.save(buffer, "BMP" if upright.mode == "RGB" else "TIFF", compression="raw")
    except (OSError, ValueError) as error:
        raise AlterscopeError(Reason.UNREADABLE_IMAGE, f"the image is damaged: {error}") from None
    return buffer.getvalue()


def _from_pixels(given: Any) -> Image.Image:
    """Grey or RGB, with the channels first or last, and perhaps as a batch of one."""
    if hasattr(given, "detach"):  # a tensor, which may be on a GPU, in a graph, or of a type that NumPy lacks
        given = (given.float() if given.is_floating_point() else given).detach().cpu()
    if not hasattr(given, "__array__"):
        raise _not_an_image(type(given).__name__)
    pixels = np.asarray(given)
    described = f"{pixels.dtype} {list(pixels.shape)}"
    if pixels.ndim == 4 and len(pixels) == 1:
        pixels = pixels[0]
    if pixels.ndim == 3 and pixels.shape[2] not in (1, 3):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.shape[2:] == (1,):
        pixels = pixels[:, :, 0]
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)) or not pixels.size:
        raise _not_an_image(described)
    if pixels.dtype.kind == "f":
        if not -ROUNDING <= pixels.min() <= pixels.max() <= 1 + ROUNDING:
            raise AlterscopeError(
                Reason.INVALID_ARGUMENT,
                f"the image's floats run from {pixels.min():.3g} to {pixels.max():.3g}, not within 0 to 1; "
                "pass it as it is before the model's own preprocessing",
            )
        pixels = (pixels.astype(np.float32) * 255).round().astype(np.uint8)
    if pixels.dtype != np.uint8 and (pixels.dtype, pixels.ndim) != (np.uint16, 2):
        raise _not_an_image(described)
    return Image.fromarray(pixels)


def _not_an_image(described: str) -> AlterscopeError:
    return AlterscopeError(
        Reason.INVALID_ARGUMENT,
        "image must be a path, bytes, a PIL image, or a grey or RGB array or tensor of uint8 or of floats "
        f"in 0..1, not {described}",
    )


def _check_size(size: int) -> None:
    if size > MAX_IMAGE_BYTES:
        raise AlterscopeError(
            Reason.LIMIT_EXCEEDED, f"the image has {size:,} bytes; the limit is {MAX_IMAGE_BYTES:,}"
        )
