import io
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from alterscope import Region
from alterscope_services.imaging.canvas import Canvas
from alterscope_services.imaging.png import is_synthetic, png


@pytest.mark.parametrize("shape", [(1, 1), (1, 256), (37, 5), (600, 900)])
@pytest.mark.parametrize("synthetic", [False, True])
def test_a_png_is_valid_and_keeps_every_pixel(shape, synthetic):
    pixels = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)[:, ::-1]
    content = png(pixels, synthetic)
    Image.open(io.BytesIO(content)).verify()
    assert np.array_equal(Image.open(io.BytesIO(content)), pixels)
    assert is_synthetic(content) == synthetic


@pytest.mark.parametrize("size", [(40, 30), (900, 700), (5000, 1203)])
@pytest.mark.parametrize("place", [0, 0.4, 1])
def test_an_overlay_that_was_encoded_ahead_keeps_every_pixel(size, place):
    noise = np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    canvas, side = Canvas(Image.fromarray(noise)), size[1] // 3
    region = Region(7, round(place * (size[1] - side)), side, side)
    canvas.encode_ahead()
    overlay = canvas.with_region(region, ImageOps.invert(canvas.crop(region)))
    content = canvas.encode(region, overlay)
    assert np.array_equal(Image.open(io.BytesIO(content)), overlay)
    # Pillow stops at the last row, where a browser goes on to check the sum.
    lines = zlib.decompress(content[content.index(b"IDAT") + 4 : -16])
    assert len(lines) == overlay.height * (1 + 3 * overlay.width)
