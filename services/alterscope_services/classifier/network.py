"""A bundle's classifier as a PyTorch network."""

from typing import Any

import timm
import torch
import torchvision
from torch import Tensor, nn

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.classifier.layers import Layers, pool
from alterscope_services.classifier.scoring import require_gradients
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.heads import Head, choose_head
from alterscope_services.core.bundles.manifest import ClassifierSpec, Preprocessing
from alterscope_services.core.bundles.weights import load_weights


class Normalise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.bgr = preprocessing.bgr
        self.register_buffer("mean", torch.tensor(preprocessing.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(preprocessing.std).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return ((images.flip(1) if self.bgr else images) - self.mean) / self.std


class Classifier(nn.Module):
    """Images [N, 3, H, W] in 0..1 to the logits, a descriptor for the domain check, and layers' outputs."""

    def __init__(self, layers: Layers, preprocessing: Preprocessing, described: str, taps: list[str]) -> None:
        super().__init__()
        self.normalise = Normalise(preprocessing)
        self.tapped = layers.tap([described, *taps])

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        logits, described, *features = self.tapped(self.normalise(images))
        return logits, pool(described), *features


class Logits(nn.Module):
    """`Head.logits` for tensors."""

    matrix: Tensor
    offsets: Tensor

    def __init__(self, head: Head) -> None:
        super().__init__()
        for name, values in zip(("matrix", "offsets"), head.affine, strict=True):
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs @ self.matrix + self.offsets


class Plain(nn.Sequential):
    """Images in 0..1 to one logit for each class."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(Normalise(bundle.classifier.preprocessing), load_model(bundle), Logits(bundle.head))


def create_model(spec: ClassifierSpec, classes: int) -> nn.Module:
    """The architecture with fresh weights. It takes normalised images."""
    outputs = choose_head(spec, [""] * classes).outputs
    if spec.library == "torchvision":
        return torchvision.models.get_model(spec.arch, num_classes=outputs)
    if not timm.is_model(spec.arch):
        raise AlterscopeError(Reason.UNSUPPORTED_BY_MODEL, f"this timm has no {spec.arch}; upgrade it")
    return timm.create_model(spec.arch, num_classes=outputs, **sizing(spec.arch, spec.preprocessing.size))


def sizing(arch: str, size: int) -> dict[str, Any]:
    """timm's argument for a network, such as a transformer, that has its input size built in."""
    return {"img_size": size} if timm.get_pretrained_cfg_value(arch, "fixed_input_size") else {}


def load_model(bundle: Bundle) -> nn.Module:
    require_gradients(bundle)
    return load_weights(create_model(bundle.classifier, len(bundle.classes)), bundle, "classifier")


def build_classifier(bundle: Bundle, *taps: str) -> tuple[Classifier, list[tuple[int, ...]]]:
    spec = bundle.classifier
    layers = Layers(load_model(bundle), bundle.size)
    classifier = Classifier(layers, spec.preprocessing, spec.inner_layer, list(taps))
    return classifier, [(3, bundle.size, bundle.size)]
