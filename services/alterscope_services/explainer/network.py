"""The gradient of a classifier's logits at one of its layers, as a network that an engine can run."""

import torch
from torch import Tensor, nn

from alterscope_services.bundles.bundle import Bundle
from alterscope_services.classifier.layers import Layers
from alterscope_services.classifier.network import load_model


class Gradient(nn.Module):
    """A layer's output and one-hot classes [N, classes] to the gradient of those classes' logits."""

    def __init__(self, rest: nn.Module) -> None:
        super().__init__()
        self.rest = rest

    def forward(self, features: Tensor, classes: Tensor) -> Tensor:
        with torch.enable_grad():
            features = features.detach().requires_grad_()
            return torch.autograd.grad(self.rest(features), features, classes)[0]


def build_gradient(bundle: Bundle, layer: str) -> tuple[nn.Module, list[tuple[int, ...]]]:
    layers = Layers(load_model(bundle), bundle.size)
    return Gradient(layers.after(layer)), [layers.shape(layer), (len(bundle.classes),)]
