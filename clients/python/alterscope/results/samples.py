"""Images drawn from noise."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from alterscope.results import plots
from alterscope.results.base import Result
from alterscope.results.parts import Frame, Prediction
from alterscope.v1 import orchestrator_pb2 as pb

if TYPE_CHECKING:
    pass


class Sample(Result):
    """A fresh synthetic image. `prediction` is None if the bundle has no classifier."""

    def __init__(self, message: pb.GenerateResponse) -> None:
        super().__init__(message.provenance, message.report, message.parameters)
        self._frame = Frame(message.sample)
        self.png = self._frame.png
        self.prediction = self._frame.prediction if message.sample.HasField("prediction") else None

    @property
    def image(self) -> np.ndarray:
        return self._frame.image

    def _findings(self) -> dict[str, Any]:
        return {"synthetic": True, "prediction": self.prediction and vars(self.prediction)}

    def _files(self) -> dict[str, bytes]:
        return {"synthetic-sample.png": self._frame.png}

    def _panels(self) -> list[plots.Panel]:
        return [plots.Picture(self.image, str(self.prediction or ""), synthetic=True)]


class StyleMixing(Result):
    """Coarse, middle and fine grids, for `.save` or a notebook."""

    def __init__(self, message: pb.StyleMixing) -> None:
        super().__init__(message.provenance, message.report, message.parameters)

    def _findings(self) -> dict[str, Any]:
        return {"synthetic": True}


@dataclass(frozen=True)
class AtlasPoint:
    label: str  # the class that the generator was asked for
    prediction: Prediction
    w_position: list[float]
    z_position: list[float]
    preview: bytes = field(repr=False)  # a JPEG file


class Atlas(Result):
    def __init__(self, message: pb.Atlas) -> None:
        super().__init__(message.provenance, message.report, message.parameters)
        self.points = [
            AtlasPoint(
                p.label, Prediction.of(p.prediction), list(p.w_position), list(p.z_position), p.preview
            )
            for p in message.points
        ]

    def _findings(self) -> dict[str, Any]:
        points = [
            {"label": p.label, "prediction": vars(p.prediction), "w": p.w_position, "z": p.z_position}
            for p in self.points
        ]
        return {"synthetic": True, "points": points}
