import html
import io
import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from alterscope.v1 import orchestrator_pb2 as pb
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.core.imaging.change import ssim
from alterscope_services.core.imaging.jpeg import disturb
from alterscope_services.counterfactuals import minimal
from alterscope_services.counterfactuals.compositor import distance
from alterscope_services.counterfactuals.editor import Editor, random_seed
from alterscope_services.offline.evaluation.controls import DISTURBANCES
from alterscope_services.orchestrator.embedded import embedded_model
from ruled import find, ruled
from support import fails


@pytest.fixture(scope="module")
def colon():
    return embedded_model(Catalog().named("colon"))


@pytest.fixture(scope="module")
def result(client, tile):
    return client.counterfactual(tile, model="colon", seed=0)


def test_every_probability_is_the_classifiers_own_on_the_pixels_returned(client, result):
    assert result.found
    assert (result.original_prediction.label, result.prediction.label) == ("benign", "adenocarcinoma")
    for frame in [result, *result.trajectory, *result.alternatives]:
        assert client.classify(frame.image, "colon", allow_out_of_domain=True).prediction == frame.prediction


def test_the_trajectory_runs_from_the_original_to_the_counterfactual(result, tile):
    assert len(result.trajectory) == 10
    assert np.array_equal(result.original, tile)
    assert np.array_equal(result.trajectory[0].image, tile)
    assert np.array_equal(result.trajectory[-1].image, result.image)


def test_the_turning_point_is_right_to_one_percent(client, result, tile):
    dense = client.counterfactual(tile, "colon", frames=101).trajectory
    first = next(frame.position for frame in dense if frame.prediction.label == "adenocarcinoma")
    assert result.turning_point == pytest.approx(first, abs=0.01)


def test_a_minimal_edit_leaves_pixels_untouched_and_is_robust(client, result, tile):
    untouched = (result.image == tile).all(2)
    assert np.array_equal(result.change == 0, untouched)
    assert 0.05 < untouched.mean() < 0.9
    assert client.classify(disturb(result.image), "colon").label == "adenocarcinoma"


def test_alternatives_turn_and_are_no_near_copies(result):
    assert [frame.prediction.label for frame in result.alternatives] == ["adenocarcinoma"] * 3
    for frame in result.alternatives:
        assert np.abs(frame.image.astype(int) - result.image).mean() > 0.5 * 255 * result.change.mean()


def test_an_edit_that_fails_after_jpeg_gives_way_to_the_next(colon, tile, monkeypatch):
    checked, convinces = [], minimal._convinces

    def all_but_the_first(redrawing, attempt):
        checked.append(attempt.edit.layout_seed)
        return attempt.edit.layout_seed != checked[0] and convinces(redrawing, attempt)

    monkeypatch.setattr(minimal, "_convinces", all_but_the_first)
    assert find(colon, tile, frames=2).found
    first, *later = checked
    assert len(later) == 1 + minimal.HALVINGS
    assert set(later) == {later[0]} != {first}


def test_the_seed_decides(client, result, tile):
    assert np.array_equal(client.counterfactual(tile, "colon", seed=0).image, result.image)
    assert not np.array_equal(client.counterfactual(tile, "colon", seed=1).image, result.image)


def test_sampling_keeps_the_surest_style_and_streams_progress(client, tile):
    seen = []
    result = client.counterfactual(
        tile, "colon", strategy="sample", samples=6, progress=lambda *p: seen.append(p)
    )
    assert result.found
    assert all(
        a.prediction.probabilities["benign"] >= result.prediction.probabilities["benign"]
        for a in result.alternatives
    )
    assert [fraction for stage, fraction in seen if stage == "Trying styles"] == pytest.approx(
        np.arange(6) / 6
    )


def test_eigenfind_reports_what_it_found(client, tile):
    result = client.counterfactual(tile, "colon", strategy="eigenfind")
    assert result.parameters["strategy"] == "eigenfind"
    assert result.found == (
        client.classify(result.image, "colon", allow_out_of_domain=True).label != "benign"
    )


def test_an_honest_model_is_turned_by_structure_and_every_place_says_so(result):
    assert result.cause == result.record["cause"] == "structure"
    assert result.causes["structure"] > 0.75
    assert sum(result.causes.values()) == pytest.approx(1, abs=0.002)
    assert "Structure turns it" in result.summary
    assert all(factor.frame and factor.note in html.unescape(result.html) for factor in result.factors)
    assert result.record["ssim"] == pytest.approx(ssim(result.original, result.image), abs=1e-4)
    assert result.record["share_changed"] == (result.change > 0).mean()


@pytest.mark.parametrize("name", DISTURBANCES)
def test_it_holds_under_disturbances_that_the_search_never_tried(client, result, name):
    assert client.classify(DISTURBANCES[name](result.image), "colon").label == "adenocarcinoma"


def test_saved_synthetic_pictures_say_so_and_keep_their_pixels(result, tmp_path):
    page = result.save(tmp_path).read_text()
    assert page.count("SYNTHETIC") == 1 + 3 + 9 + 3
    for path in tmp_path.glob("*.png"):
        assert ("Warning" in Image.open(path).info) == path.name.startswith("synthetic-")
    assert np.array_equal(Image.open(tmp_path / "synthetic-counterfactual.png"), result.image)


def test_the_target_must_be_another_class(client, tile):
    with fails("INVALID_ARGUMENT", "already calls this image benign"):
        client.counterfactual(tile, "colon", target="benign")


def search(tile, rule, **parameters):
    return find(ruled(Catalog().named("colon"), rule), tile, **{"samples": 3} | parameters)


def test_eigenfind_keeps_the_first_direction_that_turns(tile, colon):
    """The rule says cancer of whatever lies nearer to the third direction's picture than to any other."""
    editor, rng = Editor(colon, tile, 0, 1), np.random.default_rng([0, zlib.crc32(tile.tobytes())])
    own = editor.edit(0, editor.z, random_seed(rng))
    steps = [0, *colon.bundle.arrays("directions")["1"]]
    pictures = [editor.draw(replace(own, w=own.w + step))[::8, ::8] for step in steps]

    def rule(image):
        distances = [distance(image[::8, ::8], picture) for picture in [*pictures, tile[::8, ::8]]]
        return 5 if np.argmin(distances) == 3 else -5

    result = search(tile, rule, strategy=pb.STRATEGY_EIGENFIND, samples=8)
    assert (result.found, result.cause) == (True, "structure")
    assert rule(result.image) == 5


@pytest.mark.parametrize("strategy", [pb.STRATEGY_MINIMAL, pb.STRATEGY_SAMPLE, pb.STRATEGY_EIGENFIND])
def test_when_nothing_turns_the_result_says_so_and_holds_the_closest_try(tile, strategy):
    result = search(tile, lambda image: np.abs(image.astype(int) - tile).mean() / 100 - 5, strategy=strategy)
    assert (result.found, result.outcome, result.turning_point, result.alternatives) == (
        False,
        "not_found",
        None,
        [],
    )
    assert (
        result.prediction.probabilities["adenocarcinoma"]
        > result.original_prediction.probabilities["adenocarcinoma"]
    )
    assert "No edit turned it" in result.summary


def test_a_reconstruction_that_turns_is_no_counterfactual(tile):
    result = search(tile, lambda image: -1 if np.array_equal(image, tile) else 1)
    assert (result.found, result.outcome) == (False, "reconstruction_turns")


def test_one_synthetic_preview_comes_before_the_search_ends_and_turns_the_decision(client, tile):
    events = []
    client.counterfactual(
        tile, "colon", frames=2, preview=events.append, progress=lambda *p: events.append(p)
    )
    (preview,) = (event for event in events if isinstance(event, bytes))
    assert events.index(preview) < events.index(("Shrinking the best edit", 0))
    assert "Warning" in Image.open(io.BytesIO(preview)).info
    assert client.classify(preview, "colon").label == "adenocarcinoma"


def test_a_contrast_lies_where_the_images_differ_and_adds_up_to_the_margin_gained(colon, result, tile):
    mixed = np.concatenate([tile[:, :112], result.image[:, 112:]], 1)
    added = colon.contrast(mixed, tile, 1, 0)
    before, after = colon.bundle.head.margin(colon.logits(np.stack([tile, mixed])), 1)
    assert added.sum() == pytest.approx(after - before, rel=0.4)
    assert not added[:, :40].any()


def test_a_search_with_gradients_needs_few_passes_and_is_as_good_as_one_without(client, colon):
    """On one tile either may lead by 0.1, so their means are compared."""
    passes = []

    class Counting(type(colon)):
        def score(self, images, skip_domain_check=False):
            passes.append(len(images))
            return super().score(images, skip_domain_check)

    leads = []
    for seed, label in enumerate(2 * colon.bundle.classes):
        tile = client.generate("colon", label=label, seed=seed).image
        passes.clear()
        guided = find(Counting(colon.bundle, colon.backends), tile)
        assert sum(passes) <= 60
        blind = find(ruled(colon.bundle, lambda image: colon.logits(image[None])[0]), tile)
        assert guided.found and blind.found
        leads.append(guided.ssim - blind.ssim)
    assert np.mean(leads) > -0.05
