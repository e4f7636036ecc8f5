"""All that a classifier's bundle holds beside its weights: domain, background and typical confidence."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import safetensors.numpy
import torch
from torch import nn

from alterscope_services.classifier.domain import describe
from alterscope_services.classifier.network import Classifier, layers_of
from alterscope_services.core.bundles.heads import choose_head
from alterscope_services.core.bundles.manifest import ClassifierSpec, Manifest
from alterscope_services.offline.datasets.augment import AUGMENTATIONS, augment, to_tensor
from alterscope_services.offline.datasets.dataset import Example, at_most
from alterscope_services.offline.packaging.domain import fit_domain

BACKGROUNDS = 8
BACKGROUND_MEMBERS = 4  # the fewest images in a mean, so that the bundle holds no patient's image
DOMAIN_IMAGES = 400
FALLBACK_LOG_ODDS = 3.0  # about 95%, for a class that no held-out image is called

# One image's planes [1, 3, H, W] to the network's outputs and its descriptor.
Forward = Callable[[np.ndarray], Sequence[np.ndarray]]


def find_layers(model: nn.Module, spec: ClassifierSpec) -> tuple[ClassifierSpec, Forward]:
    layers = layers_of(model.eval().requires_grad_(False), spec.preprocessing)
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
    head = choose_head(spec, classes)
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
        return head.logits(np.concatenate(outputs[::2])), descriptors

    train = at_most(DOMAIN_IMAGES, train)
    logits, descriptors = measure(at_most(DOMAIN_IMAGES, held_out))
    margins = [head.margin(logits, label) for label in range(len(classes))]
    typical = [_typical(margin[margin > 0]) for margin in margins]
    background = summarise(np.stack([example.pixels(how) for example in train]))
    return Manifest(classes=classes, classifier=spec.model_copy(update={"typical_log_odds": typical})), {
        "domain.safetensors": safetensors.numpy.save(fit_domain(measure(train)[1], descriptors)),
        "background.safetensors": safetensors.numpy.save({"images": background}),
    }


def _typical(margins: np.ndarray) -> float:
    return round(float(np.quantile(margins, 0.25)), 3) if len(margins) else FALLBACK_LOG_ODDS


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
