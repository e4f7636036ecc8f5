"""What a counterfactual must bring about, as one number that is positive once it has."""

from dataclasses import dataclass, replace

import numpy as np

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.heads import Head

SURE_ENOUGH = 9.2  # log-odds of 99.99%; no more is asked, however sure a typical image makes the classifier
SURELY_ABSENT = 3.0  # log-odds of 95%
LEAST_MARGIN = 1.0  # log-odds of 73%; a change that only just crosses the boundary shows nothing
BEYOND_SOURCE = (
    3  # a model that was unsure of the original need only be this many times as sure of the target
)


@dataclass(frozen=True)
class Goal:
    head: Head
    target: int
    rising: bool  # the target's margin or value is to rise; otherwise a finding is to go, or a value to fall
    level: float = 0  # which it must pass
    start: float = 0  # the original's margin, which is negative
    typical: float = 0  # the margin of typical real images that have passed it

    def margin(self, logits: np.ndarray) -> np.ndarray:
        beyond = self.head.margin(logits, self.target) - self.level
        return beyond if self.rising else -beyond

    @property
    def enough(self) -> float:
        """The margin that convinces."""
        return min(self.typical, max(LEAST_MARGIN, -BEYOND_SOURCE * self.start))

    def __str__(self) -> str:
        name = self.head.classes[self.target]
        if not self.head.gives_probabilities:
            return f"{name} {self.level:g}"
        return name if self.rising else f"no {name}"


def choose_goal(bundle: Bundle, logits: np.ndarray, name: str, value: float | None) -> Goal:
    """`name` is the class, finding or output to turn; empty for the default. `value` is a regression's."""
    head = bundle.head
    if (value is None) != head.gives_probabilities or not np.isfinite(value or 0):
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            "only a regression takes a value"
            if head.gives_probabilities
            else "give the value to move the output to",
        )
    leading = int(head.decide(logits))
    runner_up = int(np.argsort(-logits, kind="stable")[1]) if head.exclusive else leading
    target = bundle.class_index(name) if name else runner_up
    if head.exclusive and target == leading:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, f"the model already calls this image {name}; choose another target"
        )
    goal = Goal(head, target, rising=bool(head.margin(logits, target) <= (value or 0)), level=value or 0)
    if value is None:
        typical = bundle.classifier.typical_log_odds[target] if goal.rising else SURELY_ABSENT
        goal = replace(goal, typical=min(typical, SURE_ENOUGH))
    return replace(goal, start=float(goal.margin(logits)))
