"""Results as the page takes them: JSON, with each picture as a data URL."""

import base64
import io
import zipfile
from typing import Any

from alterscope import Atlas, Classification, Counterfactual, Explanation, Frame
from alterscope.results import Result
from alterscope_services.core.imaging.decode import decode, is_dicom
from alterscope_services.core.imaging.jpeg import preview
from alterscope_services.core.imaging.png import is_synthetic
from alterscope_services.core.reports.pages import data_url

Payload = dict[str, Any]
PREVIEW_SIDE = 2048


def classification(result: Classification, image: bytes) -> Payload:
    source = decode(image, result.frame)
    return _common(result) | {
        "prediction": vars(result.prediction),
        "picture": data_url(preview(source, PREVIEW_SIDE)),
        "isDicom": is_dicom(image),
        "isSynthetic": is_synthetic(image),
    }


def counterfactual(result: Counterfactual) -> Payload:
    return _common(result) | {
        "found": result.found,
        "target": result.target,
        "trajectory": [_frame(frame) for frame in result.trajectory],
        "alternatives": [_frame(frame) for frame in result.alternatives],
        "turningPoint": result.turning_point,
        "change": data_url(result.pictures["difference.png"]),
    }


def explanation(result: Explanation) -> Payload:
    panels = {name.removesuffix(".png"): data_url(image) for name, image in result.pictures.items()}
    return _common(result) | {
        "method": result.method,
        "target": result.target,
        "overlay": data_url(result.overlay_png),
        "panels": panels,
    }


def atlas(result: Atlas) -> Payload:
    points = [
        {
            "W": p.w_position,
            "Z": p.z_position,
            "prediction": vars(p.prediction),
            "picture": data_url(p.preview),
        }
        for p in result.points
    ]
    return _common(result) | {"points": points}


def _common(result: Result) -> Payload:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        for item in result.dicom:
            files.writestr(item.name, item.content)
    dicom = base64.b64encode(archive.getvalue()).decode() if result.dicom else None
    return {"summary": result.summary, "report": result.html, "dicom": dicom}


def _frame(frame: Frame) -> Payload:
    return {"picture": data_url(frame.png), "prediction": vars(frame.prediction), "position": frame.position}
