"""The two trainings from end to end: data in, a bundle out."""

import hashlib
import math
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors.numpy
import timm
from torch import nn

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.classifier.scoring import MAGNIFICATION, require_gradients
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.heads import Head, choose_head
from alterscope_services.core.bundles.manifest import Task
from alterscope_services.core.bundles.weights import dump_weights
from alterscope_services.core.bundles.writer import check_destination, write_bundle
from alterscope_services.offline.datasets.augment import AUGMENTATIONS
from alterscope_services.offline.datasets.dataset import (
    Dataset,
    at_most,
    order_weights,
    read_dataset,
    read_examples,
)
from alterscope_services.offline.datasets.discs import crop_dataset
from alterscope_services.offline.packaging.calibration import fit_temperature
from alterscope_services.offline.packaging.card import (
    MAX_IMAGES,
    HeldOut,
    Origin,
    Trial,
    classifier_card,
    generator_card,
)
from alterscope_services.offline.packaging.classifier import find_layers, package_classifier
from alterscope_services.offline.training.batches import Batches
from alterscope_services.offline.training.classifier import ClassifierRecipe, fit_classifier, predict, rescale
from alterscope_services.offline.training.directions import find_directions
from alterscope_services.offline.training.generator import GeneratorRecipe, fit_generator
from alterscope_services.offline.training.magnification import fit_magnification
from alterscope_services.offline.training.parallel import joined, rank
from alterscope_services.offline.training.prior import fit_prior, specify_prior
from alterscope_services.offline.training.run import Run
from alterscope_services.offline.training.synthetic import draw_examples

GENERATOR_PARTS = ("generator", "encoder", "prior", "directions", "published", MAGNIFICATION)
LEFT_OUT_EFFORT = 0.5  # a model that lacks a source sees each image half as often as the final one does
DIRECTION_IMAGES = 12  # and at least two of each class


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
    task: Task = "multiclass"
    leave_out: bool = True  # each source in turn, where there are several


def train_classifier(job: Job, recipe: ClassifierRecipe, extras: Extras) -> Bundle | None:
    """The bundle; None on every rank but the first."""
    check_destination(job.output, job.force)
    _check_options(recipe, extras)
    given = read_dataset(job.data, extras.classes, extras.task)
    data = crop_dataset(given) if extras.locator else given
    recipe = replace(recipe, class_weights=order_weights(extras.class_weights, data.classes, data.task))
    others = read_examples(extras.external, data.classes, data.task) if extras.external else []
    drawn = (
        draw_examples(extras.synthetic, data, extras.synthetic_ratio, job.work) if extras.synthetic else []
    )
    splits = list(data.folds(extras.folds)) if extras.folds else []
    sources = data.sources if extras.leave_out and len(data.sources) > 1 else []
    without = {source: data.without(source) for source in sources}
    if (runs := 1 + len(splits) + len(without)) > 1 and not rank():
        print(f"classifier: {runs} models will be trained, one after another", file=sys.stderr)

    with joined(job.device) as device:

        def hold_out(part: Dataset, name: str, steps: int) -> HeldOut:
            model = fit_classifier(part, recipe, steps, job.work / name, device)
            examples = at_most(MAX_IMAGES, part.test)
            return HeldOut(examples, predict(model, examples, recipe.preprocessing))

        folds = [hold_out(part, f"fold-{number}", job.steps) for number, part in enumerate(splits, 1)]
        steps_per_image = LEFT_OUT_EFFORT * job.steps / len(data.train)
        left_out = {
            source: hold_out(part, f"source-{number}", math.ceil(steps_per_image * len(part.train)))
            for number, (source, part) in enumerate(without.items(), 1)
        }
        model = fit_classifier(replace(data, train=data.train + drawn), recipe, job.steps, job.work, device)
    if rank():
        return None

    described = {"locator": extras.locator, "microns_per_pixel": extras.microns_per_pixel}
    spec = recipe.specify(data).model_copy(update=described)
    if left_out:
        left_out = soften(model, choose_head(spec, data.classes), left_out)
    spec, forward = find_layers(model, spec)
    manifest, files = package_classifier(
        forward, spec, data.classes, data.train, data.validation, recipe.augmentation
    )
    files[spec.file] = dump_weights(model, half=data.task != "regression")  # a value's units may be any size
    trial = Trial(data, job.origin, others, folds, left_out, len(drawn), len(given) - len(data))
    return write_bundle(job.output, manifest, files, lambda bundle: classifier_card(bundle, trial), job.force)


def _check_options(recipe: ClassifierRecipe, extras: Extras) -> None:
    if recipe.arch not in [*timm.list_models(), *timm.list_pretrained()]:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, f"--arch {recipe.arch!r} isn't a timm model")
    if extras.synthetic and extras.folds:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            "--folds can't go with --synthetic, whose generator may have seen each fold",
        )
    if extras.synthetic and extras.task != "multiclass":
        raise AlterscopeError(Reason.INVALID_ARGUMENT, f"--synthetic can't go with a {extras.task} model")


def soften(model: nn.Module, head: Head, left_out: dict[str, HeldOut]) -> dict[str, HeldOut]:
    """Make the model only as sure as those that lacked a source had a right to be on it; and them too."""
    examples = [example for held in left_out.values() for example in held.examples]
    logits = np.concatenate([held.logits for held in left_out.values()])
    temperature = max(1, fit_temperature(head, logits, examples))
    rescale(model, 1 / temperature, 0)
    return {source: HeldOut(held.examples, held.logits / temperature) for source, held in left_out.items()}


def train_generator(job: Job, recipe: GeneratorRecipe, classifier: Bundle) -> Bundle | None:
    """A bundle of the given classifier with a new generator, encoder, prior and directions."""
    check_destination(job.output, job.force)
    require_gradients(classifier)
    if not classifier.head.exclusive:
        raise AlterscopeError(
            Reason.UNSUPPORTED_BY_MODEL,
            f"a generator draws one class at a time, so {classifier.name!r} must be a multiclass model",
        )
    data, preprocessing = read_dataset(job.data, classifier.classes), classifier.classifier.preprocessing
    data = crop_dataset(data) if classifier.classifier.locator else data
    kept = [name for name in classifier.manifest.files if Path(name).stem not in GENERATOR_PARTS]
    files = {name: classifier.read(name) for name in kept}
    with joined(job.device) as device:
        snapshots = fit_generator(data, classifier, recipe, job.steps, job.work, device)
    if rank():
        return None

    model = snapshots.best.eval()
    batches = Batches.of(data, preprocessing, recipe.augmentation, recipe.close_ups)
    encoder = dump_weights(model.encoder)  # a prior's checkpoint fits this one encoder
    prior_steps = min(max(1, job.steps // 2), 6000)
    name = f"prior-{hashlib.sha256(encoder).hexdigest()[:8]}"
    run = Run(job.work, name, prior_steps, recipe.seed, str(recipe.seed), device)
    prior = fit_prior(model, batches, run, recipe.start, data.classes)
    examples = at_most(max(DIRECTION_IMAGES, 2 * len(data.classes)), data.train)
    batch = batches.load(examples, classifier.size, np.random.default_rng(0))
    files |= {
        "generator.safetensors": dump_weights(model.generator),
        "encoder.safetensors": encoder,
        "prior.safetensors": dump_weights(prior),
        "directions.safetensors": safetensors.numpy.save(find_directions(model, classifier, batch)),
    }
    if recipe.close_ups:
        files[f"{MAGNIFICATION}.safetensors"] = safetensors.numpy.save(fit_magnification(classifier, batches))
    how = AUGMENTATIONS[recipe.augmentation]
    layouts = specify_prior(model).model_copy(update={"rearranges": how.is_tissue, "shades": how.dense})
    parts = {"generator": model.generator_spec, "encoder": model.spec, "prior": layouts}
    return write_bundle(
        job.output,
        classifier.manifest.model_copy(update=parts),
        files,
        lambda bundle: generator_card(bundle, data, job.origin, classifier, snapshots.chosen),
        job.force,
    )
