"""How alike two sets of images are."""

import math

import numpy as np

from alterscope_services.core.estimates import Estimate, mean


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


def realism_gap(drawn: np.ndarray, target: np.ndarray, source: np.ndarray) -> Estimate:
    """How far drawn images' mean features lie from real ones of their target, over how far their source's do.

    0 is real, and 1 is no nearer than the originals were. Each squared distance is less its sampling noise.
    """

    def squared(a: np.ndarray, b: np.ndarray) -> float:
        noise = a.var(0, ddof=1).sum() / len(a) + b.var(0, ddof=1).sum() / len(b)
        return max(0.0, float(np.square(a.mean(0) - b.mean(0)).sum() - noise))

    if min(map(len, (drawn, target, source))) < 3 or not (apart := squared(source, target)):
        return mean([])
    return Estimate(math.sqrt(squared(drawn, target) / apart), math.nan, math.nan, len(drawn), ".2f")
