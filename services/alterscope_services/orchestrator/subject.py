"""A request's image and model, opened."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from alterscope.errors import AlterscopeError, Reason
from alterscope.results import Region
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.v1.common_pb2 import Scores
from alterscope_services.classifier.decision import admit, is_outside
from alterscope_services.imaging.canvas import Canvas
from alterscope_services.imaging.decode import decode, is_dicom
from alterscope_services.imaging.fit import View, fit
from alterscope_services.imaging.optic_disc import find_disc, has_aperture
from alterscope_services.orchestrator.backends import Model
from alterscope_services.serving.metrics import STAGE

# Both are strangenesses, of which 1 is the edge of the domain and about 0.45 is usual.
PLAINLY_A_CROP = 0.6
CLEARLY_BETTER = 0.1


@dataclass(frozen=True)
class Subject:
    model: Model
    canvas: Canvas
    view: View
    asked: pb.Subject
    file: bytes  # the message's image, of which each reading would be another copy

    @classmethod
    def open(
        cls,
        asked: pb.Subject,
        model: Model,
        reserve: Callable[[int, int], object] = max,
        overlays: bool = False,
    ) -> Self:
        """`reserve` is told the file's length and its number of pixels, before any is decoded.

        With `overlays`, a whole photograph is encoded during the disc search, which uses one core.
        """
        file, frame = asked.image, asked.frame if asked.HasField("frame") else None
        if asked.dicom and not is_dicom(file):
            raise AlterscopeError(
                Reason.INVALID_ARGUMENT,
                "DICOM results go into their image's study, and this image isn't DICOM",
            )
        region = _region(asked.region) if asked.HasField("region") else None
        with STAGE.labels("decode").time():
            canvas = Canvas(decode(file, frame, functools.partial(reserve, len(file))))
        if region is None and model.bundle.classifier.locator:
            with STAGE.labels("locate").time():
                region = _locate_disc(canvas, model, overlays)
        return cls(
            model, canvas, fit(canvas.source, model.bundle.classifier.preprocessing, region), asked, file
        )

    @property
    def frame(self) -> int | None:
        return self.asked.frame if self.asked.HasField("frame") else None

    @property
    def source(self) -> Image.Image:
        return self.canvas.source

    def classify(self) -> tuple[np.ndarray, pb.Provenance]:
        (scores,) = self.model.score(self.view.pixels[None])
        return np.array(scores.logits), self.admit(scores)

    def admit(self, scores: Scores) -> pb.Provenance:
        admit(self.model.bundle, scores, self.asked.allow_out_of_domain)
        seen = self.view.region
        if self.asked.HasField("slide_region"):
            tile = _region(self.asked.slide_region)
            scaled = np.multiply(seen, np.tile(np.divide(tile[2:], self.source.size), 2))
            scaled[:2] += tile[:2]
            seen = Region(*scaled.round().clip(0, 2**31 - 1).astype(int).tolist())
        return pb.Provenance(
            model=self.model.bundle.version,
            region=pb.Region(**seen._asdict()),
            frame=self.frame,
            out_of_domain=is_outside(scores),
        )


def _region(message: pb.Region) -> Region:
    return Region(message.x, message.y, message.width, message.height)


def _locate_disc(canvas: Canvas, model: Model, overlays: bool) -> Region | None:
    """The crop round the optic disc, or None for an image that is to be taken whole."""

    def search() -> Region | None:
        disc = find_disc(canvas.small)
        return disc.enlarged(canvas.shrinking).crop(canvas.source) if disc else None

    def strangeness(region: Region | None) -> float:
        view = fit(canvas.source, model.bundle.classifier.preprocessing, region)
        return model.score(view.pixels[None])[0].strangeness

    if has_aperture(canvas.source):
        if overlays:
            canvas.encode_ahead()
        if crop := search():
            return crop
        raise AlterscopeError(
            Reason.NOT_LOCATED, "no optic disc was found; if the image shows one, give its region"
        )
    # This is a crop already, a rectangle cut from a photograph, or no fundus: the domain tells which.
    if (whole := strangeness(None)) <= PLAINLY_A_CROP or not (crop := search()):
        return None
    return crop if strangeness(crop) < min(1, whole - CLEARLY_BETTER) else None
