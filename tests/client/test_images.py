import io

import numpy as np
import pytest
import torch
from PIL import Image

from alterscope.images import read_image
from samples import texture
from support import fails

RGB = texture("dots")[:40]
GREY = RGB[:, :, 0]
PLANES = torch.from_numpy(RGB).permute(2, 0, 1)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (GREY, GREY),
        (GREY[:, :, None], GREY),
        (GREY / 255, GREY),
        (GREY * np.uint16(257), GREY * np.uint16(257)),
        (PLANES, RGB),
        (PLANES[:1], GREY),
        ((PLANES[None] / 255).requires_grad_(), RGB),
    ],
)
def test_arrays_and_tensors_keep_their_pixels(given, wanted):
    assert np.array_equal(Image.open(io.BytesIO(read_image(given))), wanted)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (PLANES / 128 - 1, "before the model's own preprocessing"),
        (np.full((8, 8), np.nan), "not within 0 to 1"),
        (np.stack([RGB, RGB]), r"uint8 \[2, 40, 64, 3\]"),
        (GREY.astype(np.int64), "not int64"),
        (GREY[:0], r"\[0, 64\]"),
        (3, "not int"),
    ],
)
def test_what_is_no_image_is_refused(given, cause):
    with fails("INVALID_ARGUMENT", cause):
        read_image(given)
