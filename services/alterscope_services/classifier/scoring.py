"""One forward pass of a classifier, which gives the prediction, the domain check and feature maps."""

import functools
from dataclasses import dataclass, field

import numpy as np

from alterscope.errors import AlterscopeError, Reason
from alterscope.v1.common_pb2 import Scores
from alterscope_services.classifier.domain import compress_texture, describe, ood_score
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.engines.engine import Engines
from alterscope_services.core.engines.network import Blueprint, Network
from alterscope_services.core.imaging.arrays import to_planes

PIXELS = "pixels"  # the name of the classifier's normalised input
MAGNIFICATION = "magnification"  # the part of a bundle that tells close-ups
CLASSIFIER = Blueprint("classifier", f"{__package__}.network:build_classifier", "classifier", exported=True)


@dataclass(frozen=True)
class Pass:
    bundle: Bundle
    planes: np.ndarray  # the images [N, 3, H, W]
    outputs: np.ndarray
    texture: np.ndarray  # [N, D], for the domain check
    features: dict[str, np.ndarray] = field(default_factory=dict)  # by layer, with the channels first
    grids: dict[str, np.ndarray] = field(default_factory=dict)  # by layer: the first cell, rows and columns
    gradients: dict[str, np.ndarray] = field(default_factory=dict)  # of the target's logit, by layer

    @property
    def logits(self) -> np.ndarray:
        """[N, classes]"""
        if not np.isfinite(self.outputs).all():
            raise AlterscopeError(
                Reason.DAMAGED_BUNDLE, f"model {self.bundle.name!r} gives logits that aren't numbers"
            )
        return self.bundle.head.logits(self.outputs)

    def scores(self) -> list[Scores]:
        scores = [Scores(logits=row) for row in self.logits.tolist()]
        if self.bundle.has("domain"):
            descriptors = describe(self.planes, self.texture)
            distances = ood_score(_arrays(self.bundle, "domain"), descriptors, self.outputs)
            for score, distance in zip(scores, distances.tolist(), strict=True):
                score.strangeness = distance
        if self.bundle.has(MAGNIFICATION):
            fitted = _arrays(self.bundle, MAGNIFICATION)
            log_odds = compress_texture(self.texture, fitted["unit"]) @ fitted["weights"] + fitted["bias"]
            for score, is_close_up in zip(scores, (log_odds > 0).tolist(), strict=True):
                score.close_up = is_close_up
        return scores


def classifier_network(bundle: Bundle, taps: tuple[str, ...] = ()) -> Network:
    spec = bundle.classifier
    stored = spec.file if spec.library == "onnx" else ""
    return Network(bundle, CLASSIFIER, taps, stored, occasional=not set(taps) <= set(usual_layers(bundle)))


def usual_layers(bundle: Bundle) -> tuple[str, ...]:
    """Those of the methods' defaults."""
    return PIXELS, bundle.classifier.inner_layer, bundle.classifier.last_layer


def run_classifier(engines: Engines, bundle: Bundle, images: np.ndarray, layer: str | None = None) -> Pass:
    """Score uint8 images [N, H, W, 3]. The result's features include `layer`."""
    spec, usual = bundle.classifier, usual_layers(bundle)
    # One network serves plain passes and the usual layers alike; an export has no layers.
    plain = not spec.has_gradients or (layer is None and engines.use_exports)
    taps = () if plain else usual if layer in (None, *usual) else (PIXELS, str(layer))
    planes = to_planes(images)
    outputs, texture, *tapped = engines[classifier_network(bundle, taps)](planes)
    if not taps:
        return Pass(bundle, planes, outputs, texture)
    features = dict(zip(taps, tapped[1:], strict=True))
    grids = dict(zip(taps, tapped[0][0].astype(int), strict=True))
    return Pass(bundle, planes, outputs, texture, features, grids)


def require_gradients(bundle: Bundle) -> None:
    if not bundle.classifier.has_gradients:
        raise AlterscopeError(
            Reason.UNSUPPORTED_BY_MODEL,
            f"this needs gradients, and model {bundle.name!r} is an ONNX file that only runs forward; "
            "lime, occlusion and counterfactuals work on it. Import it again to add them, or to see why not",
        )


@functools.cache
def _arrays(bundle: Bundle, part: str) -> dict[str, np.ndarray]:
    return bundle.arrays(part)
