"""The two trainings from end to end: data in, a bundle out."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors.numpy
import timm
import torch

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.bundles.bundle import Bundle
from alterscope_services.bundles.manifest import ClassifierSpec, Preprocessing
from alterscope_services.bundles.weights import dump_weights
from alterscope_services.bundles.writer import check_destination, write_bundle
from alterscope_services.classifier.network import Plain
from alterscope_services.classifier.scoring import require_gradients
from alterscope_services.training.card import Origin, classifier_card, generator_card
from alterscope_services.training.classifier import ClassifierRecipe, fit_classifier
from alterscope_services.training.dataset import at_most, check_readable, list_examples, read_dataset
from alterscope_services.training.directions import find_directions
from alterscope_services.training.generator import Batches, GeneratorRecipe, fit_generator
from alterscope_services.training.packaging import find_layers, package_classifier
from alterscope_services.training.prior import PRIOR, fit_prior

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

    def start(self) -> torch.device:
        check_destination(self.output, self.force)
        if self.device == "cuda" and not torch.cuda.is_available():
            raise AlterscopeError(Reason.INVALID_ARGUMENT, "--device is cuda, but PyTorch finds no GPU")
        return torch.device(self.device)


def train_classifier(
    job: Job,
    recipe: ClassifierRecipe,
    classes: list[str] | None,
    locator: Literal["optic-disc"] | None,
    external: Path | None,
) -> Bundle:
    device, arch = job.start(), recipe.arch.split(".")[0]
    if recipe.arch not in [*timm.list_models(), *timm.list_pretrained()]:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, f"--arch {recipe.arch!r} isn't a timm model")
    data = read_dataset(job.data, classes)
    others = list_examples(external, data.classes, None) if external else []
    if external and not others:
        raise AlterscopeError(
            Reason.BAD_DATA, f"{external} has no images in folders named {', '.join(data.classes)}"
        )
    check_readable(others)
    model = fit_classifier(data, recipe, job.steps, job.work, device)
    spec, forward = find_layers(
        model, ClassifierSpec(arch=arch, preprocessing=Preprocessing(size=recipe.size), locator=locator)
    )
    manifest, files = package_classifier(
        forward, spec, data.classes, data.train, data.validation, recipe.augmentation
    )
    files[spec.file] = dump_weights(model)
    return write_bundle(
        job.output, manifest, files, lambda b: classifier_card(b, data, job.origin, others), job.force
    )


def train_generator(job: Job, recipe: GeneratorRecipe, classifier: Bundle) -> Bundle:
    """Write a bundle of the given classifier with a new generator, encoder, prior and directions."""
    device, preprocessing = job.start(), classifier.classifier.preprocessing
    require_gradients(classifier)
    if classifier.size % 16 or classifier.size < 64:
        raise AlterscopeError(
            Reason.UNSUPPORTED_BY_MODEL,
            f"a generator's size is a multiple of 16 from 64 up, and this classifier's is {classifier.size}",
        )
    data, classifier_text = read_dataset(job.data, classifier.classes), classifier.card
    files = {name: classifier.read(name) for name in CLASSIFIER_FILES}
    model = fit_generator(data, classifier, recipe, job.steps, job.work, device)

    batches = Batches(data.train, preprocessing, recipe.augmentation, CPU)
    encoder = dump_weights(model.encoder)  # a prior's checkpoint fits this one encoder
    prior_steps = min(max(1, job.steps // 4), 3000)
    prior = fit_prior(
        model, batches, prior_steps, recipe.seed, job.work, f"prior-{hashlib.sha256(encoder).hexdigest()[:8]}"
    )
    examples = at_most(DIRECTION_IMAGES * len(data.classes), data.train)
    batch = batches.load(examples, classifier.size, np.random.default_rng(0))
    files |= {
        "generator.safetensors": dump_weights(model.generator),
        "encoder.safetensors": encoder,
        "prior.safetensors": dump_weights(prior),
        "directions.safetensors": safetensors.numpy.save(find_directions(model, Plain(classifier), batch)),
    }
    parts = {"generator": model.generator_spec, "encoder": model.spec, "prior": PRIOR}
    manifest = classifier.manifest.model_copy(update=parts)
    return write_bundle(
        job.output, manifest, files, lambda b: generator_card(b, data, job.origin, classifier_text), job.force
    )
