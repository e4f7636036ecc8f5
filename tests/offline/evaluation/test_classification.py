import io

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

from alterscope_services.offline.evaluation.classification import (
    calibration_error,
    mean_auc,
    measure_classes,
    plot_roc,
)

RNG = np.random.default_rng(0)
PROBABILITIES = RNG.dirichlet([1, 1, 1], 3000)
LABELS = np.array([RNG.choice(3, p=row) for row in PROBABILITIES])


def test_each_of_three_classes_has_scikit_learns_figures():
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        LABELS, PROBABILITIES.argmax(1), average=None
    )
    auc = metrics.roc_auc_score(LABELS, PROBABILITIES, multi_class="ovr", average=None)
    for figures, wanted in zip(
        measure_classes(LABELS, PROBABILITIES), zip(precision, recall, f1, auc, strict=True), strict=True
    ):
        assert [estimate.value for estimate in figures.values()] == pytest.approx(wanted)
        assert all(estimate.low < estimate.value < estimate.high for estimate in figures.values())
    assert mean_auc(LABELS, PROBABILITIES) == pytest.approx(auc.mean())


def test_a_class_with_no_images_has_no_figures():
    absent = measure_classes(np.array([0, 1]), np.eye(3)[:2])[2]
    assert {str(estimate) for estimate in absent.values()} == {"no images"}


def test_calibration_error_is_the_gap_between_confidence_and_accuracy():
    assert calibration_error(LABELS, PROBABILITIES) < 0.03
    assert calibration_error(np.array([0, 1, 0, 1]), np.tile([0.9, 0.1], (4, 1))) == pytest.approx(0.4)


def test_the_roc_plot_takes_any_class_name():
    assert Image.open(io.BytesIO(plot_roc(LABELS, PROBABILITIES, ["$a", r"$\b$", "_c"]))).size == (420, 400)
