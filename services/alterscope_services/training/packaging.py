"""All that a classifier's bundle holds beside its weights: layers, domain, background, typical confidence."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import safetensors.numpy
import torch
from sklearn.covariance import LedoitWolf
from torch import Tensor, nn

from alterscope_services.bundles.manifest import ClassifierSpec, Manifest, Preprocessing
from alterscope_services.bundles.weights import dump_weights
from alterscope_services.classifier.decision import log_odds
from alterscope_services.classifier.layers import Layers
from alterscope_services.classifier.network import Classifier
from alterscope_services.classifier.scoring import strangeness
from alterscope_services.training.augment import AUGMENTATIONS, augment, to_tensor
from alterscope_services.training.dataset import Dataset, Example, at_most

BACKGROUNDS = 8
BACKGROUND_MEMBERS = 4  # the fewest images in a mean, so that the bundle holds no patient's image
DOMAIN_IMAGES = 400
DOMAIN_MARGIN = 1.15  # beyond the strangest 1% of held-out and augmented images


def package_classifier(
    model: nn.Module, arch: str, preprocessing: Preprocessing, data: Dataset, augmentation: str
) -> tuple[Manifest, dict[str, bytes]]:
    layers = Layers(model.eval().requires_grad_(False), preprocessing.size)
    inner, last = layers.find_inner(), layers.find_last()
    network = Classifier(layers, preprocessing, inner, taps=[])
    rng = np.random.default_rng(0)

    def measure(examples: Sequence[Example]) -> tuple[np.ndarray, np.ndarray]:
        """The logits of the examples, and the descriptors of them and of an augmented copy of each."""
        images = (to_tensor(example.pixels(preprocessing)) for example in examples)
        pairs = (
            [image, augment(image, preprocessing.size, AUGMENTATIONS[augmentation], rng)] for image in images
        )
        logits, descriptors = _run(network, pairs)
        return logits[::2], descriptors

    torch.manual_seed(0)
    train, validation = at_most(DOMAIN_IMAGES, data.train), at_most(DOMAIN_IMAGES, data.validation)
    logits, held_out = measure(validation)
    labels = np.array([example.label for example in validation])
    typical = [float(np.median(log_odds(logits[labels == k], k))) for k in range(len(data.classes))]
    spec = ClassifierSpec(
        arch=arch, preprocessing=preprocessing, inner_layer=inner, last_layer=last, typical_log_odds=typical
    )
    background = summarise(np.stack([example.pixels(preprocessing) for example in train]))
    return Manifest(classes=data.classes, classifier=spec), {
        "classifier.safetensors": dump_weights(model),
        "domain.safetensors": safetensors.numpy.save(fit_domain(measure(train)[1], held_out)),
        "background.safetensors": safetensors.numpy.save({"images": background}),
    }


def fit_domain(descriptors: np.ndarray, held_out: np.ndarray) -> dict[str, np.ndarray]:
    """A Gaussian over the training descriptors, scaled so that held-out ones lie within distance 1."""
    scale = descriptors.std(0) + 0.1 * descriptors.std(0).mean()  # a dead channel must not dominate
    gaussian = LedoitWolf().fit(descriptors / scale)
    domain = {
        "mean": descriptors.mean(0),
        "whitening": np.linalg.cholesky(gaussian.precision_) / scale[:, None],
    }
    domain["whitening"] /= DOMAIN_MARGIN * np.quantile(strangeness(domain, held_out), 0.99)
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


@torch.no_grad()
def _run(network: nn.Module, batches: Iterable[list[Tensor]]) -> list[np.ndarray]:
    outputs = [network(torch.stack(batch)) for batch in batches]
    return [torch.cat(parts).numpy() for parts in zip(*outputs, strict=True)]
