"""Reconstructions and fresh samples."""

import numpy as np

from alterscope.results import spell_parameters
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope_services.imaging.pictures import png
from alterscope_services.orchestrator.backends import Model
from alterscope_services.orchestrator.reports import report, verdict
from alterscope_services.orchestrator.search.editor import Editor
from alterscope_services.orchestrator.subject import Subject, predict, with_defaults
from alterscope_services.serving.rpc import within

MEAN_STYLE_SAMPLES = 1024


def reconstruct(subject: Subject) -> pb.ReconstructResponse:
    logits, provenance = subject.classify()
    label = int(logits.argmax())
    result = pb.ReconstructResponse(
        original=png(subject.view.pixels),
        original_prediction=predict(subject.model.bundle, logits),
        reconstruction=_frame(
            subject.model, Editor(subject.model, subject.view.pixels, label, label).reconstruction
        ),
        provenance=provenance,
    )
    before, after = verdict(result.original_prediction), verdict(result.reconstruction.prediction)
    summary = f"The model says {before} of the original, and {after} of its reconstruction."
    result.report.CopyFrom(report("reconstruction", summary, provenance, result=result))
    return result


def generate(model: Model, given: pb.GenerationParameters) -> pb.GenerateResponse:
    bundle = model.bundle
    parameters = with_defaults(given, label=next(iter(bundle.classes), ""), seed=0, truncation=1)
    within("seed", parameters.seed, 0)
    within("truncation", parameters.truncation, 0, 2)
    label = bundle.class_index(parameters.label) if parameters.label else 0
    w = fresh_style(model, label, parameters.seed, parameters.truncation)
    frame = _frame(model, model.render(model.sample_layout(label, parameters.seed), w[None])[0])

    summary = f"A synthetic image of {parameters.label}." if parameters.label else "A synthetic image."
    if frame.HasField("prediction"):
        summary += f" The model says {verdict(frame.prediction)}."
    provenance = pb.Provenance(model=bundle.version)
    page = report("sample", summary, provenance, image=frame.image, parameters=spell_parameters(parameters))
    return pb.GenerateResponse(sample=frame, parameters=parameters, provenance=provenance, report=page)


def fresh_style(model: Model, label: int, seed: int, truncation: float = 1) -> np.ndarray:
    z_dim = model.bundle.generator.z_dim
    (w,) = model.map_latents(np.random.default_rng([seed, 1]).standard_normal((1, z_dim)), label)
    if truncation == 1:
        return w
    mean = model.map_latents(
        np.random.default_rng(0).standard_normal((MEAN_STYLE_SAMPLES, z_dim)), label
    ).mean(0)
    return mean + truncation * (w - mean)


def _frame(model: Model, image: np.ndarray) -> pb.Frame:
    prediction = (
        predict(model.bundle, model.logits(image[None])[0]) if model.bundle.manifest.classifier else None
    )
    return pb.Frame(image=png(image, synthetic=True), prediction=prediction)
