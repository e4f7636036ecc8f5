import numpy as np
import pytest
from PIL import Image, ImageFilter
from scipy import ndimage

from alterscope.cli.batch import find_model
from alterscope_services.core.imaging.jpeg import compress
from alterscope_services.frontends.study.blinding import disguise, strongest_cue
from alterscope_services.frontends.study.design import Design, Turing
from alterscope_services.frontends.study.items import Builder
from samples import encode
from support import fails


def cloud(seed):
    rng = np.random.default_rng(seed)
    noise = ndimage.gaussian_filter(rng.normal(size=(224, 224, 1)), (1.5, 1.5, 0))
    return np.uint8((noise * rng.uniform(60, 110) + rng.uniform(140, 180, 3)).clip(70, 255))


def lined(image):
    return np.vstack([image[:1] // 2, image[1:]])


FAULTS = {
    "border: a line at the top": lined,
    "block grid": lambda image: np.asarray(compress(image, 85)),
    "sharpness": lambda image: np.asarray(Image.fromarray(image).filter(ImageFilter.GaussianBlur(1.5))),
    "colour": lambda image: image - np.uint8([0, 0, 70]),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_simple_cue_is_found(name):
    cue = strongest_cue([FAULTS[name](cloud(seed)) for seed in range(10)], [cloud(s) for s in range(10, 20)])
    assert cue.gives_away and cue.name.startswith(name)


def test_the_disguise_removes_a_line_and_a_block_grid():
    rng = np.random.default_rng(0)
    real = [disguise(np.asarray(compress(lined(cloud(seed)), 95)), rng) for seed in range(20)]
    assert strongest_cue(real, [disguise(cloud(seed), rng) for seed in range(20, 40)]).auc < 0.8


def test_the_disguise_shows_nothing_of_the_edges():
    rng = np.random.default_rng(0)
    framed = np.pad(np.full((220, 220, 3), 200, np.uint8), [(2, 2), (2, 2), (0, 0)])
    assert min(disguise(framed, rng).min() for _ in range(30)) > 185


def test_real_colon_tiles_are_told_apart_only_before_the_disguise(client, data):
    paths = sorted((data / "colon/test").rglob("*.jpg"))[::14]
    real = [np.asarray(Image.open(path)) for path in paths]
    labels = [path.parent.name for path in paths]
    drawn = [client.generate("colon", label=label, seed=seed).image for seed, label in enumerate(labels)]
    assert strongest_cue(real, drawn).auc > 0.95
    rng = np.random.default_rng(0)
    assert not strongest_cue(*([disguise(i, rng) for i in images] for images in (real, drawn))).gives_away


def test_a_set_that_a_cue_gives_away_is_refused(client, tmp_path):
    for seed in range(8):
        drawn = client.generate("colon", label=["benign", "adenocarcinoma"][seed % 2], seed=seed).image
        (tmp_path / f"{seed}.png").write_bytes(
            encode(Image.fromarray(drawn).filter(ImageFilter.GaussianBlur(1.2)))
        )
    builder = Builder(client, find_model(client, "colon"), tmp_path, seed=0)
    with fails("BAD_DATA", "wouldn't be blind.*sharpness"):
        list(builder.pages(Design(title="", turing=Turing(count=8, question="?")), None, None))
