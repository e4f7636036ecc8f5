"""Figures with their 95% intervals."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

RESAMPLES = 400  # of a bootstrap
CONFIDENCE_BINS = 10


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    count: int
    format: str = ".3f"

    def within(self, low: float, high: float) -> Estimate:
        """With its interval cut to the scale's ends."""
        return replace(self, low=max(self.low, low), high=min(self.high, high))

    def __str__(self) -> str:
        if not self.count:
            return "no images"
        value, low, high = (f"{number:z{self.format}}" for number in (self.value, self.low, self.high))
        return value if math.isnan(self.low) else f"{value} ({low} to {high})"


def wilson(share: float, count: int, format: str = ".3f") -> Estimate:
    """A share of `count` trials, with Wilson's interval."""
    spread = scipy.stats.norm.ppf(0.975) ** 2 / count
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    low, high = (float((share + spread / 2 + sign * half) / (1 + spread)) for sign in (-1, 1))
    return Estimate(share, low, high, count, format).within(0, 1)


def proportion(outcomes: Sequence[bool] | np.ndarray) -> Estimate:
    """The share that is true."""
    return wilson(float(np.mean(outcomes)), len(outcomes), ".1%") if len(outcomes) else mean([])


def mean(values: Sequence[float] | np.ndarray, format: str = ".3f") -> Estimate:
    """The mean, with Student's interval."""
    if not len(values):
        return Estimate(math.nan, math.nan, math.nan, 0)
    centre = float(np.mean(values))
    half = (
        float(scipy.stats.sem(values) * scipy.stats.t.ppf(0.975, len(values) - 1))
        if len(values) > 1
        else math.nan
    )
    return Estimate(centre, centre - half, centre + half, len(values), format)


def bootstrap(
    measure: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, format: str = ".0%"
) -> list[Estimate]:
    """Each figure that `measure` takes from the rows, with the percentile interval of resampling them."""
    rng = np.random.default_rng(0)
    again = [measure(rows[rng.integers(len(rows), size=len(rows))]) for _ in range(RESAMPLES)]
    lows, highs = np.nanquantile(again, [0.025, 0.975], 0)
    return [
        Estimate(float(value), float(min(low, value)), float(max(high, value)), len(rows), format)
        for value, low, high in zip(measure(rows), lows, highs, strict=True)
    ]


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """The gap between confidence and accuracy, averaged over bins of confidence."""
    bins = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))
