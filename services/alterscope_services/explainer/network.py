"""The gradient of a classifier's logits at one of its layers, as a network that an engine can run."""

import torch
from torch import Tensor, nn

from alterscope_services.bundles.bundle import Bundle
from alterscope_services.classifier.layers import Layers
from alterscope_services.classifier.network import load_model
from alterscope_services.engines.backward import Differentiating


class Gradient(Differentiating):
    """A layer's output and weights [N, outputs] to the gradient of the outputs' weighted sum."""

    def __init__(self, rest: nn.Module) -> None:
        super().__init__()
        self.rest = rest

    def forward(self, features: Tensor, weights: Tensor) -> Tensor:
        with torch.enable_grad():
            features = features.detach().requires_grad_()
            return torch.autograd.grad(self.rest(features), features, weights)[0]


def build_gradient(bundle: Bundle, layer: str) -> tuple[nn.Module, list[tuple[int, ...]]]:
    layers = Layers(load_model(bundle), bundle.size)
    return Gradient(layers.after(layer)), [
        layers.shape(layer),
        (1 if bundle.classifier.one_logit else len(bundle.classes),),
    ]
