"""One image, the model that is to change its answer, and the tries at it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.v1.common_pb2 import Progress
from alterscope_services.core.imaging.png import png
from alterscope_services.counterfactuals.appearance import Appearance, read_appearance
from alterscope_services.counterfactuals.goal import Goal
from alterscope_services.counterfactuals.model import Model

FEWEST_REFERENCES = 2  # real images of the target, to tell what it looks like


@dataclass(frozen=True)
class Attempt:
    cause: pb.Cause.ValueType  # what it changes
    image: np.ndarray
    logits: np.ndarray
    margin: float  # the goal's; above 0 the decision has turned
    path: Callable[[float], np.ndarray]  # the image at a position from the original (0) to this one (1)

    def preview(self) -> Progress:
        return Progress(stage="Checking a first try", preview=png(self.image, synthetic=True))


@dataclass(frozen=True)
class Case:
    model: Model
    original: np.ndarray
    logits: np.ndarray  # of the original
    goal: Goal
    is_close_up: bool = False  # the original is at the generator's second magnification

    def judge(
        self, cause: pb.Cause.ValueType, image: np.ndarray, path: Callable[[float], np.ndarray] | None = None
    ) -> Attempt:
        """By default the path fades from the original to the image."""
        (logits,) = self.model.logits(image[None])
        return Attempt(
            cause,
            image,
            logits,
            float(self.goal.margin(logits)),
            path or functools.partial(self._fade, image),
        )

    def margin(self, image: np.ndarray) -> float:
        return float(self.goal.margin(self.model.logits(image[None])[0]))

    def share(self, moved: float) -> float:
        """A move of the margin, as a share of the way to the target's median real image."""
        end = self.goal.typical
        if self.appearance and self.goal.head.gives_probabilities:
            end = float(np.median(self.goal.margin(self.appearance.logits[self.references])))
        return float(np.clip(moved / (end - self.goal.start + 1e-9), 0, 1))

    @functools.cached_property
    def references(self) -> np.ndarray:
        """The rows of the bundle's appearance that meet the goal, the surest first."""
        stored = read_appearance(self.model.bundle)
        margins = self.goal.margin(stored.logits) if stored else np.zeros(0)
        return np.argsort(-margins)[: (margins > 0).sum()]

    @property
    def appearance(self) -> Appearance | None:
        """None unless it shows the target."""
        return read_appearance(self.model.bundle) if len(self.references) >= FEWEST_REFERENCES else None

    def _fade(self, image: np.ndarray, position: float) -> np.ndarray:
        step = np.subtract(image, self.original, dtype=np.float32)
        return (self.original + position * step).round().astype(np.uint8)


@dataclass(frozen=True)
class Factor:
    """What came of changing one thing alone."""

    cause: pb.Cause.ValueType
    note: str
    best: Attempt | None = None  # None if it wasn't tried
    share: float = 0
    convinces: bool = False
