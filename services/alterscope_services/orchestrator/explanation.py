"""An attribution request, from its parameters to its pictures."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from PIL import Image

from alterscope.errors import AlterscopeError, Reason
from alterscope.results import spell_parameters
from alterscope.v1 import common_pb2 as common
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.v1.explainer_pb2 import AttributeRequest, Attribution
from alterscope.wire import pack, unpack
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.cores import side_by_side
from alterscope_services.core.imaging import pictures
from alterscope_services.core.imaging.jpeg import preview
from alterscope_services.core.imaging.png import png, stored_png
from alterscope_services.core.reports.pages import report, verdict
from alterscope_services.core.serving.rpc import within
from alterscope_services.core.steps import Steps
from alterscope_services.explainer.methods import METHODS
from alterscope_services.orchestrator import scim
from alterscope_services.orchestrator.classification import done_without
from alterscope_services.orchestrator.dicom_output import Findings, add_dicom
from alterscope_services.orchestrator.messages import with_defaults
from alterscope_services.orchestrator.subject import Subject

THRESHOLD = 0.5  # the share of a map's maximum that is in its mask
SCIM = pb.MethodInfo(
    method=common.METHOD_SCIM, title="SCIM", legend="the outline is the model's evidence, not a lesion"
)


@dataclass(frozen=True)
class Finding:
    attribution: Attribution  # the last that went into it
    values: np.ndarray
    mask: np.ndarray
    drawn: Image.Image  # on the canvas's region
    panels: dict[str, Image.Image]  # by caption


def list_methods(bundle: Bundle) -> list[pb.MethodInfo]:
    """Those that work on the bundle, with the default first."""
    if not bundle.manifest.classifier:
        return []
    has_gradients = bundle.classifier.has_gradients
    single = [
        pb.MethodInfo(method=value, title=method.title, legend=method.legend)
        for value, method in METHODS.items()
        if has_gradients or not method.needs_gradients
    ]
    return [SCIM, *single] if has_gradients else single


def explain(subject: Subject, given: pb.ExplanationParameters) -> Steps[pb.Explanation]:
    bundle, parameters = subject.model.bundle, _checked(given)
    find = _scim if parameters.method == common.METHOD_SCIM else _single
    finding = yield from find(subject, parameters)

    attribution, overlay = finding.attribution, subject.canvas.with_region(subject.view.region, finding.drawn)
    parameters.target, parameters.layer = bundle.classes[attribution.target], attribution.layer
    parameters.ClearField("samples")
    if attribution.HasField("samples"):
        parameters.samples = attribution.samples
    prediction, provenance = bundle.head.predict(attribution.scores.logits), subject.admit(attribution.scores)
    is_scim = parameters.method == common.METHOD_SCIM
    used_background = is_scim or METHODS[parameters.method].needs_background
    title = SCIM.title if is_scim else METHODS[parameters.method].title
    whole, *encoded, overlay_file = side_by_side(
        [
            lambda: preview(overlay) if overlay.size != finding.drawn.size else None,
            *(partial(png, i) if is_scim else partial(preview, i, 448) for i in finding.panels.values()),
            partial(stored_png, overlay),
        ]
    )
    panels = dict(zip(finding.panels, encoded, strict=True))
    files = {f"{name.lower().replace(' ', '-')}.png": file for name, file in panels.items() if is_scim}
    found = (
        f"{title} finds evidence for {parameters.target} in {finding.mask.mean():.0%} of what it saw."
        if finding.mask.any()
        else f"{title} finds no region that supports {parameters.target}."
    )
    result = pb.Explanation(
        prediction=prediction,
        values=pack(finding.values),
        mask=pack(finding.mask),
        seen=pack(subject.view.pixels),
        overlay=overlay_file,
        parameters=parameters,
        provenance=provenance,
        report=report(
            "explanation",
            " ".join(
                [f"The model says {verdict(prediction)}.", found, *done_without(bundle, used_background)]
            ),
            provenance,
            files,
            title=title,
            panels=panels,
            whole=whole,
            prediction=prediction,
            parameters=spell_parameters(parameters),
        ),
    )
    if subject.asked.dicom:
        rows = [{"The model's evidence, not a lesion": overlay}, finding.panels]
        evidence = finding.mask if is_scim else None
        add_dicom(
            result.report, subject, Findings(title, prediction, rows, spell_parameters(parameters), evidence)
        )
    return result


def _checked(given: pb.ExplanationParameters) -> pb.ExplanationParameters:
    if given.method in (common.METHOD_UNSPECIFIED, common.METHOD_SCIM):
        parameters = with_defaults(
            given,
            method=common.METHOD_SCIM,
            samples=scim.SHAP_SAMPLES,
            layer="inner",
            threshold=scim.CAM_THRESHOLD,
            shap_threshold=scim.SHAP_THRESHOLD,
            seed=0,
        )
    elif given.HasField("shap_threshold"):
        raise AlterscopeError(Reason.INVALID_ARGUMENT, "only scim takes a shap_threshold")
    else:
        parameters = with_defaults(given, threshold=THRESHOLD, seed=0)
    within("threshold", parameters.threshold, 0, 1)
    within("shap_threshold", parameters.shap_threshold, 0, 1)
    return parameters


def _attribute(subject: Subject, parameters: pb.ExplanationParameters) -> Steps[Attribution]:
    request = AttributeRequest(
        image=pack(subject.view.pixels),
        method=parameters.method,
        target=subject.model.bundle.class_index(parameters.target) if parameters.target else None,
        samples=parameters.samples if parameters.HasField("samples") else None,
        layer=parameters.layer,
        seed=parameters.seed,
        allow_out_of_domain=subject.asked.allow_out_of_domain,
    )
    return subject.model.attribute(request)


def _single(subject: Subject, parameters: pb.ExplanationParameters) -> Steps[Finding]:
    attribution = yield from _attribute(subject, parameters)
    method = METHODS[parameters.method]
    values = unpack(attribution.values)
    mask = scim.strong(scim.smooth(values) if method.fine else values, parameters.threshold)
    seen = Image.fromarray(subject.view.pixels)
    drawn = pictures.heat(subject.canvas.crop(subject.view.region), values, method.signed)
    panels = {
        "Input": seen,
        f"{method.title}: {method.legend}": drawn,
        "Strongest evidence": pictures.spotlight(seen, mask),
    }
    return Finding(attribution, values, mask, drawn, panels)


def _scim(subject: Subject, parameters: pb.ExplanationParameters) -> Steps[Finding]:
    for_shap = with_defaults(parameters)
    for_shap.method = common.METHOD_SHAP
    shap = yield from _attribute(subject, for_shap)
    cam = yield from _attribute(
        subject, pb.ExplanationParameters(method=common.METHOD_CAM, target=parameters.target)
    )
    result = scim.compose(
        unpack(shap.values), unpack(cam.values), parameters.shap_threshold, parameters.threshold
    )
    seen = Image.fromarray(subject.view.pixels)
    images = {
        "Input": seen,
        "SHAP mask": pictures.spotlight(seen, result.shap_mask),
        "CAM mask": pictures.spotlight(seen, result.cam_mask),
        "Intersection": pictures.spotlight(seen, result.mask),
        "Outline": pictures.outline(seen, result.mask),
    }
    drawn = pictures.outline(subject.canvas.crop(subject.view.region), result.mask, subject.canvas.small.size)
    return Finding(shap, result.values, result.mask, drawn, images)
