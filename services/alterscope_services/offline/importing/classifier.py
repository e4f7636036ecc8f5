"""Importing a classifier from end to end: weights in, a bundle out."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from alterscope.errors import AlterscopeError, Reason
from alterscope.files import find_images
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.manifest import ClassifierSpec, Manifest
from alterscope_services.core.bundles.weights import dump_weights
from alterscope_services.core.bundles.writer import check_destination, write_bundle
from alterscope_services.core.estimates import Estimate, proportion
from alterscope_services.core.imaging.arrays import to_planes
from alterscope_services.core.steps import finish
from alterscope_services.offline.datasets.dataset import Example, at_most, check_readable
from alterscope_services.offline.importing.check import check_probabilities, read_expected
from alterscope_services.offline.importing.onnx_graph import open_graph, wrap_classifier
from alterscope_services.offline.importing.pytorch import read_classifier
from alterscope_services.offline.packaging.card import CARDS, Origin
from alterscope_services.offline.packaging.classifier import (
    BACKGROUND_MEMBERS,
    Forward,
    find_layers,
    package_classifier,
)
from alterscope_services.orchestrator.counterfactual import find_counterfactual
from alterscope_services.orchestrator.embedded import embedded_model
from alterscope_services.orchestrator.subject import Subject

MAX_IMAGES = 300  # of the background folder
FLIP_IMAGES = 24


@dataclass(frozen=True)
class Import:
    weights: Path
    spec: ClassifierSpec
    classes: list[str]
    background: Path
    check: Path | None
    generator: Bundle | None
    mapping: dict[str, str]  # each class, to the generator's
    origin: Origin


def import_classifier(job: Import, output: Path, force: bool) -> Bundle:
    check_destination(output, force)
    expected = read_expected(job.check, job.classes) if job.check else {}
    parts, files = _attach(job.generator, job) if job.generator else ({}, {})
    examples = at_most(MAX_IMAGES, [Example(path, 0, str(path)) for path in find_images(job.background)])
    if len(examples) < BACKGROUND_MEMBERS:
        raise AlterscopeError(
            Reason.BAD_DATA,
            f"--background needs {BACKGROUND_MEMBERS} or more images, and {job.background} "
            + (f"has {len(examples)}" if job.background.is_dir() else "is no folder"),
        )
    check_readable(examples)
    spec, forward, weights = _read(job, examples)
    held_out = len(examples) // 4 if len(examples) >= 2 * BACKGROUND_MEMBERS else 1
    train = examples[held_out:] if len(examples) > BACKGROUND_MEMBERS else examples
    manifest, learnt = package_classifier(
        forward, spec, job.classes, train, examples[:held_out], "photograph"
    )

    def card(bundle: Bundle) -> str:
        return CARDS.get_template("imported.md").render(
            bundle=bundle,
            job=job,
            images=len(examples),
            checked=len(expected),
            difference=check_probabilities(bundle, expected),
            flips=_flip_rates(bundle, examples[:FLIP_IMAGES]) if job.generator else {},
        )

    manifest = Manifest.model_validate(dict(manifest) | parts)
    return write_bundle(output, manifest, files | weights | learnt, card, force)


def _read(job: Import, examples: list[Example]) -> tuple[ClassifierSpec, Forward, dict[str, bytes]]:
    if job.spec.library != "onnx":
        model, spec = read_classifier(job.weights, job.spec, len(job.classes))
        return *find_layers(model, spec), {"classifier.safetensors": dump_weights(model, half=False)}
    planes = to_planes(np.stack([example.pixels(job.spec.preprocessing) for example in examples[:4]]))
    graph = wrap_classifier(job.weights, job.spec.preprocessing, planes)
    forward = open_graph(graph)
    outputs = forward(planes[:1])[0].shape[1]
    if max(2, outputs) != len(job.classes):
        raise AlterscopeError(
            Reason.BAD_DATA, f"the model has {outputs} outputs, for {len(job.classes)} classes"
        )
    return job.spec.model_copy(update={"one_logit": outputs == 1}), forward, {"classifier.onnx": graph}


def _attach(source: Bundle, job: Import) -> tuple[dict[str, object], dict[str, bytes]]:
    """The generator's parts of a manifest and its files, with its labels in the order of the new classes."""
    if set(job.mapping) != set(job.classes) or len(set(job.mapping.values())) != len(job.classes):
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            f"--map must pair each of {', '.join(job.classes)} with another of {', '.join(source.classes)}, "
            "as in --map mine=theirs,...",
        )
    if source.generator.size != job.spec.preprocessing.size:
        raise AlterscopeError(
            Reason.UNSUPPORTED_BY_MODEL,
            f"the generator draws {source.generator.size} px, and --size is {job.spec.preprocessing.size}",
        )
    order = [source.class_index(job.mapping[name]) for name in job.classes]
    generator, prior, directions = (source.arrays(part) for part in ("generator", "prior", "directions"))
    generator["mapping.embed.weight"] = generator["mapping.embed.weight"][:, order]
    labels, time = np.split(prior["condition.0.weight"], [source.generator.labels], axis=1)
    prior["condition.0.weight"] = np.concatenate([labels[:, order], time], 1)
    prior |= {name: prior[name][order] for name in ("palette_mean", "palette_spread")}
    directions = {str(new): directions[str(old)] for new, old in enumerate(order)}
    files = {
        f"{part}.safetensors": safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})
        for part, arrays in {"generator": generator, "prior": prior, "directions": directions}.items()
    }
    spec = source.generator.model_copy(update={"labels": len(order)})
    files["encoder.safetensors"] = source.read("encoder.safetensors")
    return {"generator": spec, "encoder": source.encoder, "prior": source.prior}, files


def _flip_rates(bundle: Bundle, examples: list[Example]) -> dict[str, Estimate]:
    model, outcomes = embedded_model(bundle), dict[str, list[bool]]()
    for example in examples:
        subject = Subject.open(pb.Subject(image=example.read(), allow_out_of_domain=True), model)
        result = finish(find_counterfactual(subject, pb.CounterfactualParameters(frames=2, alternatives=0)))
        direction = f"{result.original_prediction.label} to {result.parameters.target}"
        outcomes.setdefault(direction, []).append(result.outcome == pb.OUTCOME_FOUND)
    return {direction: proportion(found) for direction, found in sorted(outcomes.items())}
