"""Results as the page takes them: JSON, with each picture as a data URL."""

import base64
import dataclasses
import hashlib
import io
import zipfile
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt

from alterscope import (
    AlterscopeError,
    Atlas,
    Classification,
    Counterfactual,
    Explanation,
    Frame,
    Model,
    Prediction,
    Reason,
)
from alterscope.results import Result
from alterscope.slides import is_slide
from alterscope_services.core.imaging.change import difference
from alterscope_services.core.imaging.decode import count_frames, decode, is_dicom
from alterscope_services.core.imaging.jpeg import preview
from alterscope_services.core.imaging.png import is_synthetic, png
from alterscope_services.core.reports.pages import data_url
from alterscope_services.frontends.colour_key import colour_key

type Payload = dict[str, Any]
PREVIEW_SIDE = 2048
DIGEST_DIGITS = 6  # enough to keep apart the reports of two files that share a name

# Markup in a card stays text. Its pictures are files of the bundle, which no server sends.
CARDS = MarkdownIt("commonmark", {"html": False}).enable("table")
CARDS.add_render_rule("image", lambda *_: "")


def models(served: Sequence[Model]) -> list[Payload]:
    return [
        dataclasses.asdict(model) | {"card": CARDS.render(model.card)} for model in served if model.classifies
    ]


def source(image: bytes, frame: int) -> Payload:
    """The image itself, which is shown even if the model refuses it."""
    if is_slide(image):
        raise AlterscopeError(
            Reason.UNREADABLE_IMAGE, "it is a whole slide; start the viewer with --slides and its folder"
        )
    decoded = decode(image, frame)
    return {
        "picture": data_url(preview(decoded, PREVIEW_SIDE)),
        "width": decoded.width,
        "height": decoded.height,
        "frames": count_frames(image),
        "isDicom": is_dicom(image),
        "isSynthetic": is_synthetic(image),
        "digest": hashlib.sha256(image).hexdigest()[:DIGEST_DIGITS],
    }


def classification(result: Classification) -> Payload:
    return {
        "prediction": _prediction(result.prediction),
        "title": result.image_name,
        "region": result.region and result.region._asdict(),
        "isOutside": result.out_of_domain,
    }


def counterfactual(result: Counterfactual) -> Payload:
    def drawn(frame: Frame) -> Payload:
        return {
            "picture": data_url(frame.png),
            "change": data_url(png(difference(result.original, frame.image))),
            "prediction": _prediction(frame.prediction),
            "position": frame.position,
            "cause": frame.cause,
        }

    return _common(result) | {
        "outcome": result.outcome,
        "cause": result.cause,
        "factors": [f._asdict() | {"frame": f.frame and drawn(f.frame)} for f in result.factors],
        "trajectory": [drawn(frame) for frame in result.trajectory],
        "alternatives": [drawn(frame) for frame in result.alternatives],
        "turningPoint": result.turning_point,
    }


def explanation(result: Explanation) -> Payload:
    key = colour_key(result.method)
    return _common(result) | {
        "overlay": data_url(result.overlay_png),
        "panels": {name.removesuffix(".png"): data_url(image) for name, image in result.pictures.items()},
        "key": {"picture": data_url(png(key.picture)), "words": key.words},
    }


def atlas(result: Atlas) -> Payload:
    points = [
        {
            "W": p.w_position,
            "Z": p.z_position,
            "label": p.label,
            "prediction": _prediction(p.prediction),
            "picture": data_url(p.preview),
        }
        for p in result.points
    ]
    return _common(result) | {"points": points}


def dicom(result: Result) -> str:
    """Its DICOM objects as a ZIP file, in base64."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        for item in result.dicom:
            files.writestr(item.name, item.content)
    return base64.b64encode(archive.getvalue()).decode()


def _common(result: Result) -> Payload:
    return {"summary": result.summary, "report": result.html}


def _prediction(prediction: Prediction) -> Payload:
    return {
        "label": prediction.label,
        "labels": prediction.labels,
        "scores": prediction.values or prediction.probabilities,
        "words": str(prediction),
    }
