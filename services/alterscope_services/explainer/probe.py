"""One image under one classifier: all that an attribution method may ask of them."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from alterscope_services.classifier.scoring import PIXELS, Pass, run_classifier
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.engines.engine import Engines
from alterscope_services.core.engines.network import Blueprint, Network
from alterscope_services.core.imaging.arrays import to_planes

GRADIENT = Blueprint("gradient", f"{__package__}.network:build_gradient", gradient=True, sampled=True)
GRADIENT_ANYWHERE = Blueprint(
    "gradient_anywhere", f"{__package__}.network:build_gradient_anywhere", gradient=True
)
SALIENCY = Blueprint("saliency", f"{__package__}.network:build_saliency", gradient=True)


@dataclass(frozen=True)
class Probe:
    engines: Engines
    bundle: Bundle
    image: np.ndarray  # uint8 [H, W, 3]
    target: int
    layer: str
    forward: Pass  # over the image

    @property
    def features(self) -> np.ndarray:
        """The layer's output for the image, without a batch axis."""
        return self.forward.features[self.layer][0]

    def logits(self, images: np.ndarray) -> np.ndarray:
        """The number that is explained, for each of the uint8 images [N, H, W, 3]."""
        return run_classifier(self.engines, self.bundle, images).outputs @ self._weights[0]

    def gradients(self, features: np.ndarray) -> np.ndarray:
        """The gradient of the target's logit at the layer, for each of its outputs `features` [N, ...]."""
        engine = self.engines[Network(self.bundle, GRADIENT, (self.layer,))]
        return engine(features, self._weights.repeat(len(features), 0))[0]

    def own_gradient(self) -> np.ndarray:
        """The gradient for the image itself. Unlike `gradients`, this works inside a residual block."""
        if self.layer in self.forward.gradients:
            return self.forward.gradients[self.layer][0]
        if self.layer in (PIXELS, self.bundle.classifier.inner_layer, self.bundle.classifier.last_layer):
            return self.gradients(self.features[None])[0]
        engine = self.engines[Network(self.bundle, GRADIENT_ANYWHERE, (self.layer,))]
        return engine(self.features[None], self._weights, self.forward.features[PIXELS])[0][0]

    @property
    def background(self) -> np.ndarray:
        """The layer's output for each of the bundle's background images."""
        return _background(self.engines, self.bundle, self.layer)

    @property
    def _weights(self) -> np.ndarray:
        return self.bundle.head.gradient_weights[[self.target]]


def run_with_gradient(engines: Engines, bundle: Bundle, image: np.ndarray, target: int | None) -> Pass:
    """A pass that gives the gradient at the pixels as well, by default for the leading class."""
    planes = to_planes(image[None])
    head = bundle.head
    if target is None and not head.gives_probabilities:  # values don't compete, so no pass need choose
        target = int(head.decide(np.zeros(head.outputs)))
    weights = np.zeros((1, head.outputs), np.float32) if target is None else head.gradient_weights[[target]]
    outputs, texture, gradient = engines[Network(bundle, SALIENCY)](planes, weights)
    return Pass(bundle, planes, outputs, texture, gradients={PIXELS: gradient})


@functools.lru_cache(maxsize=16)
def _background(engines: Engines, bundle: Bundle, layer: str) -> np.ndarray:
    return run_classifier(engines, bundle, bundle.arrays("background")["images"], layer).features[layer]


def as_grid(features: np.ndarray) -> np.ndarray:
    """A layer's output as [C, h, w], whether it is that already, is [h, w, C], or is tokens [T, C]."""
    if features.ndim == 2:
        side = math.isqrt(len(features))  # class and register tokens come first, and have no place
        features = features[-side * side :].reshape(side, side, -1)
    elif features.shape[1] == features.shape[2]:
        return features
    return features.transpose(2, 0, 1)
