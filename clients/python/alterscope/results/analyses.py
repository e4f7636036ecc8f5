"""A model's answer for an image, and its evidence."""

import io
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from alterscope.results import plots
from alterscope.results.base import Result
from alterscope.results.parts import Prediction, pixels
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.wire import unpack

if TYPE_CHECKING:
    pass


class Classification(Result):
    def __init__(self, message: pb.ClassifyResponse) -> None:
        super().__init__(message.provenance, message.report)
        self.prediction = Prediction.of(message.prediction)
        self.label = self.prediction.label
        self.probabilities = self.prediction.probabilities
        self.labels = self.prediction.labels
        self.values = self.prediction.values

    def _findings(self) -> dict[str, Any]:
        return vars(self.prediction)

    def _panels(self) -> list[plots.Panel]:
        return [
            plots.Bars(self.values, "value") if self.values else plots.Bars(self.probabilities, "probability")
        ]


class Explanation(Result):
    """`values` and `mask` have the model's input size, and cover `region`; `overlay` covers the source."""

    def __init__(self, message: pb.Explanation) -> None:
        super().__init__(message.provenance, message.report, message.parameters)
        self.prediction = Prediction.of(message.prediction)
        self.method, self.target = self.parameters["method"], message.parameters.target
        self.values, self.mask = unpack(message.values).copy(), unpack(message.mask).copy()
        self.overlay_png = message.overlay
        self._seen = message.seen

    @cached_property
    def overlay(self) -> np.ndarray:
        return pixels(self.overlay_png)

    def _findings(self) -> dict[str, Any]:
        return {"prediction": vars(self.prediction), "mask_share": float(self.mask.mean())}

    def _panels(self) -> list[plots.Panel]:
        seen = plots.Picture(
            unpack(self._seen), "What the model saw", self.source_is_synthetic, self._microns_across
        )
        heat = plots.Heat(self.values, f"evidence for {self.target}", self.mask)
        return [seen, replace(seen, title=f"{self.method}, with its mask outlined", heat=heat)]

    def _files(self) -> dict[str, bytes]:
        maps = io.BytesIO()
        np.savez(maps, values=self.values, mask=self.mask)
        return {"overlay.png": self.overlay_png, "maps.npz": maps.getvalue()}
