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
from alterscope_services.audit.stored import read_caution
from alterscope_services.classifier.admission import admit, is_outside
from alterscope_services.core.imaging.canvas import Canvas
from alterscope_services.core.imaging.decode import decode, is_dicom
from alterscope_services.core.imaging.fit import View, fit
from alterscope_services.core.imaging.png import is_synthetic
from alterscope_services.core.serving.metrics import STAGE
from alterscope_services.orchestrator.backends import Model
from alterscope_services.orchestrator.locating import locate_disc

LONGEST_NAME = 255  # as on most file systems
SIDES = {"R": "right", "L": "left"}


@dataclass(frozen=True)
class Subject:
    model: Model
    canvas: Canvas
    view: View
    asked: pb.Subject
    file: bytes  # the message's image, of which each reading would be another copy

    @classmethod
    def open(cls, asked: pb.Subject, model: Model, reserve: Callable[[int, int], None] | None = None) -> Self:
        """`reserve` is told the file's length and its number of pixels, before any is decoded."""
        file, frame = asked.image, asked.frame if asked.HasField("frame") else None
        if asked.dicom and not is_dicom(file):
            raise AlterscopeError(
                Reason.INVALID_ARGUMENT,
                "DICOM results go into their image's study, and this image isn't DICOM",
            )
        region = _region(asked.region) if asked.HasField("region") else None
        with STAGE.labels("decode").time():
            canvas = Canvas(decode(file, frame, functools.partial(reserve, len(file)) if reserve else None))
        if region is None and model.bundle.classifier.locator:
            with STAGE.labels("locate").time():
                region = locate_disc(canvas, model)
        return cls(
            model, canvas, fit(canvas.source, model.bundle.classifier.preprocessing, region), asked, file
        )

    @property
    def frame(self) -> int | None:
        return self.asked.frame if self.asked.HasField("frame") else None

    @property
    def source(self) -> Image.Image:
        return self.canvas.source

    @functools.cached_property
    def scores(self) -> Scores:
        (scores,) = self.model.score(self.view.pixels[None])
        return scores

    def classify(self) -> tuple[np.ndarray, pb.Provenance]:
        return np.array(self.scores.logits), self.admit(self.scores)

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
            image_name=self._describe(),
            synthetic=is_synthetic(self.file),
            caution=read_caution(self.model.bundle),
            microns_per_pixel=self._scale(seen),
        )

    def _describe(self) -> str:
        """No patient's name or id, since reports get passed on."""
        parts = [self.asked.name[:LONGEST_NAME], "" if self.frame is None else f"frame {self.frame}"]
        if is_dicom(self.file):
            parts += _side_and_date(self.file, "eye" if self.model.bundle.classifier.locator else "side")
        return ", ".join(filter(None, parts))

    def _scale(self, seen: Region) -> float | None:
        expected = self.model.bundle.classifier.microns_per_pixel
        return self.asked.microns_per_pixel or (
            expected and expected * self.view.pixels.shape[1] / seen.width
        )


def _side_and_date(file: bytes, noun: str) -> list[str]:
    from alterscope_services.core.dicom.source import Source
    from alterscope_services.core.imaging.dicom import read_dataset

    try:
        source = Source.of(read_dataset(file, header_only=True), ())
    except Exception:  # pydicom raises many types on a damaged header, whose pixels may still be whole
        return []
    side, date = SIDES.get(source.laterality), str(source.study.StudyDate)
    return [f"{side} {noun}" if side else "", date and f"{date[:4]}-{date[4:6]}-{date[6:]}"]


def _region(message: pb.Region) -> Region:
    return Region(message.x, message.y, message.width, message.height)
