import csv

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from skimage.data import retina

from alterscope_services.core.imaging.optic_disc import find_disc, has_aperture

EYE = Image.fromarray(retina())
X, Y, RADIUS = 220, 650, 100


def with_exudates():
    image, rng = EYE.copy(), np.random.default_rng(0)
    for x, y, r in zip(rng.normal(900, 50, 50), rng.normal(500, 50, 50), rng.uniform(4, 25, 50), strict=True):
        ImageDraw.Draw(image).circle((x, y), r, (255, 235, 150))
    return image


@pytest.mark.parametrize(
    ("image", "x", "y", "scale"),
    [
        (EYE, X, Y, 1),
        (EYE.resize((470, 470)), X / 3, Y / 3, 1 / 3),
        (ImageOps.mirror(EYE), EYE.width - X, Y, 1),
        (ImageOps.expand(EYE, (500, 40, 300, 0)), X + 500, Y + 40, 1),
        (EYE.point(lambda value: value // 3), X, Y, 1),
        (with_exudates(), X, Y, 1),
    ],
    ids=["plain", "small", "other-eye", "wide-frame", "dim", "exudates"],
)
def test_the_disc_is_found(image, x, y, scale):
    disc = find_disc(image)
    assert has_aperture(image)
    assert np.hypot(disc.x - x, disc.y - y) < 0.4 * RADIUS * scale
    assert disc.radius == pytest.approx(RADIUS * scale, rel=0.25)


@pytest.mark.parametrize(
    "image",
    [
        EYE.crop((550, 350, 1250, 1050)),
        Image.new("RGB", (300, 200)),
        Image.new("RGB", (1, 1)),
        EYE.resize((900, 2)),
    ],
    ids=["macula", "black", "dot", "sliver"],
)
def test_no_disc_is_no_guess(image):
    assert find_disc(image) is None


def test_real_photographs(data):
    rows = list(csv.DictReader((data / "fundus-whole/discs.csv").read_text().splitlines()))
    discs = [find_disc(Image.open(data / "fundus-whole" / row["file"])) for row in rows]
    near = [
        disc is not None
        and np.hypot(disc.x - float(row["x"]), disc.y - float(row["y"])) < float(row["diameter"]) / 2
        for disc, row in zip(discs, rows, strict=True)
    ]
    assert np.mean(near) >= 0.95
