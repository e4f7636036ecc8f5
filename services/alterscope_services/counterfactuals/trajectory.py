"""The path from an original to its counterfactual, and the place on it where the decision turns."""

from dataclasses import dataclass

from alterscope.v1.common_pb2 import Progress
from alterscope_services.core.steps import Steps
from alterscope_services.counterfactuals.case import Attempt, Case

PRECISION = 0.01


@dataclass(frozen=True)
class Trajectory:
    frames: dict[float, Attempt]  # evenly spaced, by position
    probes: dict[float, Attempt]  # the further positions that were tried to find the turning point
    turning_point: float | None


def trace(case: Case, end: Attempt, count: int) -> Steps[Trajectory]:
    def at(position: float) -> Attempt:
        return case.judge(end.cause, end.path(position))

    frames = {0.0: Attempt(end.cause, case.original, case.logits, case.goal.start, end.path)}
    for index in range(1, count - 1):
        yield Progress(stage="Drawing the trajectory", fraction=index / count)
        frames[index / (count - 1)] = at(index / (count - 1))
    frames[1.0] = end
    if end.margin <= 0:
        return Trajectory(frames, {}, None)

    high = min(position for position, frame in frames.items() if frame.margin > 0)
    low = high - 1 / (count - 1)
    probes = {}
    while high - low > PRECISION:
        middle = (low + high) / 2
        probes[middle] = at(middle)
        low, high = (low, middle) if probes[middle].margin > 0 else (middle, high)
    return Trajectory(frames, probes, high)
