"""Figures with their 95% intervals, and the similarity of two images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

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

    def within(self, low: float, high: float) -> "Estimate":
        """With its interval cut to the scale's ends."""
        return replace(self, low=max(self.low, low), high=min(self.high, high))

    def __str__(self) -> str:
        if not self.count:
            return "no images"
        if math.isnan(self.low):
            return f"{self.value:{self.format}}"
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


def frechet_distance(a: np.ndarray, b: np.ndarray) -> float:
    """Between Gaussians fitted to features [N, D]."""
    x, y = ((part - part.mean(0)) / math.sqrt(max(1, len(part) - 1)) for part in (a, b))
    # The trace of the root of the covariances' product is the nuclear norm of this small matrix.
    shared = np.linalg.norm(x @ y.T, "nuc")
    return float(
        np.square(a.mean(0) - b.mean(0)).sum() + np.square(x).sum() + np.square(y).sum() - 2 * shared
    )


def fid(a: np.ndarray, b: np.ndarray) -> Estimate:
    """The Fréchet distance, with a bootstrap's spread."""
    if min(len(a), len(b)) < 3:
        return mean([])
    rng, value = np.random.default_rng(0), frechet_distance(a, b)
    again = [frechet_distance(rng.choice(a, len(a)), rng.choice(b, len(b))) for _ in range(30)]
    half = 1.96 * float(np.std(again))
    return Estimate(value, value - half, value + half, len(a), ".1f")


def kid(a: np.ndarray, b: np.ndarray) -> Estimate:
    """The unbiased squared MMD with a cubic kernel (Bińkowski et al., 2018), with its asymptotic interval."""
    if min(len(a), len(b)) < 3:
        return mean([])

    def kernel(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (x.astype(np.float64) @ y.T / x.shape[1] + 1) ** 3

    def to_others(x: np.ndarray) -> np.ndarray:
        within = kernel(x, x)
        return (within.sum(1) - within.diagonal()) / (len(x) - 1)

    across = kernel(a, b)
    of_a, of_b = to_others(a) - across.mean(1), to_others(b) - across.mean(0)
    value, half = of_a.mean() + of_b.mean(), 1.96 * 2 * math.sqrt(of_a.var() / len(a) + of_b.var() / len(b))
    return Estimate(float(value), float(value - half), float(value + half), len(a))
