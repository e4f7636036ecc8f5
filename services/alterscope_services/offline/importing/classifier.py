"""Importing a classifier from end to end: weights in, a bundle out."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from alterscope.client import OnProgress
from alterscope.errors import AlterscopeError, Reason
from alterscope.files import find_images
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope_services.classifier.network import Normalise
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.manifest import ClassifierSpec, Preprocessing, Task
from alterscope_services.core.bundles.weights import dump_weights
from alterscope_services.core.bundles.writer import check_destination, write_bundle
from alterscope_services.core.estimates import Estimate, proportion
from alterscope_services.core.imaging.arrays import to_planes
from alterscope_services.core.imaging.decode import decode
from alterscope_services.core.imaging.fit import fit
from alterscope_services.core.steps import finish
from alterscope_services.offline.importing.check import check_outputs, read_expected
from alterscope_services.offline.importing.contents import choose_examples, gather, write_card
from alterscope_services.offline.importing.draft import Draft, with_meaning
from alterscope_services.offline.importing.modules import Described, draft_module
from alterscope_services.offline.importing.onnx_file import OnnxFile
from alterscope_services.offline.importing.probes import LinearProbe, read_head
from alterscope_services.offline.importing.pytorch import read_classifier
from alterscope_services.offline.importing.tasks import settle_meaning
from alterscope_services.offline.packaging.card import Origin
from alterscope_services.offline.packaging.classifier import find_layers
from alterscope_services.orchestrator.counterfactual import find_counterfactual
from alterscope_services.orchestrator.embedded import embedded_model
from alterscope_services.orchestrator.subject import Subject

TRIAL_IMAGES = 4  # on which the network is tried before anything is learnt
FLIP_IMAGES = 24
_WEIGHTS_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".tar", ".safetensors", ".onnx", ".h5", ".keras")


@dataclass(frozen=True)
class Import:
    weights: Path  # or a Hugging Face folder or name
    spec: ClassifierSpec  # its preprocessing has only those fields set that the user gave
    classes: list[str] | None
    background: Path
    check: Path | None
    generator: Bundle | None
    mapping: dict[str, str]  # each class, to the generator's
    origin: Origin
    task: Task | None = None
    head: Path | None = None  # of a backbone
    features: str | None = None  # those of a Hugging Face backbone that the head takes
    arguments: dict[str, Any] = field(default_factory=dict)  # for the constructor


def is_hugging_face(weights: Path) -> bool:
    if weights.exists():
        return weights.is_dir()
    return weights.suffix not in _WEIGHTS_SUFFIXES and bool(
        re.fullmatch(r"\w[\w.-]*/[\w.-]+", weights.as_posix())
    )


def import_classifier(
    job: Import,
    output: Path,
    force: bool,
    tell: Callable[[str], object] | None = None,
    progress: OnProgress = lambda stage, fraction: None,
) -> Bundle:
    """`tell` is given the notes on what was taken, or could not be done."""
    check_destination(output, force)
    if not job.background.is_dir():
        raise AlterscopeError(Reason.BAD_DATA, f"--background {job.background} is no folder")
    examples = choose_examples(find_images(job.background), "--background")
    progress("Reading the model", 0)
    draft = _read(job, [decode(path.read_bytes()) for path in examples[:TRIAL_IMAGES]])
    notes = list(draft.notes)
    if job.check:
        notes.append(check_outputs(draft, read_expected(job.check, draft.classes, draft.spec.task)))
    elif not is_hugging_face(job.weights) or job.head:
        notes.append("Its outputs were not compared with its owner's; `--check CSV` does that.")
    progress("Learning from the background", 0)
    contents = gather(draft, examples, job.generator, job.mapping)
    if tell and notes:
        tell(" ".join(notes))

    def card(bundle: Bundle) -> str:
        turns = job.generator and bundle.head.exclusive
        flips = _flip_rates(bundle, examples[:FLIP_IMAGES], progress) if turns else {}
        return write_card(
            bundle, job.origin.command, job.origin.about, len(examples), notes, job.generator, flips
        )

    return write_bundle(output, contents.manifest, contents.files, card, force)


def _read(job: Import, images: list[Image.Image]) -> Draft:
    if is_hugging_face(job.weights):
        return _read_hugging_face(job, images)
    if not job.classes:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, "pass --classes, in the order of the outputs: A,B")
    if job.spec.library != "onnx":
        return _read_pytorch(job, job.classes, images)
    file = OnnxFile.read(job.weights)
    how = _checked(file.complete(job.spec.preprocessing))
    return file.draft(
        job.spec.model_copy(update={"preprocessing": how}), _planes(images, how), job.classes, job.task
    )


def _read_pytorch(job: Import, classes: list[str], images: list[Image.Image]) -> Draft:
    model, spec, notes = read_classifier(
        job.weights, job.spec, 0 if job.head else len(classes), job.arguments
    )
    how = _checked(spec.preprocessing)
    if job.head or job.arguments:  # a manifest can't say how to build these, so they are recorded
        module = LinearProbe(model, read_head(job.head)) if job.head else model
        draft = draft_module(module, how, Described(classes, job.task), images)
        return _named(replace(draft, notes=notes), job.spec, spec.arch)
    spec, forward = find_layers(model, spec)
    with torch.no_grad():
        outputs = model(Normalise(how)(torch.from_numpy(_planes(images, how)))).numpy()
    meaning = settle_meaning(outputs, classes, job.task)
    return Draft(
        with_meaning(spec, meaning), classes, forward, {spec.file: dump_weights(model, half=False)}, notes
    )


def _read_hugging_face(job: Import, images: list[Image.Image]) -> Draft:
    from alterscope_services.offline.importing.huggingface import (
        read_image_classifier,
        read_probe,
        read_processor,
    )

    source, how, notes = job.weights.as_posix(), job.spec.preprocessing, []
    if job.head:
        module, features = read_probe(source, read_head(job.head), job.features)
        notes.append(f"The head takes the backbone's `{features}` features.")
    else:
        module = read_image_classifier(source)
    if how.model_fields_set:
        notes.append("The preprocessing is that of the options, and none of it is the model's processor's.")
    transform = how if how.model_fields_set else read_processor(source)
    draft = draft_module(module, transform, Described(job.classes, job.task), images)
    compared = [] if job.head or how.model_fields_set else draft.notes
    return _named(
        replace(draft, notes=notes + compared), job.spec, type(getattr(module, "backbone", module)).__name__
    )


def _named(draft: Draft, given: ClassifierSpec, arch: str) -> Draft:
    fields = {"arch": arch, "locator": given.locator, "microns_per_pixel": given.microns_per_pixel}
    return replace(draft, spec=draft.spec.model_copy(update=fields))


def _checked(how: Preprocessing) -> Preprocessing:
    if how.channels == 1 and len({*zip(how.mean, how.std, strict=True)}) > 1:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, "the model takes one channel; pass --mean and --std with one number each"
        )
    return how


def _planes(images: list[Image.Image], how: Preprocessing) -> np.ndarray:
    return to_planes(np.stack([fit(image, how).pixels for image in images]))


def _flip_rates(bundle: Bundle, examples: list[Path], progress: OnProgress) -> dict[str, Estimate]:
    model, outcomes = embedded_model(bundle), dict[str, list[bool]]()
    for done, path in enumerate(examples):
        progress("Trying counterfactuals", done / len(examples))
        subject = Subject.open(pb.Subject(image=path.read_bytes(), allow_out_of_domain=True), model)
        result = finish(find_counterfactual(subject, pb.CounterfactualParameters(frames=2, alternatives=0)))
        direction = f"{result.original_prediction.label} to {result.parameters.target}"
        outcomes.setdefault(direction, []).append(result.outcome == pb.OUTCOME_FOUND)
    return {direction: proportion(found) for direction, found in sorted(outcomes.items())}
