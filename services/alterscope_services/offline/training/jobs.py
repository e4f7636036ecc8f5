"""The two trainings from end to end: data in, a bundle out."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors.numpy
import timm
import torch

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.classifier.scoring import require_gradients
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.manifest import ClassifierSpec, Preprocessing
from alterscope_services.core.bundles.weights import dump_weights
from alterscope_services.core.bundles.writer import check_destination, write_bundle
from alterscope_services.offline.datasets.dataset import (
    Example,
    as_examples,
    at_most,
    check_readable,
    read_dataset,
)
from alterscope_services.offline.datasets.sources import list_entries
from alterscope_services.offline.packaging.card import (
    MAX_IMAGES,
    Origin,
    Trial,
    classifier_card,
    generator_card,
)
from alterscope_services.offline.packaging.classifier import find_layers, package_classifier
from alterscope_services.offline.training.classifier import ClassifierRecipe, fit_classifier, predict
from alterscope_services.offline.training.directions import find_directions
from alterscope_services.offline.training.generator import Batches, GeneratorRecipe, fit_generator
from alterscope_services.offline.training.parallel import joined, rank
from alterscope_services.offline.training.prior import fit_prior, specify_prior
from alterscope_services.offline.training.synthetic import draw_examples

CPU = torch.device("cpu")
CLASSIFIER_FILES = ("classifier.safetensors", "domain.safetensors", "background.safetensors")
DIRECTION_IMAGES = 6  # of each class


@dataclass(frozen=True)
class Job:
    data: Path
    output: Path
    force: bool
    steps: int
    device: str
    origin: Origin

    @property
    def work(self) -> Path:
        """Where checkpoints and sample sheets go. It holds training images, so it stays out of the bundle."""
        return self.output.resolve().with_name(f"{self.output.resolve().name}.training")


@dataclass(frozen=True)
class Extras:
    """What a classifier's training may do beside fitting one model."""

    classes: list[str] | None
    class_weights: dict[str, float]
    locator: Literal["optic-disc"] | None
    microns_per_pixel: float | None
    external: Path | None
    folds: int | None
    synthetic: Bundle | None
    synthetic_ratio: float


def train_classifier(job: Job, recipe: ClassifierRecipe, extras: Extras) -> Bundle | None:
    """The bundle; None on every rank but the first."""
    check_destination(job.output, job.force)
    if recipe.arch not in [*timm.list_models(), *timm.list_pretrained()]:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, f"--arch {recipe.arch!r} isn't a timm model")
    if extras.synthetic and extras.folds:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            "--folds can't go with --synthetic, whose generator may have seen each fold",
        )
    data, how = read_dataset(job.data, extras.classes), Preprocessing(size=recipe.size)
    recipe = _weighted(recipe, extras.class_weights, data.classes)
    others = _external(extras.external, data.classes)
    drawn = (
        draw_examples(extras.synthetic, data, extras.synthetic_ratio, job.work) if extras.synthetic else []
    )
    folds = []
    with joined(job.device) as device:
        for number, fold in enumerate(data.folds(extras.folds) if extras.folds else (), 1):
            model = fit_classifier(fold, recipe, job.steps, job.work / f"fold-{number}", device)
            held_out = at_most(MAX_IMAGES, fold.test)
            folds.append((held_out, predict(model, held_out, how).numpy()))
        model = fit_classifier(replace(data, train=data.train + drawn), recipe, job.steps, job.work, device)
    if rank():
        return None

    described = {"locator": extras.locator, "microns_per_pixel": extras.microns_per_pixel}
    spec, forward = find_layers(
        model,
        ClassifierSpec.model_validate({"arch": recipe.arch.split(".")[0], "preprocessing": how, **described}),
    )
    manifest, files = package_classifier(
        forward, spec, data.classes, data.train, data.validation, recipe.augmentation
    )
    files[spec.file] = dump_weights(model)
    trial = Trial(data, job.origin, others, folds, len(drawn))
    return write_bundle(job.output, manifest, files, lambda bundle: classifier_card(bundle, trial), job.force)


def train_generator(job: Job, recipe: GeneratorRecipe, classifier: Bundle) -> Bundle | None:
    """A bundle of the given classifier with a new generator, encoder, prior and directions."""
    check_destination(job.output, job.force)
    require_gradients(classifier)
    data, preprocessing = read_dataset(job.data, classifier.classes), classifier.classifier.preprocessing
    files = {name: classifier.read(name) for name in CLASSIFIER_FILES}
    with joined(job.device) as device:
        snapshots = fit_generator(data, classifier, recipe, job.steps, job.work, device)
    if rank():
        return None

    model, batches = snapshots.best.eval(), Batches(data.train, preprocessing, recipe.augmentation, CPU)
    encoder = dump_weights(model.encoder)  # a prior's checkpoint fits this one encoder
    prior_steps = min(max(1, job.steps // 2), 6000)
    prior = fit_prior(
        model, batches, prior_steps, recipe.seed, job.work, f"prior-{hashlib.sha256(encoder).hexdigest()[:8]}"
    )
    examples = at_most(DIRECTION_IMAGES * len(data.classes), data.train)
    batch = batches.load(examples, classifier.size, np.random.default_rng(0))
    files |= {
        "generator.safetensors": dump_weights(model.generator),
        "encoder.safetensors": encoder,
        "prior.safetensors": dump_weights(prior),
        "directions.safetensors": safetensors.numpy.save(find_directions(model, classifier, batch)),
    }
    layouts = specify_prior(model).model_copy(update={"rearranges": recipe.augmentation == "histology"})
    parts = {"generator": model.generator_spec, "encoder": model.spec, "prior": layouts}
    return write_bundle(
        job.output,
        classifier.manifest.model_copy(update=parts),
        files,
        lambda bundle: generator_card(bundle, data, job.origin, classifier, snapshots.fids),
        job.force,
    )


def _weighted(recipe: ClassifierRecipe, weights: dict[str, float], classes: list[str]) -> ClassifierRecipe:
    if unknown := sorted(set(weights) - set(classes)):
        raise AlterscopeError(
            Reason.UNKNOWN_CLASS, f"--class-weights names {unknown[0]!r}; choose from {', '.join(classes)}"
        )
    return replace(recipe, class_weights=tuple(weights.get(name, 1) for name in classes))


def _external(data: Path | None, classes: list[str]) -> list[Example]:
    examples = as_examples(list_entries(data), classes) if data else []
    if data and not examples:
        raise AlterscopeError(Reason.BAD_DATA, f"{data} has no images of {', '.join(classes)}")
    check_readable(examples)
    return examples
