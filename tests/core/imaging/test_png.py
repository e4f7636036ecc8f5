import io

import numpy as np
import pytest
from PIL import Image

from alterscope_services.core.imaging.png import is_synthetic, png, stored_png


@pytest.mark.parametrize("shape", [(1, 1), (1, 256), (37, 5), (600, 900)])
@pytest.mark.parametrize("synthetic", [False, True])
def test_a_png_is_valid_and_keeps_every_pixel(shape, synthetic):
    pixels = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)[:, ::-1]
    content = png(pixels, synthetic)
    Image.open(io.BytesIO(content)).verify()
    assert np.array_equal(Image.open(io.BytesIO(content)), pixels)
    assert is_synthetic(content) == synthetic


@pytest.mark.parametrize("write", [png, stored_png])
@pytest.mark.parametrize("shape", [(37, 5), (30, 40, 3)])
def test_grey_and_colour_keep_every_pixel(write, shape):
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)[:, ::-1]
    assert np.array_equal(Image.open(io.BytesIO(write(pixels))), pixels)
