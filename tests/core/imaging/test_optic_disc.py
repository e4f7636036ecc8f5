import csv

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from skimage.data import retina

from alterscope_services.core.imaging.optic_disc import find_disc, find_disc_in_cut, has_aperture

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


def test_a_wide_cut_is_searched_and_a_crop_is_left_alone():
    disc = find_disc_in_cut(EYE.crop((60, 300, 900, 1000)))
    assert np.hypot(disc.x + 60 - X, disc.y + 300 - Y) < 0.4 * RADIUS
    assert find_disc_in_cut(EYE.crop((X - 190, Y - 190, X + 190, Y + 190))) is None


def test_real_photographs(data):
    rows = list(csv.DictReader((data / "fundus-whole/discs.csv").read_text().splitlines()))
    discs = [find_disc(Image.open(data / "fundus-whole" / row["file"])) for row in rows]
    truth = np.array([[float(row[name]) for name in ("x", "y", "diameter")] for row in rows])
    found = np.array([(disc.x, disc.y, 2 * disc.radius) for disc in discs])
    assert (np.hypot(*(found - truth)[:, :2].T) < 0.2 * truth[:, 2]).all()
    assert np.std(np.log(found[:, 2] / truth[:, 2])) < 0.08


def test_photographs_with_glare_and_a_notch(data):
    photographs = [Image.open(path) for path in sorted(data.glob("glaucoma-hygd/test/*/*"))]
    discs = [(find_disc(image), image) for image in photographs]
    assert np.mean([disc is not None for disc, _ in discs]) >= 0.98
    # This camera's discs lie in a band across the field; its glare and its notch lie above and below.
    assert all(abs(disc.y / image.height - 0.5) < 0.2 for disc, image in discs if disc)
