"""Classification requests."""

import numpy as np
from PIL import Image

from alterscope.v1 import orchestrator_pb2 as pb
from alterscope_services.classifier.admission import count_image, is_outside
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.engines.service import MAX_BATCH
from alterscope_services.core.imaging.fit import fit
from alterscope_services.core.imaging.jpeg import preview
from alterscope_services.core.reports.pages import report, verdict
from alterscope_services.core.serving.rpc import checked, within
from alterscope_services.orchestrator.backends import Model
from alterscope_services.orchestrator.dicom_output import Findings, add_dicom
from alterscope_services.orchestrator.subject import Subject


def classify(subject: Subject, brief: bool) -> pb.ClassifyResponse:
    logits, provenance = subject.classify()
    prediction = subject.model.bundle.head.predict(logits)
    summary = " ".join([f"The model says {verdict(prediction)}.", *done_without(subject.model.bundle)])
    if brief:
        page = report("brief", summary, provenance)
    else:
        page = report(
            "classification", summary, provenance, image=preview(subject.view.pixels), prediction=prediction
        )
    if subject.asked.dicom:
        row = {"The image": subject.source, "What the model saw": Image.fromarray(subject.view.pixels)}
        add_dicom(page, subject, Findings("Classification", prediction, [row]))
    return pb.ClassifyResponse(prediction=prediction, provenance=provenance, report=page)


def done_without(bundle: Bundle, used_background: bool = False) -> list[str]:
    """Sentences on what a result lacks because its model was given no example images."""
    sentences = []
    if not bundle.has("domain"):
        sentences.append("The model was given no examples, so there was no domain check.")
    if used_background and not bundle.has("background"):
        sentences.append("SHAP's baseline was a blurred copy of the image, for want of a background.")
    return sentences


def classify_tiles(model: Model, request: pb.ClassifyTilesRequest) -> pb.ClassifyTilesResponse:
    """Each tile is cropped and resized as a whole image is, so that a scan scores what it explains."""
    bundle, response = model.bundle, pb.ClassifyTilesResponse()
    tiles = checked(request.tiles, "tiles", np.uint8, None, None, None, 3)
    within("the number of tiles", len(tiles), 1, MAX_BATCH)
    seen = [fit(Image.fromarray(tile), bundle.classifier.preprocessing).pixels for tile in tiles]
    for scores in model.score(np.stack(seen)):
        count_image(bundle, scores)
        outside = is_outside(scores)
        prediction = (
            None if outside and not request.allow_out_of_domain else bundle.head.predict(scores.logits)
        )
        response.results.add(prediction=prediction, out_of_domain=outside)
    return response
