from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image

from alterscope import Counterfactual
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.v1.common_pb2 import Scores
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.core.imaging.jpeg import disturb
from alterscope_services.core.steps import finish
from alterscope_services.orchestrator.backends import Model
from alterscope_services.orchestrator.counterfactual import find_counterfactual
from alterscope_services.orchestrator.embedded import embedded_model
from alterscope_services.orchestrator.subject import Subject
from samples import encode
from support import fails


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


def test_saved_synthetic_pictures_say_so_and_keep_their_pixels(result, tmp_path):
    page = result.save(tmp_path).read_text()
    assert page.count("SYNTHETIC") == 1 + 9 + 3
    for path in tmp_path.glob("*.png"):
        assert ("Warning" in Image.open(path).info) == path.name.startswith("synthetic-")
    assert np.array_equal(Image.open(tmp_path / "synthetic-counterfactual.png"), result.image)


def test_the_target_must_be_another_class(client, tile):
    with fails("INVALID_ARGUMENT", "already calls this image benign"):
        client.counterfactual(tile, "colon", target="benign")


@dataclass(frozen=True)
class Ruled(Model):
    """The real generator, before a classifier whose lead for the second class is a rule."""

    rule: object

    def score(self, images, skip_domain_check=False):
        return [Scores(logits=[0, self.rule(image)]) for image in images]


def search(tile, rule, **parameters):
    real = embedded_model(Catalog().named("colon"))
    subject = Subject.open(pb.Subject(image=encode(tile)), Ruled(real.bundle, real.backends, rule))
    return Counterfactual(
        finish(find_counterfactual(subject, pb.CounterfactualParameters(samples=3, **parameters)))
    )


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
