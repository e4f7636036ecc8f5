"""The path from an original to its counterfactual, and the place on it where the decision turns."""

import functools
from dataclasses import dataclass

from alterscope.v1.common_pb2 import Progress
from alterscope_services.core.cores import side_by_side
from alterscope_services.core.steps import Steps
from alterscope_services.counterfactuals.case import Attempt, Case

PRECISION = 0.01
NEAR = 0.49 * PRECISION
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

    high = min(position for position, frame in frames.items() if frame.margin > 0)
    low = max(position for position in frames if position < high)
    # Between two frames the margin is nearly straight, so two probes round its zero mostly settle it.
    zero = low + (high - low) * frames[low].margin / (frames[low].margin - frames[high].margin)
    guesses = [guess for guess in (zero - NEAR, zero + NEAR) if low < guess < high and high - low > PRECISION]
    probes = dict(zip(guesses, side_by_side(functools.partial(at, p) for p in guesses), strict=True))
    while high - low > PRECISION:
        middle = next((guess for guess in guesses if low < guess < high), (low + high) / 2)
        probes[middle] = probes.get(middle) or at(middle)
        low, high = (low, middle) if probes[middle].margin > 0 else (middle, high)
    return Trajectory(frames, probes, high)
