"""The gradient of a classifier's logits at one of its layers, as a network that an engine can run."""

import torch
from torch import Tensor, nn

from alterscope_services.bundles.bundle import Bundle
from alterscope_services.classifier.layers import Layers, pool
from alterscope_services.classifier.network import Classifier, build_classifier, load_model
from alterscope_services.classifier.scoring import PIXELS
from alterscope_services.engines.backward import Differentiating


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
    layers = Layers(load_model(bundle), bundle.size)
    return Gradient(layers.after(layer)), [layers.shape(layer), _outputs(bundle)]


def build_gradient_anywhere(bundle: Bundle, layer: str) -> tuple[nn.Module, list[tuple[int, ...]]]:
    """For a layer that may have a shortcut round it. It takes the normalised image as well."""
    layers = Layers(load_model(bundle), bundle.size)
    return Gradient(layers.around(layer)), [layers.shape(layer), _outputs(bundle), layers.shape(PIXELS)]


class Saliency(Differentiating):
    """A whole classifier and its gradient at the pixels, in one pass.

    Takes images in 0..1 and weights [N, outputs]; weights of zero stand for the predicted class.
    Returns the outputs, the domain check's descriptor, and the gradient at the normalised pixels.
    """

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, images: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        with torch.enable_grad():
            pixels = self.classifier.normalise(images).requires_grad_()
            outputs, described = self.classifier.tapped(pixels)
        scores = outputs.detach()
        best = scores.argmax(1, keepdim=True) == torch.arange(scores.shape[1], device=scores.device)
        predicted = torch.where(scores > 0, 1.0, -1.0) if scores.shape[1] == 1 else best.float()
        weights = weights + predicted * (1 - weights.abs().sum(1, keepdim=True))
        return scores, pool(described.detach()), torch.autograd.grad(outputs, pixels, weights)[0]


def build_saliency(bundle: Bundle) -> tuple[nn.Module, list[tuple[int, ...]]]:
    classifier, shapes = build_classifier(bundle)
    return Saliency(classifier), [*shapes, _outputs(bundle)]


def _outputs(bundle: Bundle) -> tuple[int]:
    return (1 if bundle.classifier.one_logit else len(bundle.classes),)
