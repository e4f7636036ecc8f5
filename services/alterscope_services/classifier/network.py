"""A bundle's classifier as a PyTorch network."""

import timm
import torch
from torch import Tensor, nn

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.bundles.bundle import Bundle
from alterscope_services.bundles.manifest import Preprocessing
from alterscope_services.bundles.weights import load_weights
from alterscope_services.classifier.layers import Layers, pool


class Normalise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(preprocessing.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(preprocessing.std).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class Classifier(nn.Module):
    """Images [N, 3, H, W] in 0..1 to the logits, a descriptor for the domain check, and layers' outputs."""

    def __init__(self, layers: Layers, preprocessing: Preprocessing, described: str, taps: list[str]) -> None:
        super().__init__()
        self.normalise = Normalise(preprocessing)
        self.tapped = layers.tap([described, *taps])

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        logits, described, *features = self.tapped(self.normalise(images))
        return logits, pool(described), *features


def load_model(bundle: Bundle) -> nn.Module:
    """The frozen timm model, which takes normalised images."""
    arch = bundle.classifier.arch
    if not timm.is_model(arch):
        raise AlterscopeError(
            Reason.UNSUPPORTED_BY_MODEL,
            f"model {bundle.name!r} is a {arch}, which this timm lacks; upgrade timm",
        )
    return load_weights(timm.create_model(arch, num_classes=len(bundle.classes)), bundle, "classifier")


def load_plain(bundle: Bundle) -> nn.Module:
    """The frozen classifier, from images in 0..1 to logits."""
    return nn.Sequential(Normalise(bundle.classifier.preprocessing), load_model(bundle))


def build_classifier(bundle: Bundle, *taps: str) -> tuple[nn.Module, list[tuple[int, ...]]]:
    spec = bundle.classifier
    layers = Layers(load_model(bundle), bundle.size)
    return Classifier(layers, spec.preprocessing, spec.inner_layer, list(taps)), [
        (3, bundle.size, bundle.size)
    ]
