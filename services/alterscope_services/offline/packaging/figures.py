"""The few figures by which a model card compares sets of images, for every task."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics import r2_score, roc_auc_score

from alterscope_services.core.bundles.heads import Head
from alterscope_services.core.estimates import mean, proportion
from alterscope_services.offline.datasets.dataset import Example
from alterscope_services.offline.evaluation.classification import mean_auc

SURE = 0.9  # a probability that a reader takes for certainty
UNDEFINED = "none"


def headline(head: Head, examples: Sequence[Example], logits: np.ndarray) -> dict[str, str]:
    figures = {"images": str(len(examples))}
    if head.exclusive:
        return figures | _of_classes(head, np.array([example.label for example in examples]), logits)
    targets = np.array([example.targets for example in examples])
    measure = _of_finding if head.gives_probabilities else _of_value
    for name, truth, given in zip(head.classes, targets.T, logits.T, strict=True):
        figures |= {f"{name}, {what}": value for what, value in measure(truth, given).items()}
    return figures


def table(columns: dict[str, dict[str, str]]) -> str:
    """Markdown, with a column of figures for each set."""
    measures = dict.fromkeys(measure for figures in columns.values() for measure in figures)
    rows = [["measure", *columns], ["---"] * (1 + len(columns))]
    rows += [[measure, *(figures.get(measure, "") for figures in columns.values())] for measure in measures]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows)


def _of_classes(head: Head, labels: np.ndarray, logits: np.ndarray) -> dict[str, str]:
    probabilities, right = head.probabilities(logits), head.decide(logits) == labels
    names = [f"recall of {name}" for name in head.classes]
    if len(names) == 2:
        names = [f"specificity ({names[0]})", f"sensitivity ({names[1]})"]
    return {
        "accuracy": str(proportion(right)),
        "AUC": f"{mean_auc(labels, probabilities):.3f}" if len(set(labels)) > 1 else UNDEFINED,
        **{name: str(proportion(right[labels == label])) for label, name in enumerate(names)},
        f"wrong, at {SURE:.0%} or more": str(proportion(~right & (probabilities.max(1) >= SURE))),
    }


def _of_finding(truth: np.ndarray, logits: np.ndarray) -> dict[str, str]:
    return {
        "AUC": f"{roc_auc_score(truth, logits):.3f}" if len(set(truth)) > 1 else UNDEFINED,
        "sensitivity": str(proportion(logits[truth == 1] > 0)),
        "specificity": str(proportion(logits[truth == 0] <= 0)),
    }


def _of_value(truth: np.ndarray, values: np.ndarray) -> dict[str, str]:
    return {
        "mean absolute error": str(mean(np.abs(values - truth), ".3g").within(0, np.inf)),
        "R²": f"{r2_score(truth, values):.3f}" if len(set(truth)) > 1 else UNDEFINED,
    }
