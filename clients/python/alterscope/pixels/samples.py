"""Samples of any depth to 8 bits, and transparency to white."""

import numpy as np
from PIL import Image

from alterscope.pixels.refusals import unreadable

# Cameras leave 10, 12 or 14 bits in a 16-bit file. Samples that stay within those may be any of them.
CAMERA_BITS = 14


def depth_in_use(brightest: int, stored: int, stated: int | None) -> int:
    """The bits that span black to white, among the `stored` ones. A `stated` depth must hold the samples."""
    if stated and stated <= stored and brightest < 2**stated:
        return stated
    if stored > CAMERA_BITS and 0 < brightest < 2 ** (CAMERA_BITS - 16 + stored):
        raise unreadable(
            f"the image's {stored}-bit samples reach only {brightest}, and the file doesn't say how many "
            "bits are in use; state the depth in the file, or save it with 8 bits"
        )
    return stored


def to_bytes(samples: np.ndarray, bits: int) -> np.ndarray:
    """Unsigned samples of that depth, rounded to 0..255."""
    if bits == 8 and samples.dtype == np.uint8:
        return samples
    levels = np.rint(np.linspace(0, 255, 2**bits)).astype(np.uint8)
    return levels[np.minimum(samples, 2**bits - 1)]


def on_white(image: Image.Image) -> Image.Image:
    """An 8-bit image of any mode as RGB."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def from_ycbcr(samples: np.ndarray) -> np.ndarray:
    """Full-range 8-bit YCbCr, as JPEG defines it, to RGB."""
    from pydicom.pixels import convert_color_space

    return convert_color_space(samples, "YBR_FULL", "RGB")
