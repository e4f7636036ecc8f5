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

    def is_familiar(region: Region | None) -> bool:
        return (
            model.score(fit(source, model.bundle.classifier.preprocessing, region).pixels[None])[
                0
            ].strangeness
            <= 1
        )

    framed = has_aperture(source)
    if not framed and is_familiar(None):  # already a crop
        return None
    disc = find_disc(source)
    if framed and disc is None:
        raise AlterscopeError(
            Reason.NOT_LOCATED, "no optic disc was found in the image; if it shows one, give its region"
        )
    # With no aperture it may be no fundus at all, and then the domain check has the last word.
    return disc.crop(source) if disc and (framed or is_familiar(disc.crop(source))) else None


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
