"""How well probabilities [N, classes] foretell labels [N]."""

import io

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from alterscope_services.core import estimates
from alterscope_services.core.estimates import Estimate, proportion, wilson


def measure_classes(labels: np.ndarray, probabilities: np.ndarray) -> list[dict[str, Estimate]]:
    """For each class, its figures against all the others."""
    called = probabilities.argmax(1)
    return [
        {
            "precision": proportion((labels == k)[called == k]),
            "sensitivity": proportion((called == k)[labels == k]),
            "F1": _f1(labels == k, called == k),
            "AUC": _auc(labels == k, probabilities[:, k]),
        }
        for k in range(probabilities.shape[1])
    ]


def mean_auc(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """The mean over the classes present of each one's area against the rest."""
    return float(np.mean([_auc(labels == k, probabilities[:, k]).value for k in np.unique(labels)]))


def calibration_error(labels: np.ndarray, probabilities: np.ndarray) -> float:
    return estimates.calibration_error(probabilities.max(1), probabilities.argmax(1) == labels)


def plot_roc(labels: np.ndarray, probabilities: np.ndarray, classes: list[str]) -> bytes:
    from matplotlib.figure import Figure

    figure, buffer = Figure((4.2, 4), layout="constrained"), io.BytesIO()
    axes = figure.subplots(subplot_kw={"xlabel": "1 - specificity", "ylabel": "sensitivity"})
    axes.plot([0, 1], [0, 1], ":", color="grey")
    drawn = [k for k in range(len(classes)) if 0 < (labels == k).mean() < 1][len(classes) == 2 :]
    lines = [axes.plot(*roc_curve(labels == k, probabilities[:, k])[:2])[0] for k in drawn]
    axes.legend(lines, [classes[k].replace("$", r"\$") for k in drawn], loc="lower right")
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def _f1(truth: np.ndarray, called: np.ndarray) -> Estimate:
    """F1 is 2J / (1 + J) of Jaccard's index J, which is a proportion, and so has Wilson's interval."""
    j = proportion((truth & called)[truth | called])
    value, low, high = (2 * x / (1 + x) for x in (j.value, j.low, j.high))
    return Estimate(value, low, high, j.count)


def _auc(truth: np.ndarray, scores: np.ndarray) -> Estimate:
    """An AUC varies no more than a proportion of the smaller class, so Wilson's interval for that is safe."""
    count = int(min(truth.sum(), (~truth).sum()))
    return wilson(float(roc_auc_score(truth, scores)), count) if count else proportion([])
