"""A counterfactual must name the reason that a ruled model is known to have."""

import bisect
import io

import numpy as np
import pytest
from PIL import Image, ImageFilter

from alterscope.v1 import orchestrator_pb2 as pb
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.core.imaging.change import ssim
from alterscope_services.core.imaging.detail import describe_detail, mismatch
from alterscope_services.orchestrator.counterfactual import find_counterfactual
from alterscope_services.orchestrator.embedded import embedded_model
from alterscope_services.orchestrator.subject import Subject
from ruled import between, blueness, find, roughness, ruled, surveyed
from samples import encode, texture
from support import fails

QUICK = {"samples": 4, "frames": 3}


def blur(image):
    return np.asarray(Image.fromarray(image).filter(ImageFilter.GaussianBlur(1.5)))


def noise(image):
    return (image + np.random.default_rng(5).normal(0, 25, image.shape)).clip(0, 255).astype(np.uint8)


def tint(image):
    return (image * (0.6, 0.9, 1)).astype(np.uint8)


@pytest.fixture(scope="module")
def tiles(client):
    return [client.generate("colon", label="benign", seed=seed).image for seed in range(8)]


@pytest.fixture(scope="module")
def colon():
    return embedded_model(Catalog().named("colon"))


def planted(tiles, plant, measure, folder, **options):
    others = [plant(tile) for tile in tiles]
    return surveyed(between(measure, tiles, others), tiles + others, folder, **options)


@pytest.mark.parametrize("is_planted", [False, True])
@pytest.mark.parametrize(
    ("plant", "measure", "cause"),
    [(tint, blueness, "colour"), (blur, roughness, "sharpness"), (noise, roughness, "sharpness")],
)
def test_a_shortcut_is_named_with_no_generator(tiles, tmp_path, plant, measure, cause, is_planted):
    result = find(
        planted(tiles, plant, measure, tmp_path), plant(tiles[0]) if is_planted else tiles[0], **QUICK
    )
    assert (result.found, result.cause) == (True, cause)
    assert result.causes[cause] > 0.6
    assert f"{cause} alone turns it" in result.summary
    assert "Structure wasn't tried" in result.summary
    assert f"This model leans on {cause}" in result.summary
    assert np.corrcoef(blur(result.image)[..., 1].ravel(), blur(tiles[0])[..., 1].ravel())[0, 1] > 0.9


def test_a_blur_model_gets_the_same_tissue_and_no_drawn_morphology(tiles, tmp_path):
    result = find(planted(tiles, blur, roughness, tmp_path, draws=True), blur(tiles[0]), **QUICK)
    assert (result.found, result.cause) == (True, "sharpness")
    assert ssim(blur(result.image), blur(blur(tiles[0]))) > 0.7
    edit = result.factors[2].frame
    assert edit.prediction.label == result.original_prediction.label
    own, sharp = (describe_detail(image) for image in (result.original, tiles[0]))
    assert mismatch(describe_detail(edit.image), own) < mismatch(sharp, own) / 3


def test_grain_that_would_hide_the_structures_is_no_change_of_sharpness(client):
    for kind in ("dots", "stripes"):
        result = client.counterfactual(texture(kind, 100), "tiny", cause="sharpness", frames=2)
        assert np.corrcoef(result.image.mean(2).ravel(), result.original.mean(2).ravel())[0, 1] > 0.7


def test_a_bundle_without_an_appearance_says_so_and_still_credits_no_morphology(tiles, tmp_path):
    model = surveyed(between(roughness, tiles, list(map(blur, tiles))), [], tmp_path, draws=True)
    result = find(model, blur(tiles[0]), **QUICK)
    assert result.cause == "sharpness"
    assert "alterscope upgrade" in result.summary
    published = find(model, blur(tiles[0]), strategy=pb.STRATEGY_SAMPLE, **QUICK)
    assert (published.found, published.cause) == (True, "sharpness")
    assert "only because the drawing is cleaner and sharper" in published.summary


def test_a_decision_that_any_redrawing_turns_shows_the_placebo(tiles, colon):
    model = ruled(colon.bundle, lambda image: 5 if ssim(image, tiles[0]) < 0.9 else -5)
    result = find(model, tiles[0], **QUICK)
    assert "structure" not in [result.cause, *(frame.cause for frame in result.alternatives)]
    structural = find(model, tiles[0], cause=pb.CAUSE_STRUCTURE, **QUICK)
    assert (structural.found, structural.outcome, structural.cause) == (False, "placebo_turns", "redrawing")
    assert "Any redrawing turns it" in structural.summary
    assert colon.decide(structural.image[None])[0] == 0


def test_where_two_causes_turn_it_the_structural_edit_is_an_alternative(tiles, colon, tmp_path):
    by_colour = between(blueness, tiles, list(map(tint, tiles)))

    def either(image):
        return max(by_colour(image), colon.bundle.head.margin(colon.logits(image[None])[0], 1))

    model = surveyed(either, tiles[:4] + list(map(tint, tiles[:4])), tmp_path, draws=True)
    result = find(model, tiles[0], alternatives=1, **QUICK)
    assert (result.cause, [frame.cause for frame in result.alternatives]) == ("colour", ["structure"])
    assert "Structure alone turns it too" in result.summary


def test_an_unsure_tile_needs_little_and_glass_stays_empty(tiles, colon):
    tile = tiles[0].copy()
    tile[:, 150:] = tile.max((0, 1))
    sure = find(colon, tile, alternatives=0, **QUICK)
    assert sure.found
    assert not sure.change[:, 170:].any()
    blends = np.linspace(tile, sure.image, 33).round().astype(np.uint8)
    turn = bisect.bisect(blends, 0, key=lambda image: colon.decide(image[None])[0])
    unsure = find(colon, blends[turn - 1], cause=pb.CAUSE_STRUCTURE, alternatives=0, **QUICK)
    assert unsure.found
    assert (unsure.change > 0).mean() < 0.25 < (sure.change > 0).mean()


def test_one_finding_is_turned_and_the_others_are_reported(tiles, tmp_path):
    pale, blurred = (between(m, tiles, list(map(p, tiles))) for m, p in [(blueness, tint), (roughness, blur)])
    images = [change(tile) for tile in tiles[:4] for change in (np.copy, tint, blur)]
    model = surveyed(
        lambda i: [pale(i), blurred(i), pale(i)], images, tmp_path, ["a", "b", "c"], "multilabel"
    )
    result = find(model, blur(tiles[0]), target="b", frames=2)
    assert (result.original_prediction.labels, result.prediction.labels) == (["b"], [])
    assert "No other finding moves" in result.summary
    result = find(model, tiles[0], target="a", frames=2)
    assert (result.cause, result.prediction.labels) == ("colour", ["a", "c"])
    assert "It also moves c from" in result.summary


def test_a_value_is_moved_to_its_target(tiles, tmp_path):
    images = tiles + list(map(tint, tiles))
    model = surveyed(lambda i: [blueness(i), i.std()], images, tmp_path, ["age", "size"], "regression")
    wanted = blueness(tiles[0]) + 20
    result = find(model, tiles[0], value=wanted, frames=2)
    assert (result.found, result.cause) == (True, "colour")
    assert result.prediction.values["age"] == pytest.approx(wanted, abs=2)
    assert "It also moves size from" in result.summary
    with fails("INVALID_ARGUMENT", "give the value"):
        find(model, tiles[0])


def test_where_colour_is_the_cause_no_drawn_tissue_is_previewed(tiles, colon, tmp_path):
    by_colour = between(blueness, tiles, list(map(tint, tiles)))

    def either(image):
        return max(by_colour(image), colon.bundle.head.margin(colon.logits(image[None])[0], 1))

    model = surveyed(either, tiles[:4] + list(map(tint, tiles[:4])), tmp_path, draws=True)
    subject = Subject.open(pb.Subject(image=encode(tiles[0])), model)
    steps = find_counterfactual(subject, pb.CounterfactualParameters(**QUICK))
    (preview,) = (np.asarray(Image.open(io.BytesIO(step.preview))) for step in steps if step.preview)
    assert np.corrcoef(preview[..., 1].ravel(), tiles[0][..., 1].ravel())[0, 1] > 0.9
