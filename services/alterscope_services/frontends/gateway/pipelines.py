"""What a rule does to an image, and the picture that says why it couldn't."""

import io
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from alterscope import Client
from alterscope.results import Result
from alterscope.v1.common_pb2 import ModelVersion
from alterscope_services.core.dicom.captures import capture
from alterscope_services.core.dicom.objects import Analysis
from alterscope_services.core.dicom.source import Source
from alterscope_services.frontends.gateway.config import Rule

TRIAL_SIDE = 64  # pixels; the services scale it to the model's input


def analyse(client: Client, image: bytes, rule: Rule) -> dict[str, bytes]:
    """The results, by UID."""
    result = _call(client, image, rule, rule.target, frame=rule.frame)
    return {item.sop_instance_uid: item.content for item in result.dicom}


def try_rule(client: Client, rule: Rule) -> None:
    """Run a rule on an image of our own. If this fails too, the patient's image wasn't at fault."""
    dataset = Dataset()
    dataset.SOPClassUID = SecondaryCaptureImageStorage
    noise = np.random.default_rng(0).integers(256, size=(TRIAL_SIDE, TRIAL_SIDE, 3), dtype=np.uint8)
    dataset.set_pixel_data(noise, "RGB", 8)
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    target = None if rule.pipeline == "counterfactual" else rule.target  # the noise may have that class
    _call(client, file.getvalue(), rule, target, region=(0, 0, *noise.shape[:2]), allow_out_of_domain=True)


def not_analysed(source: Source, rule: Rule, reason: str, message: str) -> dict[str, bytes]:
    analysis = Analysis(source, ModelVersion(name=rule.model), "Not analysed", f"{rule.pipeline} {reason}")
    lines = ["NOT ANALYSED. This says nothing about the patient.", f"Reason: {message}."]
    picture = capture(analysis, 1, lines, {})
    return {picture.sop_instance_uid: picture.content}


def _call(client: Client, image: bytes, rule: Rule, target: str | None, **options: Any) -> Result:
    if rule.pipeline == "classify":
        return client.classify(image, rule.model, dicom=True, **options)
    if rule.pipeline == "counterfactual":
        return client.counterfactual(image, rule.model, target=target, dicom=True, **options)
    return client.explain(image, rule.model, method=rule.pipeline, target=target, dicom=True, **options)
