"""One image under one classifier: all that an attribution method may ask of them."""

import weakref
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter

from alterscope_services.classifier.scoring import PIXELS, Pass, run_classifier, usual_layers
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.engines.batching import Engine
from alterscope_services.core.engines.engine import Engines
from alterscope_services.core.engines.network import Blueprint, Network
from alterscope_services.core.imaging.arrays import resize_map, to_planes

BLUR = 1 / 8  # of the image's side; a mean of real images is about as featureless


def _gradient_blueprint(kind: str, sampled: bool = False) -> Blueprint:
    builder = f"{__package__}.network:build_{kind}"
    return Blueprint(kind, builder, "classifier", gradient=True, sampled=sampled)


GRADIENT = _gradient_blueprint("gradient", sampled=True)
GRADIENT_ANYWHERE = _gradient_blueprint("gradient_anywhere")
SALIENCY = _gradient_blueprint("saliency")

_BACKGROUNDS = weakref.WeakKeyDictionary[Engines, dict[tuple[Bundle, str], np.ndarray]]()


@dataclass(frozen=True)
class Probe:
    engines: Engines
    bundle: Bundle
    image: np.ndarray  # uint8 [H, W, 3]
    target: int
    layer: str
    forward: Pass  # over the image
    baseline: np.ndarray | None = None  # an image in place of the bundle's background
    rival: int | None = None  # a class whose logit is taken from the target's

    @property
    def features(self) -> np.ndarray:
        """The layer's output for the image, with its channels first and no batch axis."""
        return self.forward.features[self.layer][0]

    def as_grid(self, features: np.ndarray) -> np.ndarray:
        """Anything of the shape of `features` as [C, h, w]. Class and register tokens have no place."""
        first, rows, columns = self.forward.grids[self.layer]
        return features.reshape(len(features), -1)[:, first : first + rows * columns].reshape(
            -1, rows, columns
        )

    def as_map(self, cells: np.ndarray) -> np.ndarray:
        """Values [h, w] at the image's size."""
        height, width, _ = self.image.shape
        return resize_map(cells, width, height)

    def logits(self, images: np.ndarray) -> np.ndarray:
        """The number that is explained, for each of the uint8 images [N, H, W, 3]."""
        return run_classifier(self.engines, self.bundle, images).outputs @ self._weights[0]

    def gradients(self, features: np.ndarray) -> np.ndarray:
        """The gradient of the target's logit at the layer, for each of its outputs `features` [N, ...]."""
        return self._engine(GRADIENT)(features, self._weights.repeat(len(features), 0))[0]

    def own_gradient(self) -> np.ndarray:
        """The gradient for the image itself. Unlike `gradients`, this works inside a residual block."""
        if self.layer in self.forward.gradients:
            return self.forward.gradients[self.layer][0]
        if self.layer in usual_layers(self.bundle):
            return self.gradients(self.features[None])[0]
        engine = self._engine(GRADIENT_ANYWHERE)
        return engine(self.features[None], self._weights, self.forward.features[PIXELS])[0][0]

    def background(self) -> np.ndarray:
        """The layer's output for each of SHAP's baselines."""
        if self.baseline is not None:
            return self._features_of(self.baseline[None])
        if not self.bundle.has("background"):
            return self._features_of(blurred(self.image)[None])
        if self.layer not in usual_layers(self.bundle):
            return self._features_of(self.bundle.arrays("background")["images"])
        known, key = _BACKGROUNDS.setdefault(self.engines, {}), (self.bundle, self.layer)
        if key not in known:
            known[key] = self._features_of(self.bundle.arrays("background")["images"])
        return known[key]

    def _features_of(self, images: np.ndarray) -> np.ndarray:
        return run_classifier(self.engines, self.bundle, images, self.layer).features[self.layer]

    def _engine(self, blueprint: Blueprint) -> Engine:
        occasional = self.layer not in usual_layers(self.bundle)
        return self.engines[Network(self.bundle, blueprint, (self.layer,), occasional=occasional)]

    @property
    def _weights(self) -> np.ndarray:
        weights = self.bundle.head.gradient_weights
        return weights[[self.target]] - (0 if self.rival is None else weights[[self.rival]])


def blurred(image: np.ndarray) -> np.ndarray:
    """The image with its colours and shading, and none of its structures."""
    return np.asarray(Image.fromarray(image).filter(ImageFilter.GaussianBlur(BLUR * min(image.shape[:2]))))


def run_with_gradient(engines: Engines, bundle: Bundle, image: np.ndarray, target: int | None) -> Pass:
    """A pass that gives the gradient at the pixels as well, by default for the leading class."""
    planes = to_planes(image[None])
    head = bundle.head
    if target is None and not head.gives_probabilities:  # values don't compete, so no pass need choose
        target = int(head.decide(np.zeros(head.outputs)))
    weights = np.zeros((1, head.outputs), np.float32) if target is None else head.gradient_weights[[target]]
    outputs, texture, gradient = engines[Network(bundle, SALIENCY)](planes, weights)
    return Pass(bundle, planes, outputs, texture, gradients={PIXELS: gradient})
