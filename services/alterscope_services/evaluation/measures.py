"""Figures with their 95% intervals, and the similarity of two images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats
from skimage.metrics import structural_similarity


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    count: int
    format: str = ".3f"

    def __str__(self) -> str:
        if not self.count:
            return "no images"
        return f"{self.value:{self.format}} ({self.low:{self.format}} to {self.high:{self.format}})"


def proportion(outcomes: Sequence[bool] | np.ndarray) -> Estimate:
    """The share that is true, with Wilson's interval."""
    if not len(outcomes):
        return Estimate(math.nan, math.nan, math.nan, 0)
    test = stats.binomtest(int(np.sum(outcomes)), len(outcomes))
    low, high = test.proportion_ci(method="wilson")
    return Estimate(float(test.statistic), float(low), float(high), len(outcomes), ".1%")


def mean(values: Sequence[float] | np.ndarray, format: str = ".3f") -> Estimate:
    """The mean, with Student's interval."""
    if not len(values):
        return Estimate(math.nan, math.nan, math.nan, 0)
    centre = float(np.mean(values))
    half = float(stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)) if len(values) > 1 else math.nan
    return Estimate(centre, centre - half, centre + half, len(values), format)


def ssim(a: np.ndarray, b: np.ndarray) -> float:
    """SSIM of two uint8 RGB images: scikit-image's defaults, a 7 x 7 window on each colour."""
    return float(structural_similarity(a, b, channel_axis=2))
