"""How much of the gap between a model's answers is colour, how much sharpness, and how much the rest.

Take pairs of images, one from each side of a contrast, and move one factor from one to the other. Its share
is the margin that it moves, over the whole gap.
"""

import math
from dataclasses import dataclass

import numpy as np

from alterscope.results.audits import FACTORS
from alterscope.v1.common_pb2 import Progress
from alterscope_services.audit.cohort import Cohort, Contrast
from alterscope_services.core.estimates import Estimate, bootstrap
from alterscope_services.core.imaging.colours import recolour
from alterscope_services.core.imaging.detail import Degradation, Degrader
from alterscope_services.core.steps import Steps

LEANS = 0.25  # the share from which a model is said to lean on a factor
FEWEST_PAIRS = 4  # of each contrast
FITTED_IMAGES = 4  # on which a degradation is fitted, and its effect first tried
CLEAR_FIT = 0.75  # the most of the mismatch between the sides that a degradation may leave
FITS_TRIED = 3


@dataclass(frozen=True)
class Swap:
    """A picture of a finding: one image before and after a change."""

    before: np.ndarray
    after: np.ndarray
    logits: tuple[np.ndarray, np.ndarray]
    words: str


@dataclass(frozen=True)
class Moves:
    """For each pair of one contrast: its gap, and the margin that each plain factor moves."""

    contrast: Contrast
    rows: np.ndarray  # [pairs, 3]: the gap, colour's move, sharpness's move
    degraded_side: int | None  # the one that looks like the other, degraded
    examples: dict[str, list[Swap]]


@dataclass(frozen=True)
class Reliance:
    moves: list[Moves]

    def shares(self, moves: Moves | None = None) -> dict[str, Estimate]:
        """Of one contrast, or of all. They add up to 1."""
        rows = np.concatenate(
            [each.rows / each.rows[:, 0].mean() for each in ([moves] if moves else self.moves)]
        )
        return dict(zip(FACTORS, bootstrap(_shares, rows), strict=True))

    def examples(self, factor: str) -> list[Swap]:
        """From the contrast that leans on it most."""
        return max(self.moves, key=lambda moves: _shares(moves.rows)[FACTORS.index(factor)]).examples[factor]

    def lost_detail(self, classes: int) -> np.ndarray:
        """As `Appearance` keeps it."""
        lost = np.zeros((classes, 2), np.float32)
        for moves in self.moves:
            if moves.degraded_side is not None:
                lost[moves.contrast.label, moves.degraded_side] = _shares(moves.rows)[1]
        return lost


def measure_reliance(cohort: Cohort, pairs: int) -> Steps[Reliance]:
    moves = []
    for index, contrast in enumerate(cohort.contrasts):
        yield Progress(stage="Swapping colour and sharpness", fraction=index / len(cohort.contrasts))
        count = min(
            max(FEWEST_PAIRS, math.ceil(pairs / len(cohort.contrasts))), max(map(len, contrast.sides))
        )
        moves.append(
            _measure(cohort, contrast, np.array([np.resize(side, count) for side in contrast.sides]))
        )
    return Reliance(moves)


def _measure(cohort: Cohort, contrast: Contrast, pairs: np.ndarray) -> Moves:
    """`pairs` is [2, count]: an index from each side."""
    margins = cohort.own_margins(contrast)[pairs]
    towards = np.array([1, -1])  # the sign of a move from each side towards the other
    colour, examples = np.zeros(pairs.shape), {"colour": list[Swap](), "sharpness": list[Swap]()}
    for side, (own, other) in enumerate((pairs, pairs[::-1])):
        # Any foreign colours cost some confidence, so those of the image's own side are the baseline.
        swapped, kept = (
            [recolour(cohort.images[i], cohort.colours[donor]) for i, donor in zip(own, donors, strict=True)]
            for donors in (other, np.roll(own, 1))
        )
        logits = cohort.score(np.stack(swapped))
        colour[side] = towards[side] * (
            cohort.head.margin(logits, contrast.label) - cohort.margins(kept, contrast.label)
        )
        words = f"in the colours of an image called {contrast.names[1 - side]}"
        examples["colour"] += _examples(cohort, own, swapped, logits, colour[side], words)[:1]

    sharpness, degraded_side = np.zeros(pairs.shape[1]), None
    if fitted := _fit_degradation(cohort, contrast, pairs):
        side, degradation = fitted
        degraded = [degradation(image) for image in cohort.images[pairs[side]]]
        logits = cohort.score(np.stack(degraded))
        sharpness = towards[side] * (cohort.head.margin(logits, contrast.label) - margins[side])
        degraded_side = 1 - side
        words = f"{degradation}, like the images called {contrast.names[degraded_side]}"
        examples["sharpness"] = _examples(cohort, pairs[side], degraded, logits, sharpness, words)
    rows = np.column_stack([margins[1] - margins[0], colour.mean(0), sharpness])
    return Moves(contrast, rows, degraded_side, examples)


def _fit_degradation(cohort: Cohort, contrast: Contrast, pairs: np.ndarray) -> tuple[int, Degradation] | None:
    """The side to degrade and how, so that the two sides' mean spectra meet. None if they do already.

    Several may fit about as well, and the model tells which of those it responds to.
    """
    means = [cohort.details[side].mean(0) for side in contrast.sides]
    few = pairs[:, :FITTED_IMAGES]
    fits = [
        (left, side, degradation)
        for side in (0, 1)
        for left, degradation in Degrader(list(cohort.images[few[side]])).fit(means[1 - side], means[side])
        if left <= CLEAR_FIT
    ]

    def effect(fit: tuple[int, Degradation]) -> float:
        side, degradation = fit
        after = cohort.margins([degradation(image) for image in cohort.images[few[side]]], contrast.label)
        moved = float((after - cohort.own_margins(contrast)[few[side]]).mean())
        return -moved if side else moved

    closest = [fit[1:] for fit in sorted(fits, key=lambda fit: fit[0])[:FITS_TRIED]]
    return max(closest, key=effect, default=None)


def _examples(
    cohort: Cohort,
    indices: np.ndarray,
    changed: list[np.ndarray],
    logits: np.ndarray,
    moves: np.ndarray,
    words: str,
) -> list[Swap]:
    """The two in the middle by their effect, so that the pictures are typical and not the most striking."""
    middle = np.argsort(moves)[(len(moves) - 1) // 2 :][:2]
    return [
        Swap(cohort.images[indices[i]], changed[i], (cohort.logits[indices[i]], logits[i]), words)
        for i in middle
    ]


def _shares(rows: np.ndarray) -> np.ndarray:
    gap, *moved = rows.mean(0)
    plain = (np.array(moved) / gap).clip(min=0)
    plain /= max(1, plain.sum())
    return np.array([*plain, 1 - plain.sum()])
