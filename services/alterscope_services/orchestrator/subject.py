"""A request's image and model, opened."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
from google.protobuf.message import Message
from PIL import Image

from alterscope.results import Region
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.v1.common_pb2 import Scores
from alterscope_services.bundles.bundle import Bundle
from alterscope_services.classifier.decision import is_out_of_domain, softmax
from alterscope_services.imaging.decode import decode
from alterscope_services.imaging.fit import View, fit
from alterscope_services.orchestrator.backends import Model

Parameters = TypeVar("Parameters", bound=Message)


@dataclass(frozen=True)
class Subject:
    model: Model
    source: Image.Image
    view: View
    allow_out_of_domain: bool

    @classmethod
    def open(cls, message: pb.Subject, model: Model) -> Self:
        preprocessing, asked = model.bundle.classifier.preprocessing, message.region
        region = Region(asked.x, asked.y, asked.width, asked.height) if message.HasField("region") else None
        source = decode(message.image)
        return cls(model, source, fit(source, preprocessing, region), message.allow_out_of_domain)

    def classify(self) -> tuple[np.ndarray, pb.Provenance]:
        (scores,) = self.model.score(self.view.pixels[None])
        return np.array(scores.logits), self.admit(scores)

    def admit(self, scores: Scores) -> pb.Provenance:
        """Refuse an image outside the model's domain, unless the caller allows it."""
        return pb.Provenance(
            model=self.model.bundle.version,
            region=pb.Region(**self.view.region._asdict()),
            out_of_domain=is_out_of_domain(self.model.bundle, scores, self.allow_out_of_domain),
        )


def predict(bundle: Bundle, logits: Sequence[float] | np.ndarray) -> pb.Prediction:
    probabilities = softmax(np.array(logits))
    pairs = zip(bundle.classes, probabilities.tolist(), strict=True)
    return pb.Prediction(
        label=bundle.classes[probabilities.argmax()],
        probabilities=[pb.ClassProbability(label=label, probability=p) for label, p in pairs],
    )


def with_defaults(given: Parameters, **defaults: object) -> Parameters:
    """The caller's parameters, with defaults for those that are left out."""
    filled = type(given)(**defaults)
    filled.MergeFrom(given)
    return filled
