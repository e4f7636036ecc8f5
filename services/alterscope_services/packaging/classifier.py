"""All that a classifier's bundle holds beside its weights: domain, background and typical confidence."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import safetensors.numpy
import torch
from sklearn.covariance import LedoitWolf
from torch import nn

from alterscope_services.bundles.manifest import ClassifierSpec, Manifest
from alterscope_services.classifier.decision import class_logits, log_odds
from alterscope_services.classifier.domain import describe, strangeness
from alterscope_services.classifier.layers import Layers
from alterscope_services.classifier.network import Classifier
from alterscope_services.datasets.augment import AUGMENTATIONS, augment, to_tensor
from alterscope_services.datasets.dataset import Example, at_most

BACKGROUNDS = 8
BACKGROUND_MEMBERS = 4  # the fewest images in a mean, so that the bundle holds no patient's image
DOMAIN_IMAGES = 400
FALLBACK_LOG_ODDS = 3.0  # about 95%, for a class that no held-out image is called

# One image's planes [1, 3, H, W] to the network's outputs and its descriptor.
Forward = Callable[[np.ndarray], Sequence[np.ndarray]]


def find_layers(model: nn.Module, spec: ClassifierSpec) -> tuple[ClassifierSpec, Forward]:
    layers = Layers(model.eval().requires_grad_(False), spec.preprocessing.size)
    spec = spec.model_copy(update={"inner_layer": layers.find_inner(), "last_layer": layers.find_last()})
    network = Classifier(layers, spec.preprocessing, spec.inner_layer, taps=[])
    return spec, lambda planes: [output.numpy() for output in network(torch.from_numpy(planes))]


def package_classifier(
    forward: Forward,
    spec: ClassifierSpec,
    classes: list[str],
    train: Sequence[Example],
    held_out: Sequence[Example],
    augmentation: str,
) -> tuple[Manifest, dict[str, bytes]]:
    how, rng = spec.preprocessing, np.random.default_rng(0)
    torch.manual_seed(0)

    def measure(examples: Sequence[Example]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The logits of the examples, and the descriptors of them and of an augmented copy of each."""
        outputs, described = [], []
        for image in (to_tensor(example.pixels(how)) for example in examples):
            for view in (image, augment(image, how.size, AUGMENTATIONS[augmentation], rng)):
                planes = view[None].contiguous().numpy()
                output, texture = forward(planes)
                outputs.append(output)
                described.append(describe(planes, texture))
        descriptors = {name: np.concatenate([item[name] for item in described]) for name in described[0]}
        return class_logits(np.concatenate(outputs[::2])), descriptors

    train = at_most(DOMAIN_IMAGES, train)
    logits, descriptors = measure(at_most(DOMAIN_IMAGES, held_out))
    leads = [log_odds(logits[logits.argmax(1) == label], label) for label in range(len(classes))]
    typical = [round(float(np.quantile(lead, 0.25)), 3) if len(lead) else FALLBACK_LOG_ODDS for lead in leads]
    background = summarise(np.stack([example.pixels(how) for example in train]))
    return Manifest(classes=classes, classifier=spec.model_copy(update={"typical_log_odds": typical})), {
        "domain.safetensors": safetensors.numpy.save(fit_domain(measure(train)[1], descriptors)),
        "background.safetensors": safetensors.numpy.save({"images": background}),
    }


def fit_domain(train: dict[str, np.ndarray], held_out: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A Gaussian over each descriptor, scaled so that held-out images lie within distance 1."""
    domain = {}
    for name, values in train.items():
        scale = values.std(0) + 0.1 * values.std(0).mean() + 1e-9  # a dead channel must not dominate
        precision = LedoitWolf().fit(values.astype(np.float64) / scale).precision_ + 1e-9 * np.eye(len(scale))
        domain[f"{name}.mean"] = values.mean(0)
        domain[f"{name}.whitening"] = np.linalg.cholesky(precision) / scale[:, None]
        distances = strangeness(domain, {name: held_out[name]})
        margin = 1 + 2 / np.sqrt(len(distances))  # a few images say little about the edge
        domain[f"{name}.whitening"] /= margin * np.quantile(distances, 0.99) + 1e-9
    return {name: array.astype(np.float32, order="C") for name, array in domain.items()}


def summarise(images: np.ndarray) -> np.ndarray:
    """The means of equally large clusters, made by halving each along its first principal component."""
    clusters = [images]
    while len(clusters) < BACKGROUNDS and len(clusters[-1]) >= 2 * BACKGROUND_MEMBERS:
        clusters = list(itertools.chain.from_iterable(map(_halve, clusters)))
    return np.stack([cluster.mean(0).round().astype(np.uint8) for cluster in clusters])


def _halve(images: np.ndarray) -> list[np.ndarray]:
    thumbnails = images[:, ::8, ::8].reshape(len(images), -1).astype(np.float32)
    component = np.linalg.svd(thumbnails - thumbnails.mean(0), full_matrices=False).U[:, 0]
    return np.array_split(images[component.argsort()], 2)
