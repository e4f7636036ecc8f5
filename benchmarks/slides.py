"""A pyramid TIFF of JPEG tiles at 0.25 microns per pixel, with glass round the tissue."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

TILE = 224
LEVELS = (1, 4, 16, 64)  # the images fill the level of 1 micron


def write_slide(path: Path, side: int, images: list[np.ndarray]) -> None:
    mosaic = Image.fromarray(
        np.concatenate(np.concatenate(np.reshape(images[:16], (4, 4, TILE, TILE, 3)), 1), 1)
    )
    glass = _jpeg(Image.new("RGB", (TILE, TILE), (243, 243, 243)))

    def tiles(shrinking: int) -> Iterator[bytes]:
        period, count = max(1, 16 // shrinking), -(-(side // shrinking) // TILE)
        scaled = mosaic.resize((period * TILE,) * 2)
        tissue = {
            (y, x): _jpeg(scaled.crop((x * TILE, y * TILE, (x + 1) * TILE, (y + 1) * TILE)))
            for y, x in np.ndindex(period, period)
        }
        for y, x in np.ndindex(count, count):
            inside = np.hypot(*((np.array([x, y]) + 0.5) * TILE * shrinking / side - 0.5)) < 0.47
            yield tissue[y % period, x % period] if inside else glass

    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for shrinking in LEVELS:
            file.write(
                tiles(shrinking),
                shape=(side // shrinking, side // shrinking, 3),
                dtype="uint8",
                tile=(TILE, TILE),
                compression="jpeg",
                photometric="ycbcr",
                subfiletype=int(shrinking > 1),
                resolution=(40_000 / shrinking,) * 2,
                resolutionunit="CENTIMETER",
                metadata=None,
            )


def _jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=80)
    return buffer.getvalue()
