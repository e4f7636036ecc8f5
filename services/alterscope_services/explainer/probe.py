"""One image under one classifier: all that an attribution method may ask of them."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from alterscope_services.bundles.bundle import Bundle
from alterscope_services.classifier.scoring import PIXELS, Pass, run_classifier
from alterscope_services.engines.engine import Engines
from alterscope_services.engines.network import Network
from alterscope_services.imaging.arrays import to_planes


@dataclass(frozen=True)
class Probe:
    engines: Engines
    bundle: Bundle
    image: np.ndarray  # uint8 [H, W, 3]
    target: int
    layer: str
    outputs: dict[str, np.ndarray]  # of the layers in one pass over the image

    @property
    def features(self) -> np.ndarray:
        """The layer's output for the image, without a batch axis."""
        return self.outputs[self.layer][0]

    def logits(self, images: np.ndarray) -> np.ndarray:
        """The target's logit for each of the uint8 images [N, H, W, 3]. A single output z gives +z or -z."""
        logits = run_classifier(self.engines, self.bundle, images).logits[:, self.target]
        return 2 * logits if self.bundle.classifier.one_logit else logits

    def gradients(self, features: np.ndarray) -> np.ndarray:
        """The gradient of the target's logit at the layer, for each of its outputs `features` [N, ...]."""
        engine = self.engines[Network(self.bundle, "explainer.network:build_gradient", (self.layer,))]
        return engine(features, _weights(self.bundle, self.target).repeat(len(features), 0))[0]

    def own_gradient(self) -> np.ndarray:
        """The gradient for the image itself. Unlike `gradients`, this works inside a residual block."""
        if self.layer in (PIXELS, self.bundle.classifier.inner_layer, self.bundle.classifier.last_layer):
            return self.gradients(self.features[None])[0]
        engine = self.engines[
            Network(self.bundle, "explainer.network:build_gradient_anywhere", (self.layer,))
        ]
        return engine(self.features[None], _weights(self.bundle, self.target), self.outputs[PIXELS])[0][0]

    @property
    def background(self) -> np.ndarray:
        """The layer's output for each of the bundle's background images."""
        return _background(self.engines, self.bundle, self.layer)


def run_with_gradient(engines: Engines, bundle: Bundle, image: np.ndarray, target: int | None) -> Pass:
    """As `run_classifier`, but the features at the pixels are the gradient there. This spares a pass."""
    planes, engine = to_planes(image[None]), engines[Network(bundle, "explainer.network:build_saliency")]
    outputs, texture, gradient = engine(planes, _weights(bundle, target or 0) * (target is not None))
    return Pass(bundle, planes, outputs, texture, {PIXELS: gradient})


def _weights(bundle: Bundle, target: int) -> np.ndarray:
    """The weights [1, outputs] that make the network's outputs into the target's logit."""
    table = np.array([[-1], [1]]) if bundle.classifier.one_logit else np.eye(len(bundle.classes))
    return table[[target]].astype(np.float32)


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
