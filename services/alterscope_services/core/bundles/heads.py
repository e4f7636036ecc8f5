"""What a model's outputs mean. Nothing else turns them into probabilities, margins or decisions.

The network gives *outputs*. A head turns them into *logits*, one for each of the bundle's classes; a
regression's logits are its values. Every function takes any leading axes.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from alterscope.v1 import orchestrator_pb2 as pb
from alterscope_services.core.bundles.manifest import Calibration, ClassifierSpec


@dataclass(frozen=True)
class Head:
    classes: Sequence[str]
    calibration: Calibration | None = None

    exclusive: ClassVar[bool] = False  # an image has exactly one of the classes
    gives_probabilities: ClassVar[bool] = True

    @functools.cached_property
    def gradient_weights(self) -> np.ndarray:
        """[classes, outputs]: a row weighs the outputs into the number that its class's map explains."""
        return np.eye(len(self.classes), dtype=np.float32)

    @property
    def outputs(self) -> int:
        return self.gradient_weights.shape[1]

    @functools.cached_property
    def affine(self) -> tuple[np.ndarray, np.ndarray]:
        """The matrix [outputs, classes] and the offsets [classes] that `logits` applies."""
        matrix = np.linalg.pinv(self.gradient_weights).round(6)
        if not self.calibration:
            return matrix, np.zeros(len(self.classes), np.float32)
        return matrix / self.calibration.temperature, np.array(self.calibration.offsets, np.float32)

    def logits(self, outputs: np.ndarray) -> np.ndarray:
        matrix, offsets = self.affine
        return outputs @ matrix + offsets

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def margin(self, logits: np.ndarray, label: int) -> np.ndarray:
        """Positive where the model says this class. Unlike a probability, it doesn't saturate."""
        return logits[..., label]

    def decide(self, logits: np.ndarray) -> np.ndarray:
        """The index of the leading class, which is the one explained by default."""
        return logits.argmax(-1)

    def predict(self, logits: Sequence[float] | np.ndarray) -> pb.Prediction:
        """One image's result."""
        logits = np.array(logits)
        pairs = zip(self.classes, self.probabilities(logits).tolist(), strict=True)
        labels = self._present(logits)
        return pb.Prediction(
            label=labels[0] if self.exclusive else "",
            labels=labels,
            probabilities=[pb.ClassProbability(label=label, probability=p) for label, p in pairs],
        )

    def _present(self, logits: np.ndarray) -> list[str]:
        return [name for label, name in enumerate(self.classes) if self.margin(logits, label) > 0]


class Softmax(Head):
    exclusive = True

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        weights = np.exp(logits.astype(np.float64) - logits.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    def margin(self, logits: np.ndarray, label: int) -> np.ndarray:
        """The log-odds of the class against its nearest rival."""
        return logits[..., label] - np.delete(logits, label, -1).max(-1)

    def _present(self, logits: np.ndarray) -> list[str]:
        return [self.classes[int(self.decide(logits))]]


class OneLogit(Softmax):
    """Two classes and one output z. Its logits are (-z/2, z/2), whose softmax is the sigmoid of z."""

    @functools.cached_property
    def gradient_weights(self) -> np.ndarray:
        return np.array([[-1], [1]], np.float32)


class MultiLabel(Head):
    """Each class is a finding of its own, present where its sigmoid exceeds one half."""

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))


class Regression(Head):
    gives_probabilities = False

    def decide(self, logits: np.ndarray) -> np.ndarray:
        """Values have their own units and don't compete, so the first leads."""
        return np.zeros(logits.shape[:-1], int)

    def predict(self, logits: Sequence[float] | np.ndarray) -> pb.Prediction:
        pairs = zip(self.classes, logits, strict=True)
        return pb.Prediction(values=[pb.NamedValue(name=name, value=value) for name, value in pairs])


def choose_head(spec: ClassifierSpec, classes: Sequence[str]) -> Head:
    kinds = {
        "multiclass": OneLogit if spec.one_logit else Softmax,
        "multilabel": MultiLabel,
        "regression": Regression,
    }
    return kinds[spec.task](classes, spec.calibration)
