import numpy as np
import pytest
from scipy.special import expit, softmax

from alterscope import Prediction
from alterscope_services.core.bundles.heads import MultiLabel, OneLogit, Regression, Softmax
from alterscope_services.core.bundles.manifest import Calibration

OUTPUTS = np.float32([-4, 1, 0.5])


def answer(head, outputs=OUTPUTS):
    return Prediction.of(head.predict(head.logits(outputs)))


def test_three_classes_compete_and_a_margin_is_against_the_nearest_rival():
    head = Softmax("abc")
    assert list(answer(head).probabilities.values()) == pytest.approx(softmax(OUTPUTS))
    assert (answer(head).label, answer(head).labels, str(answer(head))) == ("b", ["b"], "b (62.0%)")
    assert [head.margin(OUTPUTS, label) for label in range(3)] == [-5, 0.5, -0.5]


def test_one_logit_is_the_second_classs_sigmoid():
    head = OneLogit("ab")
    assert answer(head, np.float32([2])).probabilities == pytest.approx({"a": expit(-2), "b": expit(2)})
    assert head.gradient_weights.tolist() == [[-1], [1]]


def test_findings_have_their_own_sigmoids():
    head = MultiLabel("abc")
    assert list(answer(head).probabilities.values()) == pytest.approx(expit(OUTPUTS))
    assert (answer(head).label, answer(head).labels) == ("", ["b", "c"])
    assert str(answer(head, OUTPUTS - 4)) == "none of its findings (the nearest is b, 4.7%)"


def test_values_are_no_probabilities():
    assert answer(Regression("abc")) == Prediction("", {}, [], {"a": -4, "b": 1, "c": 0.5})


def test_a_calibration_moves_the_threshold_and_not_what_a_map_explains():
    head = OneLogit("ab", Calibration(temperature=2, offsets=(0, -1.5)))
    assert answer(head, np.float32([2])).probabilities["b"] == pytest.approx(expit(-0.5))
    assert head.gradient_weights.tolist() == [[-1], [1]]
