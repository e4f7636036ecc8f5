"""The bundled models on real images, through the SDK."""

import json

import numpy as np
import pytest
import safetensors.numpy
import tifffile
from PIL import Image, ImageFilter
from skimage import data as samples
from skimage.metrics import peak_signal_noise_ratio
from sklearn.metrics import roc_auc_score

from alterscope import AlterscopeError
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.core.bundles.manifest import AUDIT
from alterscope_services.offline.datasets.dataset import Example
from alterscope_services.offline.importing.attachment import attach_generator
from alterscope_services.offline.importing.draft import Draft
from alterscope_services.orchestrator.embedded import embedded_model
from support import fails

GLAUCOMA_CROP = 0.75


def split(data, name, label="*"):
    return sorted(data.glob(f"{name}/test/{label}/*"))


def test_colon_is_right_on_its_own_tiles_and_takes_them(client, data):
    paths = split(data, "colon")
    results = [client.classify(path, "colon", allow_out_of_domain=True) for path in paths]
    assert np.mean([r.label == path.parent.name for r, path in zip(results, paths, strict=True)]) >= 0.97
    assert np.mean([result.out_of_domain for result in results]) <= 0.02


def glaucoma_chances(client, paths):
    results = [client.classify(path, "glaucoma", allow_out_of_domain=True) for path in paths]
    assert np.mean([result.out_of_domain for result in results]) <= 0.02
    return results, np.array([result.probabilities["glaucoma"] for result in results])


def test_glaucoma_auc_and_crops_are_left_alone(client, data):
    paths = split(data, "glaucoma")
    results, chances = glaucoma_chances(client, paths)
    assert roc_auc_score([path.parent.name == "glaucoma" for path in paths], chances) >= 0.93
    for result, path in zip(results, paths, strict=True):
        assert result.region[2] == pytest.approx(GLAUCOMA_CROP * min(Image.open(path).size), abs=2)


def test_glaucoma_is_never_sure_and_wrong_on_another_camera(client, data):
    paths = sorted(data.glob("fundus-whole/*.jpg"))
    _, chances = glaucoma_chances(client, paths)
    ill = np.array([path.stem.endswith("_g") for path in paths])
    assert roc_auc_score(ill, chances) >= 0.82
    assert np.mean(chances[~ill] >= 0.9) <= 0.05
    assert np.mean(chances[~ill] < 0.5) >= 0.7
    assert np.mean(chances[ill] >= 0.5) >= 0.6
    assert client.classify(samples.retina(), "glaucoma").label == "normal"


def test_tissue_knows_its_scale_and_the_distinct_classes_of_an_unseen_slide(client, data):
    """Stroma, complex stroma and lymphocytes shade into each other, and on this slide it confuses them."""
    assert Catalog().named("tissue").classifier.microns_per_pixel * 144 == pytest.approx(150 * 0.495, abs=0.1)
    for label in ("adipose", "debris", "mucosa", "tumour"):
        paths = split(data, "colon-tissues", label)
        called = [client.classify(path, "tissue", allow_out_of_domain=True).label for path in paths]
        assert called.count(label) >= 0.85 * len(paths)


def test_the_diagnostic_models_lean_little_on_colour():
    for name in ("colon", "glaucoma"):
        assert json.loads(Catalog().named(name).read(AUDIT))["reliance"]["colour"] < 0.15


@pytest.mark.parametrize(
    ("model", "label"),
    [("colon", "benign"), ("colon", "adenocarcinoma"), ("glaucoma", "normal"), ("glaucoma", "glaucoma")],
)
def test_counterfactuals_turn(client, data, model, label):
    results = [
        client.counterfactual(path, model, alternatives=0, frames=2)
        for path in split(data, model, label)[::13]
    ]
    assert np.mean([result.found for result in results]) >= 0.9


def test_reconstruction(client, data):
    results = [client.reconstruct(path, "colon") for path in split(data, "colon")[::10]]
    assert np.mean([peak_signal_noise_ratio(result.original, result.image) for result in results]) >= 31
    assert all(result.prediction.label == result.original_prediction.label for result in results)


def test_scim_gives_a_small_steady_region(client, data):
    paths = split(data, "glaucoma")[::8]
    first, second = ([client.explain(path, "glaucoma", seed=seed).mask for path in paths] for seed in (0, 1))
    shares = [
        mask.mean() * GLAUCOMA_CROP**2 for mask in first
    ]  # of the image, of which a mask covers the centre
    assert np.mean([0 < share < 0.5 for share in shares]) >= 0.9
    assert np.mean([(a & b).sum() / (a | b).sum() for a, b in zip(first, second, strict=True)]) >= 0.8


def test_images_from_elsewhere_pass_the_domain_check(client, data):
    tiles = {
        path: label
        for name, label in [("NORM", "benign"), ("TUM", "adenocarcinoma")]
        for path in data.glob(f"nct-crc/{name}/*")
    }
    results = [client.classify(path, "colon", allow_out_of_domain=True) for path in tiles]
    assert np.mean([not result.out_of_domain for result in results]) >= 0.9
    assert (
        np.mean([result.label == label for result, label in zip(results, tiles.values(), strict=True)]) >= 0.9
    )


def test_colon_refuses_other_tissue(client, data):
    def answers(images):
        results = [client.classify(image, "colon", allow_out_of_domain=True) for image in images]
        return [None if result.out_of_domain else result.label for result in results]

    others = [path for kind in ("stroma", "adipose", "lympho") for path in split(data, "colon-tissues", kind)]
    skin = tifffile.imread(data / "slides/skin.svs", key=0)
    tiles = [skin[y : y + 224, x : x + 224] for y in range(0, 2700, 224) for x in range(0, 1900, 224)]
    for images in (others, [tile for tile in tiles if (tile.min(2) < 200).mean() > 0.4]):
        assert answers(images).count("adenocarcinoma") <= 0.05 * len(images)


WRONG = {
    "white": np.full((224, 224, 3), 255, np.uint8),
    "black": np.zeros((224, 224, 3), np.uint8),
    "pink": np.full((224, 224, 3), (230, 160, 200), np.uint8),
    "orange": np.full((224, 224, 3), (220, 110, 40), np.uint8),
    "noise": np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype=np.uint8),
    "astronaut": samples.astronaut(),
    "coffee": samples.coffee(),
    "cat": samples.chelsea(),
    "phantom": Image.fromarray((samples.shepp_logan_phantom() * 255).astype(np.uint8)),
    "text": Image.fromarray(samples.page()),
}


@pytest.mark.parametrize("model", ["colon", "glaucoma"])
@pytest.mark.parametrize("name", WRONG)
def test_the_wrong_kind_of_image_gets_no_diagnosis(client, model, name):
    with pytest.raises(AlterscopeError, match=r"unlike those|no optic disc") as caught:
        client.classify(WRONG[name], model)
    assert caught.value.reason in ("OUT_OF_DOMAIN", "NOT_LOCATED")


@pytest.mark.parametrize("model", ["colon", "glaucoma"])
def test_other_modalities_and_glass_get_no_diagnosis(client, data, model):
    names = ("CT_small", "US1_J2KR", "examples_palette", "SC_rgb")
    for path in [*(data / f"dicom/{name}.dcm" for name in names), *data.glob("nct-crc/BACK/*")]:
        with pytest.raises(AlterscopeError, match=r"unlike those|no optic disc"):
            client.classify(path, model)


def test_each_model_refuses_the_others_images_unless_told(client, tile):
    for call in (client.classify, client.explain, client.counterfactual, client.reconstruct):
        with fails("OUT_OF_DOMAIN", "unlike those that model 'colon'"):
            call(samples.retina(), "colon")
    with fails("OUT_OF_DOMAIN", "unlike those that model 'glaucoma'"):
        client.classify(tile, "glaucoma")
    allowed = client.classify(tile, "glaucoma", allow_out_of_domain=True)
    assert allowed.out_of_domain
    assert "outside the model's domain" in allowed.summary


@pytest.mark.parametrize(
    "spoil",
    [lambda eye: eye.point(lambda v: v // 16), lambda eye: eye.filter(ImageFilter.GaussianBlur(16))],
    ids=["dark", "blurred"],
)
def test_a_photograph_that_cannot_be_graded_is_refused(client, spoil):
    with pytest.raises(AlterscopeError, match=r"unlike those|no optic disc"):
        client.classify(spoil(Image.fromarray(samples.retina())), "glaucoma")


def test_colon_draws_at_the_magnification_of_the_image(client, data):
    model, how = embedded_model(colon := Catalog().named("colon")), colon.classifier.preprocessing
    scanned = sorted(path for name in ("NORM", "TUM") for path in data.glob(f"nct-crc/{name}/*"))
    for paths, least, most in [(split(data, "colon")[::4], 0, 0.03), (scanned, 0.85, 1)]:
        assert least <= np.mean([model.is_close_up(Example(p, 0, "").pixels(how)) for p in paths]) <= most
    result = client.counterfactual(scanned[0], "colon", frames=2, alternatives=0)
    assert result.found and "as a close-up" in result.factors[2].note


def test_an_attached_generator_keeps_the_magnification_of_the_examples(data):
    colon = Catalog().named("colon")
    draft, own = Draft(colon.classifier, colon.classes, None, {}), colon.arrays("prior")["palette_mean"]
    for examples, kept in [
        (split(data, "colon")[::40], own[:2]),
        (sorted(data.glob("nct-crc/NORM/*")), own[2:]),
    ]:
        parts, files = attach_generator(colon, draft, {}, examples)
        assert parts["generator"].conditions == 2
        assert np.array_equal(safetensors.numpy.load(files["prior.safetensors"])["palette_mean"], kept)


@pytest.mark.parametrize(("source", "target", "way"), [("tumour", "adipose", 1), ("adipose", "tumour", -1)])
def test_tissue_draws_fat_pale_and_tumour_dark_or_says_that_it_kept_the_colours(
    client, data, source, target, way
):
    """It keeps them where the target's paleness turns the placebo too."""
    asked = {"target": target, "cause": "structure", "frames": 2, "alternatives": 0}
    results = [
        client.counterfactual(path, "tissue", **asked) for path in split(data, "colon-tissues", source)[:4]
    ]
    shaded = ["as pale or dark as" in result.factors[2].note for result in results]
    assert any(shaded) and all(result.found for result in results)
    for result, is_shaded in zip(results, shaded, strict=True):
        change = result.image.mean() - result.original.mean()
        assert way * change > 30 if is_shaded else abs(change) < 5
