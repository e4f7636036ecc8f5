"""All that a classifier's bundle holds beside its weights: domain, background, typical confidence, audit."""

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F

from alterscope_services.classifier.domain import describe
from alterscope_services.classifier.network import Classifier, layers_of
from alterscope_services.core.bundles.heads import choose_head
from alterscope_services.core.bundles.manifest import ClassifierSpec, Manifest, Preprocessing
from alterscope_services.core.imaging.arrays import to_planes

if TYPE_CHECKING:
    from alterscope_services.offline.datasets.dataset import Example

BACKGROUNDS = 8
BACKGROUND_MEMBERS = 4  # the fewest images in a mean, so that the bundle holds no patient's image
DOMAIN_IMAGES = 400
FALLBACK_LOG_ODDS = 3.0  # about 95%, for a class that no held-out image is called

# One image's planes [1, 3, H, W] to the network's outputs and its descriptor.
type Forward = Callable[[np.ndarray], Sequence[np.ndarray]]


def find_layers(model: nn.Module, spec: ClassifierSpec) -> tuple[ClassifierSpec, Forward]:
    layers = layers_of(model.eval().requires_grad_(False), spec.preprocessing)
    found = {"inner_layer": layers.find_inner(), "last_layer": layers.find_last()}
    spec = spec.model_copy(update=found | {"last_norm": layers.find_last_norm()})
    network = Classifier(layers, spec.preprocessing, spec.inner_layer, taps=[])
    return spec, lambda planes: [output.numpy() for output in network(torch.from_numpy(planes))]


def bare_manifest(spec: ClassifierSpec, classes: list[str]) -> Manifest:
    """For a model of which no images are known."""
    typical = [FALLBACK_LOG_ODDS] * len(classes)
    return Manifest(classes=classes, classifier=spec.model_copy(update={"typical_log_odds": typical}))


def package_classifier(
    forward: Forward,
    spec: ClassifierSpec,
    classes: list[str],
    train: Sequence[Example],
    held_out: Sequence[Example],
    augmentation: str,
) -> tuple[Manifest, dict[str, bytes]]:
    # These load scikit-learn, which a model without examples shouldn't wait for.
    from alterscope_services.audit.stored import survey
    from alterscope_services.offline.datasets.dataset import at_most
    from alterscope_services.offline.packaging.domain import fit_domain

    how, rng = spec.preprocessing, np.random.default_rng(0)
    head = choose_head(spec, classes)

    def measure(images: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The logits of the images, and the descriptors of them and of an augmented copy of each."""
        outputs, described = [], []
        for image in images:
            for planes in (to_planes(image[None]), _augmented(image, how, augmentation, rng)):
                output, texture = forward(planes)
                outputs.append(output)
                described.append(describe(planes, texture))
        descriptors = {name: np.concatenate([item[name] for item in described]) for name in described[0]}
        return head.logits(np.concatenate(outputs[::2])), descriptors

    def score(images: np.ndarray) -> np.ndarray:
        return head.logits(np.concatenate([forward(to_planes(image[None]))[0] for image in images]))

    images, held_images = (
        np.stack([example.pixels(how) for example in at_most(DOMAIN_IMAGES, examples)])
        for examples in (train, held_out)
    )
    (logits, descriptors), (held_logits, held_descriptors) = measure(images), measure(held_images)
    margins = [head.margin(held_logits, label) for label in range(len(classes))]
    typical = [_typical(margin[margin > 0]) for margin in margins]
    return Manifest(classes=classes, classifier=spec.model_copy(update={"typical_log_odds": typical})), {
        "domain.safetensors": safetensors.numpy.save(fit_domain(descriptors, held_descriptors)),
        "background.safetensors": safetensors.numpy.save({"images": summarise(images)}),
        **survey(head, score, np.concatenate([images, held_images]), np.concatenate([logits, held_logits])),
    }


def _augmented(
    image: np.ndarray, how: Preprocessing, augmentation: str, rng: np.random.Generator
) -> np.ndarray:
    """Planes [1, 3, H, W] that the model could be given."""
    from alterscope_services.offline.datasets.augment import AUGMENTATIONS, augment, to_tensor

    side = max(how.shape)
    square = to_tensor(Image.fromarray(image).resize((side, side)))
    with torch.random.fork_rng(devices=[]):  # under `wrap`, the generator is the user's own
        torch.default_generator.manual_seed(int(rng.integers(2**31)))
        view = augment(square, side, AUGMENTATIONS[augmentation], rng)[None]
    if how.drops_colour:
        view = view.mean(1, keepdim=True).expand(-1, 3, -1, -1)
    return F.interpolate(view, how.shape, mode="bilinear", antialias=True).contiguous().numpy()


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
