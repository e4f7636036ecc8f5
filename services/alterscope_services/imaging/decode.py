"""Image files to RGB pixels. Training and serving share this one path."""

import io

import numpy as np
from PIL import Image, ImageOps

from alterscope.errors import AlterscopeError, Reason

FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")
MAX_PIXELS = 80_000_000


def decode(content: bytes) -> Image.Image:
    """Decode a file to upright 8-bit RGB. Transparency becomes white; ICC profiles are not applied."""
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        # A camera's MPO file is a JPEG with previews attached.
        if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:
            raise AlterscopeError(
                Reason.UNREADABLE_IMAGE, "the image has several frames; save the one to explain on its own"
            )
        ImageOps.exif_transpose(image, in_place=True)
        image = _to_rgb(image)
        image.info.clear()  # no profile or comment may reach a picture that is drawn on this one
        return image
    except AlterscopeError:
        raise
    except Image.DecompressionBombError:
        raise AlterscopeError(
            Reason.LIMIT_EXCEEDED, f"the image has more than {MAX_PIXELS:,} pixels; crop or shrink it"
        ) from None
    except Image.UnidentifiedImageError:
        cause = "is not a PNG, JPEG, TIFF, BMP or WebP image" if content else "is empty"
        raise AlterscopeError(Reason.UNREADABLE_IMAGE, f"the file {cause}") from None
    except Exception as error:  # Pillow's decoders raise many types on a damaged file.
        raise AlterscopeError(Reason.UNREADABLE_IMAGE, f"the image is damaged: {error}") from None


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
