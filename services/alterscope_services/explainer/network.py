"""The gradient of a classifier's logits at one of its layers, as a network that an engine can run."""

import torch
from torch import Tensor, nn

from alterscope_services.classifier.network import Classifier, Logits, build_classifier, open_layers, pool
from alterscope_services.classifier.scoring import PIXELS
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.heads import Head
from alterscope_services.core.engines.backward import Differentiating


class Gradient(Differentiating):
    """A layer's output and weights [N, outputs] to the gradient of the outputs' weighted sum."""

    def __init__(self, rest: nn.Module) -> None:
        super().__init__()
        self.rest = rest

    def forward(self, features: Tensor, weights: Tensor, *pixels: Tensor) -> Tensor:
        with torch.enable_grad():
            features = features.detach().requires_grad_()
            return torch.autograd.grad(self.rest(features, *pixels), features, weights)[0]


def build_gradient(bundle: Bundle, layer: str) -> tuple[nn.Module, list[tuple[int, ...]]]:
    layers = open_layers(bundle)
    return Gradient(layers.after(layer)), [layers.shape(layer), (bundle.head.outputs,)]


def build_gradient_anywhere(bundle: Bundle, layer: str) -> tuple[nn.Module, list[tuple[int, ...]]]:
    """For a layer that may have a shortcut round it. It takes the normalised image as well."""
    layers = open_layers(bundle)
    return Gradient(layers.around(layer)), [layers.shape(layer), (bundle.head.outputs,), layers.shape(PIXELS)]


class Saliency(Differentiating):
    """A whole classifier and its gradient at the pixels, in one pass.

    Takes images in 0..1 and weights [N, outputs]; weights of zero stand for the class of the largest logit.
    Returns the outputs, the domain check's descriptor, and the gradient at the normalised pixels.
    """

    class_weights: Tensor

    def __init__(self, classifier: Classifier, head: Head) -> None:
        super().__init__()
        self.classifier = classifier
        self.logits = Logits(head)
        self.register_buffer("class_weights", torch.tensor(head.gradient_weights), persistent=False)

    def forward(self, images: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        with torch.enable_grad():
            pixels = self.classifier.normalise(images).requires_grad_()
            outputs, described = self.classifier.tapped(pixels)
        scores = outputs.detach()
        leading = self.class_weights[self.logits(scores).argmax(1)]
        weights = torch.where(weights.abs().sum(1, keepdim=True) > 0, weights, leading)
        return scores, pool(described.detach()), torch.autograd.grad(outputs, pixels, weights)[0]


def build_saliency(bundle: Bundle) -> tuple[nn.Module, list[tuple[int, ...]]]:
    classifier, shapes = build_classifier(bundle)
    return Saliency(classifier, bundle.head), [*shapes, (bundle.head.outputs,)]
