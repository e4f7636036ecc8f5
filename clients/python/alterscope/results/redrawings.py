"""An image drawn again, as it was or until the model's answer turns."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from alterscope.results import plots
from alterscope.results.base import Result
from alterscope.results.parts import Frame, Prediction, pixels
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.wire import spell, unpack

if TYPE_CHECKING:
    pass


class _Redrawing(Result):
    """A result whose `image` is a synthetic version of `original`, at the model's input size."""

    def _hold(self, original: bytes, original_prediction: pb.Prediction, frame: Frame) -> None:
        self._original, self._frame = original, frame
        self.original_prediction, self.prediction = Prediction.of(original_prediction), frame.prediction

    @cached_property
    def original(self) -> np.ndarray:
        return pixels(self._original)

    @property
    def image(self) -> np.ndarray:
        return self._frame.image

    def _findings(self) -> dict[str, Any]:
        return {
            "synthetic": True,
            "original_prediction": vars(self.original_prediction),
            "prediction": vars(self.prediction),
        }

    def _files(self) -> dict[str, bytes]:
        return {
            "original.png": self._original,
            f"synthetic-{type(self).__name__.lower()}.png": self._frame.png,
        }

    def _panels(self) -> list[plots.Panel]:
        return [
            plots.Picture(
                self.original,
                f"Original: {self.original_prediction}",
                self.source_is_synthetic,
                self._microns_across,
            ),
            plots.Picture(self.image, str(self.prediction), synthetic=True),
        ]


class Reconstruction(_Redrawing):
    def __init__(self, message: pb.ReconstructResponse) -> None:
        super().__init__(message.provenance, message.report)
        self._hold(message.original, message.original_prediction, Frame(message.reconstruction))


class Factor(NamedTuple):
    """What came of changing one thing alone."""

    cause: str
    share: float
    note: str
    frame: Frame | None  # None if it wasn't tried

    @classmethod
    def of(cls, message: pb.Factor) -> Factor:
        frame = Frame(message.frame) if message.HasField("frame") else None
        return cls(spell(pb.Cause, message.cause), round(message.share, 3), message.note, frame)


class Counterfactual(_Redrawing):
    """`cause` is what the decision rests on, and `causes` is each factor's share of it.

    If `found` is false, `outcome` says why, and `image` is the closest try.
    """

    def __init__(self, message: pb.Counterfactual) -> None:
        super().__init__(message.provenance, message.report, message.parameters)
        self.found = message.outcome == pb.OUTCOME_FOUND
        self.outcome = spell(pb.Outcome, message.outcome)
        self.target = message.parameters.target
        self.trajectory = [Frame(frame) for frame in message.trajectory]
        self.turning_point = round(message.turning_point, 6) if message.HasField("turning_point") else None
        self.alternatives = [Frame(frame) for frame in message.alternatives]
        self.change = unpack(message.change).copy()
        self.ssim = round(message.ssim, 4)
        self.cause = spell(pb.Cause, message.cause)
        self.factors = [Factor.of(factor) for factor in message.factors]
        self.causes = {factor.cause: factor.share for factor in self.factors}
        self._hold(message.original, message.original_prediction, self.trajectory[-1])

    def _findings(self) -> dict[str, Any]:
        return {
            "found": self.found,
            "outcome": self.outcome,
            "cause": self.cause,
            "causes": self.causes,
            "notes": {factor.cause: factor.note for factor in self.factors},
            "ssim": self.ssim,
            "share_changed": float((self.change > 0).mean()),
            **super()._findings(),
            "turning_point": self.turning_point,
            "trajectory": [
                {"position": frame.position, **vars(frame.prediction)} for frame in self.trajectory
            ],
            "alternatives": [{"cause": frame.cause, **vars(frame.prediction)} for frame in self.alternatives],
        }

    def _files(self) -> dict[str, bytes]:
        frames = {f"synthetic-frame-{i:02}.png": frame.png for i, frame in enumerate(self.trajectory[1:], 1)}
        others = {f"synthetic-alternative-{i}.png": frame.png for i, frame in enumerate(self.alternatives, 1)}
        tries = {
            f"synthetic-{factor.cause}-alone.png": factor.frame.png for factor in self.factors if factor.frame
        }
        return super()._files() | frames | others | tries

    def _panels(self) -> list[plots.Panel]:
        change = plots.Picture(
            self.original, "Change", heat=plots.Heat(self.change, "mean change of a pixel's colours")
        )
        return [*super()._panels(), change, plots.Bars(self.causes, "share of the cause")]
