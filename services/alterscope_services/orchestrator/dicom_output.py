"""Each pipeline's result as DICOM objects for the source's study."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from PIL import Image

from alterscope.errors import AlterscopeError, Reason
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope_services.core.cores import side_by_side
from alterscope_services.core.imaging.pictures import stencil
from alterscope_services.core.serving.metrics import STAGE
from alterscope_services.orchestrator.subject import Subject


@dataclass(frozen=True)
class Findings:
    title: str
    prediction: pb.Prediction
    pictures: Sequence[Mapping[str, Image.Image]]  # each a row of panels, by caption
    parameters: Mapping[str, object] = field(default_factory=dict)
    evidence: np.ndarray | None = None  # a mask over the subject's view


def add_dicom(report: pb.Report, subject: Subject, findings: Findings) -> None:
    from alterscope_services.core.dicom.captures import capture
    from alterscope_services.core.dicom.objects import Analysis
    from alterscope_services.core.dicom.report import report as structured_report
    from alterscope_services.core.dicom.segmentation import segmentation
    from alterscope_services.core.dicom.source import Source
    from alterscope_services.core.imaging.dicom import read_dataset

    with STAGE.labels("dicom").time():
        bundle, region = subject.model.bundle, subject.view.region
        try:
            source = Source.of(
                read_dataset(subject.file, header_only=True), _strips(subject.canvas.small), subject.frame
            )
        except Exception as error:  # pydicom raises many types, and may quote a tag
            raise AlterscopeError(
                Reason.UNREADABLE_IMAGE, f"the DICOM header is damaged ({type(error).__name__})"
            ) from None
        parameters = json.dumps({**findings.parameters, "region": region}, sort_keys=True)
        if bundle.classifier.locator:  # it has found an optic disc
            source = replace(source, is_eye=True)
        analysis = Analysis(source, bundle.version, findings.title, parameters)
        lines = [report.summary]
        makers = [partial(capture, analysis, n, lines, row) for n, row in enumerate(findings.pictures, 1)]
        makers.append(partial(structured_report, analysis, findings.prediction, report.summary))
        if findings.evidence is not None and findings.evidence.any():
            mask = np.zeros(subject.source.size[::-1], bool)
            x, y, width, height = region
            mask[y : y + height, x : x + width] = stencil(findings.evidence, (width, height))
            makers.append(partial(segmentation, analysis, mask, str(findings.parameters["target"])))
        report.dicom.extend(side_by_side(makers))


def _strips(image: Image.Image, rows: int = 32) -> Iterator[bytes]:
    """The pixels, without a second copy of them all."""
    for top in range(0, image.height, rows):
        yield image.crop((0, top, image.width, min(top + rows, image.height))).tobytes()
