import numpy as np
import pytest
from PIL import Image
from torchvision import transforms

from alterscope import Region
from alterscope_services.core.bundles.manifest import Preprocessing
from alterscope_services.core.imaging.fit import fit
from samples import texture
from support import fails

IMAGE = Image.fromarray(texture("dots", size=300)[:211])


def test_a_region_is_cut_exactly():
    view = fit(IMAGE, Preprocessing(size=64), Region(10, 20, 64, 64))
    assert np.array_equal(view.pixels, np.asarray(IMAGE)[20:84, 10:74])
    assert view.region == (10, 20, 64, 64)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_a_crop_is_torchvisions_resize_and_centre_crop(interpolation):
    resize = transforms.Resize(128, transforms.InterpolationMode(interpolation))
    view = fit(IMAGE, Preprocessing(size=112, crop=0.875, interpolation=interpolation))
    assert np.abs(view.pixels.astype(int) - transforms.CenterCrop(112)(resize(IMAGE))).max() <= 1
    assert view.region == (56, 13, 185, 185)  # torchvision cuts at (34, 8) of 181 x 128


@pytest.mark.parametrize("region", [(-1, 0, 9, 9), (0, 0, 0, 9), (250, 0, 51, 9), (0, 200, 9, 12)])
def test_a_region_outside_the_image_is_refused(region):
    with fails("INVALID_ARGUMENT", "300 x 211"):
        fit(IMAGE, Preprocessing(), Region(*region))


@pytest.mark.parametrize(
    ("how", "steps"),
    [
        ({"width": 96}, [transforms.Resize((48, 96))]),
        ({"crop": 0.75, "stretch": True}, [transforms.Resize((64, 64)), transforms.CenterCrop(48)]),
        ({"channels": 1}, [transforms.Grayscale(3), transforms.Resize((48, 48))]),
        (
            {"interpolation": "linear"},
            [transforms.PILToTensor(), transforms.Resize((48, 48), antialias=False), transforms.ToPILImage()],
        ),
    ],
    ids=["wide", "stretched-crop", "grey", "no-antialiasing"],
)
def test_other_transforms_give_torchvisions_pixels(how, steps):
    view = fit(IMAGE, Preprocessing(size=48, **how))
    assert np.abs(view.pixels.astype(int) - transforms.Compose(steps)(IMAGE)).max() <= 1


def test_a_wide_crop_keeps_the_proportions():
    assert fit(IMAGE, Preprocessing(size=50, width=100, crop=1)).region == (0, 30, 300, 150)
    assert fit(IMAGE, Preprocessing(size=100, width=50, crop=1)).region == (97, 0, 106, 211)
