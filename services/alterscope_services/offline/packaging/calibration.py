"""Fitting a model's temperature and thresholds to labelled images that it never trained on."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from alterscope_services.core.bundles.heads import Head
from alterscope_services.core.bundles.manifest import Calibration
from alterscope_services.offline.datasets.dataset import Example, shares

TEMPERATURES = (0.05, 20)  # the least and the most
TINY = 1e-12  # keeps a logarithm finite


def fit_temperature(head: Head, logits: np.ndarray, examples: Sequence[Example]) -> float:
    """It changes no decision. Values have no temperature."""
    if not head.gives_probabilities:
        return 1
    fitted = minimize(
        lambda x: misfit(head, logits / np.exp(x[0]), examples), [0.0], bounds=[np.log(TEMPERATURES)]
    )
    return float(np.exp(fitted.x[0]))


def fit_calibration(
    head: Head, logits: np.ndarray, examples: Sequence[Example], weights: Sequence[float] = ()
) -> Calibration:
    """A temperature and an offset for each class, as if the classes occurred in the ratio of `weights`."""
    if not head.gives_probabilities:
        errors = np.array([example.targets for example in examples]) - logits
        return Calibration(temperature=1, offsets=tuple(shares(examples) @ errors))
    fitted = minimize(
        lambda x: misfit(head, logits / np.exp(x[0]) + x[1:], examples, weights),
        np.zeros(1 + logits.shape[1]),
        bounds=[np.log(TEMPERATURES), *[(None, None)] * logits.shape[1]],
    )
    return Calibration(temperature=np.exp(fitted.x[0]), offsets=tuple(fitted.x[1:]))


def calibrated(logits: np.ndarray, calibration: Calibration) -> np.ndarray:
    return logits / calibration.temperature + calibration.offsets


def misfit(
    head: Head, logits: np.ndarray, examples: Sequence[Example], weights: Sequence[float] = ()
) -> float:
    """The cross-entropy, or for values the squared error. Each class and each source counts alike.

    The targets are Platt's (1999), a little short of certainty: where there is no mistake, hard ones would
    drive the temperature to zero.
    """
    logits, doubt = logits.astype(np.float64), 2 / (len(examples) + 2)
    if head.exclusive:
        truth = np.eye(len(head.classes))[[example.label for example in examples]]
        wanted = truth * (1 - doubt) + doubt / len(head.classes)
        losses = -(wanted * np.log(head.probabilities(logits) + TINY)).sum(1)
    elif head.gives_probabilities:
        wanted = np.array([example.targets for example in examples]) * (1 - doubt) + doubt / 2
        chances = head.probabilities(logits)
        losses = -(wanted * np.log(chances + TINY) + (1 - wanted) * np.log(1 - chances + TINY)).mean(1)
    else:
        losses = np.square(logits - [example.targets for example in examples]).mean(1)
    return float(shares(examples, weights) @ losses)
