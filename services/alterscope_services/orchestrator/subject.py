"""A request's image and model, opened."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
from google.protobuf.message import Message
from PIL import Image

from alterscope.errors import AlterscopeError, Reason
from alterscope.results import Region
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.v1.common_pb2 import Scores
from alterscope_services.bundles.bundle import Bundle
from alterscope_services.classifier.decision import is_out_of_domain, softmax
from alterscope_services.imaging.decode import decode
from alterscope_services.imaging.fit import View, fit
from alterscope_services.imaging.optic_disc import find_disc, has_aperture
from alterscope_services.orchestrator.backends import Model

Parameters = TypeVar("Parameters", bound=Message)

# Both are strangenesses, of which 1 is the edge of the domain and about 0.45 is usual.
PLAINLY_A_CROP = 0.6
CLEARLY_BETTER = 0.1


@dataclass(frozen=True)
class Subject:
    model: Model
    source: Image.Image
    view: View
    frame: int | None
    allow_out_of_domain: bool

    @classmethod
    def open(cls, message: pb.Subject, model: Model) -> Self:
        preprocessing, asked = model.bundle.classifier.preprocessing, message.region
        region = Region(asked.x, asked.y, asked.width, asked.height) if message.HasField("region") else None
        frame = message.frame if message.HasField("frame") else None
        source = decode(message.image, frame)
        if region is None and model.bundle.classifier.locator:
            region = _locate_disc(source, model)
        return cls(model, source, fit(source, preprocessing, region), frame, message.allow_out_of_domain)

    def classify(self) -> tuple[np.ndarray, pb.Provenance]:
        (scores,) = self.model.score(self.view.pixels[None])
        return np.array(scores.logits), self.admit(scores)

    def admit(self, scores: Scores) -> pb.Provenance:
        """Refuse an image outside the model's domain, unless the caller allows it."""
        return pb.Provenance(
            model=self.model.bundle.version,
            region=pb.Region(**self.view.region._asdict()),
            frame=self.frame,
            out_of_domain=is_out_of_domain(self.model.bundle, scores, self.allow_out_of_domain),
        )


def _locate_disc(source: Image.Image, model: Model) -> Region | None:
    """The crop round the optic disc, or None for an image that is to be taken whole."""

    def strangeness(region: Region | None) -> float:
        view = fit(source, model.bundle.classifier.preprocessing, region)
        return model.score(view.pixels[None])[0].strangeness

    if has_aperture(source):
        if disc := find_disc(source):
            return disc.crop(source)
        raise AlterscopeError(
            Reason.NOT_LOCATED, "no optic disc was found; if the image shows one, give its region"
        )
    # This is a crop already, a rectangle cut from a photograph, or no fundus: the domain tells which.
    if (whole := strangeness(None)) <= PLAINLY_A_CROP or not (disc := find_disc(source)):
        return None
    return disc.crop(source) if strangeness(disc.crop(source)) < min(1, whole - CLEARLY_BETTER) else None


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
