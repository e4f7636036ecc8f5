"""The path from an original to its counterfactual, and the place on it where the decision turns."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from alterscope.v1.common_pb2 import Progress
from alterscope_services.core.cores import side_by_side
from alterscope_services.core.steps import Steps
from alterscope_services.counterfactuals.case import Attempt, Case

PRECISION = 0.01
NEAR = 0.49 * PRECISION
GUESSES = 2  # at the turning point, before halving takes over; the margin is mostly smooth
AT_ONCE = 8  # frames between two reports of progress


@dataclass(frozen=True)
class Trajectory:
    frames: dict[float, Attempt]  # evenly spaced, by position
    probes: dict[float, Attempt]  # the further positions that were tried to find the turning point
    turning_point: float | None


def trace(case: Case, end: Attempt, count: int) -> Steps[Trajectory]:
    def at(position: float) -> Attempt:
        return case.judge(end.cause, end.path(position))

    frames = {0.0: Attempt(end.cause, case.original, case.logits, case.goal.start, end.path)}
    between = [index / (count - 1) for index in range(1, count - 1)]
    for start in range(0, len(between), AT_ONCE):
        yield Progress(stage="Drawing the trajectory", fraction=start / count)
        positions = between[start : start + AT_ONCE]
        frames |= zip(positions, side_by_side(functools.partial(at, p) for p in positions), strict=True)
    frames[1.0] = end
    if end.margin <= 0:
        return Trajectory(frames, {}, None)

    probes: dict[float, Attempt] = {}
    for turn in itertools.count():
        margins = {position: attempt.margin for position, attempt in (frames | probes).items()}
        high = min(position for position, margin in margins.items() if margin > 0)
        low = max(position for position in margins if position < high)
        if high - low <= PRECISION:
            break
        guesses = _either_side(margins, low, high) if turn < GUESSES else [(low + high) / 2]
        probes |= zip(guesses, side_by_side(functools.partial(at, p) for p in guesses), strict=True)
    return Trajectory(frames, probes, high)


def _either_side(margins: dict[float, float], low: float, high: float) -> list[float]:
    """Positions just before and after the zero of a cubic through the nearest margins."""
    nearest = sorted(margins, key=lambda position: abs(position - (low + high) / 2))[:4]
    curve = np.polynomial.Polynomial.fit(nearest, [margins[p] for p in nearest], len(nearest) - 1)
    positions = np.linspace(low, high, 1000)
    zero = float(positions[np.argmax(curve(positions) > 0)])
    return [guess for guess in (zero - NEAR, zero + NEAR) if low < guess < high]
