"""One forward pass of a classifier, which gives the prediction, the domain check and feature maps."""

import functools
from dataclasses import dataclass

import numpy as np

from alterscope.errors import AlterscopeError, Reason
from alterscope.v1.common_pb2 import Scores
from alterscope_services.bundles.bundle import Bundle
from alterscope_services.classifier.decision import class_logits
from alterscope_services.engines.engine import Engines, Network
from alterscope_services.imaging.fit import to_planes

PIXELS = "pixels"  # the name of the classifier's normalised input


@dataclass(frozen=True)
class Pass:
    logits: np.ndarray  # [N, classes]
    strangeness: np.ndarray  # [N]; above 1 is outside the domain
    features: dict[str, np.ndarray]  # by layer

    def scores(self) -> list[Scores]:
        pairs = zip(self.logits.tolist(), self.strangeness.tolist(), strict=True)
        return [Scores(logits=logits, strangeness=strangeness) for logits, strangeness in pairs]


def run_classifier(engines: Engines, bundle: Bundle, images: np.ndarray, layer: str = PIXELS) -> Pass:
    """Score uint8 images [N, H, W, 3]. The result's features include `layer`."""
    spec = bundle.classifier
    usual = (PIXELS, spec.inner_layer, spec.last_layer)
    taps = () if spec.library == "onnx" else usual if layer in usual else (layer,)
    network = Network(
        bundle, "classifier.network:build_classifier", taps, stored=spec.file if not taps else ""
    )
    outputs, descriptors, *features = engines[network](to_planes(images))
    logits = class_logits(outputs)
    if not np.isfinite(logits).all():
        raise AlterscopeError(
            Reason.DAMAGED_BUNDLE, f"model {bundle.name!r} gives logits that aren't numbers"
        )
    return Pass(logits, strangeness(_domain(bundle), descriptors), dict(zip(taps, features, strict=True)))


def require_gradients(bundle: Bundle) -> None:
    if bundle.classifier.library == "onnx":
        raise AlterscopeError(
            Reason.UNSUPPORTED_BY_MODEL,
            f"this needs gradients, and model {bundle.name!r} is an ONNX file, which only runs forward; "
            "lime and counterfactuals work on it",
        )


def strangeness(domain: dict[str, np.ndarray], descriptors: np.ndarray) -> np.ndarray:
    """The Mahalanobis distance from the training images, scaled so that 1 is the edge of the domain."""
    return np.linalg.norm(np.einsum("nc,cd->nd", descriptors - domain["mean"], domain["whitening"]), axis=1)


@functools.cache
def _domain(bundle: Bundle) -> dict[str, np.ndarray]:
    return bundle.arrays("domain")
