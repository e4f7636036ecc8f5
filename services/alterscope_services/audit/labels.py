"""With labels: how well the model does, and how well colour, size or the group would do without it."""

import contextlib
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from alterscope_services.audit.intake import Row
from alterscope_services.core.bundles.heads import Head
from alterscope_services.core.estimates import Estimate, bootstrap, calibration_error, mean, proportion

FOLDS = 5
FEWEST_TO_FIT = 2 * FOLDS
MOST_TO_FIT = 5000  # a baseline's interval is narrow by then
MOST_GROUPS = 20  # the largest, that get figures of their own
MODEL, CONSTANT = "the model", "one answer for all"
BASELINES = ("colour alone", "image size alone", "the group alone")


@dataclass(frozen=True)
class Agreement:
    measure: str  # "accuracy", or a regression's "mean error"
    scores: dict[str, dict[str, Estimate]]  # by group, where "" is the whole cohort, and by who answers
    calibration: dict[str, Estimate]  # by group
    unknown: list[str]  # labels that the model doesn't have

    def is_foretold_by(self, baseline: str) -> bool:
        """It clearly closes a third or more of the way from a constant answer to a perfect one."""
        scores = self.scores.get("", {})
        if baseline not in scores:
            return False
        constant = scores[CONSTANT].value
        if self.measure == "accuracy":
            return scores[baseline].low > constant and scores[baseline].value >= constant + (1 - constant) / 3
        return scores[baseline].high < constant and scores[baseline].value <= constant * 2 / 3


def measure_agreement(head: Head, rows: Sequence[Row]) -> Agreement:
    truths = [_parse(head, row.label) for row in rows]
    unknown = sorted(
        {row.label for row, truth in zip(rows, truths, strict=True) if row.label and truth is None}
    )
    labelled = [row for row, truth in zip(rows, truths, strict=True) if truth is not None]
    truth = np.array([truth for truth in truths if truth is not None])
    groups = np.array([row.group for row in labelled], str)
    parts = {"": np.arange(len(labelled))} if labelled else {}
    parts |= {group: np.flatnonzero(groups == group) for group in largest_groups(labelled)}
    scores, calibration = {}, {}
    for group, members in parts.items():
        chosen = [labelled[i] for i in members]
        scores[group] = _compare(head, chosen, truth[members])
        if head.gives_probabilities:
            calibration[group] = _calibration(head, chosen, truth[members])
    return Agreement("accuracy" if head.gives_probabilities else "mean error", scores, calibration, unknown)


def largest_groups(rows: Sequence[Row]) -> list[str]:
    names, counts = np.unique([row.group for row in rows if row.group], return_counts=True)
    return sorted(map(str, names[np.argsort(-counts, kind="stable")[:MOST_GROUPS]]))


def _parse(head: Head, label: str) -> list[float] | None:
    """One class's index; whether each finding is there; or each value. None if the label is none of those."""
    classes = [name.casefold() for name in head.classes]
    words = [word.strip().casefold() for word in label.split("|")]
    if head.exclusive:
        return [classes.index(words[0])] if len(words) == 1 and words[0] in classes else None
    if head.gives_probabilities:
        return [name in words for name in classes] if set(words) <= {*classes, "none"} else None
    with contextlib.suppress(ValueError):
        values = [float(word) for word in words]
        return values if len(values) == len(classes) and all(map(math.isfinite, values)) else None
    return None


def _answers(head: Head, rows: Sequence[Row]) -> np.ndarray:
    """In the form that `_parse` gives."""
    logits = np.array([row.logits for row in rows])
    if head.exclusive:
        return head.decide(logits)[:, None]
    return logits > 0 if head.gives_probabilities else logits


def _compare(head: Head, rows: Sequence[Row], truth: np.ndarray) -> dict[str, Estimate]:
    def score(answers: np.ndarray, truth: np.ndarray) -> Estimate:
        if not head.gives_probabilities:
            return mean(np.abs(answers - truth).mean(1), ".3g")
        right = answers == truth
        return proportion(right[:, 0]) if right.shape[1] == 1 else mean(right.mean(1), ".1%").within(0, 1)

    constant = [
        np.bincount(c.astype(int)).argmax() if head.gives_probabilities else np.median(c) for c in truth.T
    ]
    scores = {MODEL: score(_answers(head, rows), truth), CONSTANT: score(np.array(constant), truth)}
    some = np.random.default_rng(0).permutation(len(rows))[:MOST_TO_FIT]
    groups = np.array([row.group for row in rows])[some]
    features = (
        np.array([row.tones for row in rows])[some],
        np.log([row.size for row in rows])[some],
        (groups[:, None] == np.unique(groups)).astype(float),
    )
    for name, values in zip(BASELINES, features, strict=True):
        if len(some) >= FEWEST_TO_FIT and np.ptp(values, axis=0).any():
            answers = [_cross_predict(values, column, head.gives_probabilities) for column in truth[some].T]
            scores[name] = score(np.column_stack(answers), truth[some])
    return scores


def _cross_predict(features: np.ndarray, truth: np.ndarray, is_class: bool) -> np.ndarray:
    """A linear model's answer for each image, from the folds that don't hold it."""
    from sklearn.linear_model import Ridge, RidgeClassifier
    from sklearn.model_selection import cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    with warnings.catch_warnings(action="ignore"):  # about a class with few images
        model = make_pipeline(StandardScaler(), RidgeClassifier() if is_class else Ridge())
        folds = np.arange(len(truth)) % FOLDS
        splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(FOLDS)]
        return (
            truth if not np.ptp(truth.astype(float)) else cross_val_predict(model, features, truth, cv=splits)
        )


def _calibration(head: Head, rows: Sequence[Row], truth: np.ndarray) -> Estimate:
    probabilities = head.probabilities(np.array([row.logits for row in rows]))
    confidence = (
        probabilities.max(1, keepdims=True)
        if head.exclusive
        else np.maximum(probabilities, 1 - probabilities)
    )
    pairs = np.stack([confidence, _answers(head, rows) == truth], 1)
    (estimate,) = bootstrap(
        lambda pairs: np.array([calibration_error(pairs[:, 0].ravel(), pairs[:, 1].ravel())]), pairs, ".3f"
    )
    return estimate
