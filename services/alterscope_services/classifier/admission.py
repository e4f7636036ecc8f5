"""Refusing an image that lies outside a model's domain."""

from alterscope.errors import AlterscopeError, Reason
from alterscope.v1.common_pb2 import Scores
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.serving.metrics import IMAGES


def is_outside(scores: Scores) -> bool:
    return scores.strangeness > 1


def count_image(bundle: Bundle, scores: Scores) -> None:
    IMAGES.labels(bundle.name, "outside" if is_outside(scores) else "inside").inc()


def admit(bundle: Bundle, scores: Scores, allow_outside: bool) -> None:
    """Count an image, and refuse one outside the model's domain unless the caller allows it."""
    count_image(bundle, scores)
    if is_outside(scores) and not allow_outside:
        raise AlterscopeError(
            Reason.OUT_OF_DOMAIN,
            f"the image is unlike those that model {bundle.name!r} was trained on (out-of-distribution score "
            f"{scores.strangeness:.2f}, limit 1); check the model and region, or allow out-of-domain images",
        )
