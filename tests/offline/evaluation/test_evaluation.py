import json
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import linalg

from alterscope.client import METHODS
from alterscope_services.commands.evaluate import evaluate
from alterscope_services.core.bundles.heads import Softmax
from alterscope_services.core.estimates import mean, proportion
from alterscope_services.offline.evaluation import attributions, counterfactuals
from alterscope_services.offline.evaluation.counterfactuals import cout
from alterscope_services.offline.evaluation.measures import fid, kid, realism_gap
from alterscope_services.offline.evaluation.sections import Section
from support import run, run_here

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(300, 6)), RNG.normal(0.5, 2, (200, 6))


def test_no_figure_reads_as_minus_zero():
    assert str(mean([-0.001, -0.002], ".0%")) == "0% (-1% to 0%)"


def test_intervals_are_wilsons_and_students():
    assert str(proportion([True] * 81 + [False] * 182)) == "30.8% (25.5% to 36.6%)"  # Newcombe (1998)
    assert str(mean([1, 2, 3])) == "2.000 (-0.484 to 4.484)"


def test_fid_is_the_frechet_distance():
    a, b = np.cov(A.T), np.cov(B.T)
    wanted = np.square(A.mean(0) - B.mean(0)).sum() + np.trace(a + b - 2 * linalg.sqrtm(a @ b).real)
    assert fid(A, B).value == pytest.approx(wanted)


def test_kid_is_unbiased_and_tells_distributions_apart():
    same = [kid(RNG.normal(size=(20, 6)), RNG.normal(size=(30, 6))).value for _ in range(300)]
    assert abs(np.mean(same)) < 0.03
    assert kid(A, B).low > 1


def test_cout_moves_the_most_changed_pixels_first():
    original, edited = np.zeros((10, 10, 3), np.uint8), np.arange(300).reshape(10, 10, 3) // 3 + 1
    for (row, column), wanted in {(9, 9): 0.98, (0, 0): -0.98}.items():
        model = SimpleNamespace(
            bundle=SimpleNamespace(head=Softmax(["source", "target"])),
            logits=lambda x, r=row, c=column: np.array([[0, 99 if i[r, c, 0] else -99] for i in x]),
        )
        assert cout(model, original, edited, source=0, target=1) == pytest.approx(wanted)


def test_the_command_reports_both_directions_and_the_judge_rejects_the_controls(data, tmp_path):
    for split, count in {"train": 24, "test": 3}.items():
        for folder in (data / "colon" / split).iterdir():
            (tmp_path / split / folder.name).mkdir(parents=True)
            paths = sorted(folder.iterdir())
            for path in paths[:: len(paths) // count][:count]:
                (tmp_path / split / folder.name / path.name).symlink_to(path.resolve())
    run("evaluate", "colon", tmp_path, "-o", tmp_path / "out", "--only", "counterfactuals", "--detailed", 2)
    sections = json.loads((tmp_path / "out/evaluation.json").read_text())["sections"]
    for direction in ("benign to adenocarcinoma", "adenocarcinoma to benign"):
        found, controls = sections["Counterfactuals"][direction], sections["Controls"][direction]
        assert found["flip rate"]["value"] == 1
        assert 0 < found["LPIPS"]["value"] < 1
        assert (
            controls["pixel attack: judge agrees"]["value"]
            == controls["colour shift: judge agrees"]["value"]
            == 0
        )
    assert (tmp_path / "out/evaluation.html").read_text().count("SYNTHETIC") == 8


def test_the_command_compares_the_maps_with_a_random_one(tiny, textures, tmp_path, monkeypatch):
    monkeypatch.setenv("ALTERSCOPE_ENGINE", "torch")
    run_here("evaluate", tiny, textures, "-o", tmp_path, "--detailed", 1)
    table = json.loads((tmp_path / "evaluation.json").read_text())["sections"]["Attribution"]
    assert len(table) == len(METHODS) + 1 == 13
    assert table["random map"]["deletion"]["count"] == 2
    assert table["gradients"]["correlation across seeds"]["value"] == pytest.approx(1)
    assert table["shap"]["correlation under random weights"]["value"] < 0.5


def test_the_counterfactuals_figures_outlast_a_stop_during_the_maps(data, tmp_path, monkeypatch):
    section = Section("Counterfactuals", "", "", synthetic=True)
    section.columns["to benign"].add("SSIM", 0.5)
    search = SimpleNamespace(run=lambda *_: [section])
    monkeypatch.setattr(counterfactuals, "CounterfactualEvaluation", lambda *_: search)
    monkeypatch.setattr(attributions, "evaluate_attributions", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        evaluate("colon", data / "colon", tmp_path)
    saved = json.loads((tmp_path / "evaluation.json").read_text())["sections"]
    assert saved["Counterfactuals"]["to benign"]["SSIM"]["value"] == 0.5


def test_the_realism_gap_is_the_share_of_the_way_that_is_left():
    source, target, real, halfway = (RNG.normal(shift, 1, (400, 50)) for shift in (0, 1, 1, 0.5))
    assert realism_gap(real, target, source).value < 0.05
    assert realism_gap(halfway, target, source).value == pytest.approx(0.5, abs=0.04)
