import math

import pytest

from alterscope_services.core.configuration import read_configuration
from alterscope_services.frontends.study.design import DEFAULT, SCALE, Design
from alterscope_services.frontends.study.figures import alpha, diagnosis, figures, turing
from alterscope_services.frontends.study.store import Answer, Item


def estimates(items, answers):
    return {figure.name: figure.estimate for figure in figures(Design(title=""), items, answers)}


def test_the_thesiss_counts_give_its_figures():
    counts = {"real": (104, 13, 13), "synthetic": (78, 39, 13)}
    said = ("real", "synthetic", "can't tell")
    found = turing(
        [(truth, a) for truth in counts for a, n in zip(said, counts[truth], strict=True) for _ in range(n)]
    )
    assert (found["accuracy"].value, found["fool rate"].value) == (0.55, 0.7)
    benign, cancerous = (68.40, 67.36, 77.43, 51.04, 29.51), (64.93, 69.44, 81.75, 73.02, 86.11)
    found = diagnosis([(s in cancerous, s / 100) for s in benign + cancerous], 0.5)
    assert (found["sensitivity"].value, found["specificity"].value) == (1, 0.2)


def test_the_index_is_the_weighted_share_averaged_over_readers():
    design = read_configuration(DEFAULT, Design)
    item = Item(
        "features", "", [(name, ["present", "absent"]) for name in design.features.weights], truth="benign"
    )
    seen = {1: "ppaaa", 2: "aaapa"}  # 2 of 4, and half of one
    answers = [
        Answer(r, 7, q, "present" if c == "p" else "absent") for r in seen for q, c in enumerate(seen[r])
    ]
    found = {figure.name: figure.estimate.value for figure in figures(design, {7: item}, answers)}
    assert found["S of item 7, drawn as benign"] == pytest.approx((0.5 + 0.125) / 2)


def test_alpha_on_a_case_worked_by_hand():
    # Ten units of two answers: 14 zeros and 6 ones, and four units that disagree. 1 - 19 * 4 / (14 * 6).
    assert alpha(zip("0100000010", "1110010000", strict=True), numeric=False) == pytest.approx(1 - 76 / 84)
    assert alpha(["11", "55", "3"], numeric=True) == 1
    assert alpha(["12", "45"], numeric=True) == pytest.approx(1 - 4 / (80 / 3))


def test_two_units_give_no_interval_and_one_map_rates_each_of_its_methods():
    items = {n: Item("attribution", "", [("Helps?", SCALE)], truth="cam = gradcam") for n in range(3)}
    answers = [Answer(reader, item, 0, str(1 + item + reader)) for reader in (0, 1) for item in items]
    found = estimates(items, answers)
    assert found["mean: cam"] == found["mean: gradcam"]
    assert found["mean: cam"].low < found["mean: cam"].value == 2.5
    assert math.isnan(found["agreement between readers on ratings, alpha"].low)
    assert all(math.isnan(estimate.low) for estimate in estimates(items, answers[::3]).values())


def test_the_planted_stage_and_a_question_with_its_own_choices():
    questions = [("Which?", ["model A", "model B", "can't tell"]), ("Sure?", ["yes", "no"])]
    items = {1: Item("planted", "", questions, truth="model B")}
    said = ["model B", "model B", "model A", "can't tell"]
    answers = [Answer(reader, 1, 0, answer) for reader, answer in enumerate(said)] + [Answer(0, 1, 1, "no")]
    found = {name: estimate.value for name, estimate in estimates(items, answers).items()}
    assert found["planted model picked"] == 0.5
    assert found["planted model picked, when either was"] == pytest.approx(2 / 3)
    assert (found["yes: Sure?"], found["no: Sure?"]) == (0, 1)
