"""From logits to a decision."""

import numpy as np

from alterscope.errors import AlterscopeError, Reason
from alterscope.v1.common_pb2 import Scores
from alterscope_services.bundles.bundle import Bundle
from alterscope_services.serving.metrics import IMAGES


def class_logits(outputs: np.ndarray) -> np.ndarray:
    """One logit for each class. A single output z becomes (-z/2, z/2), whose softmax is its sigmoid."""
    return np.concatenate([-outputs, outputs], -1) / 2 if outputs.shape[-1] == 1 else outputs


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits.astype(np.float64) - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def log_odds(logits: np.ndarray, label: int) -> np.ndarray:
    """How far a class leads its nearest rival. Unlike a probability, this doesn't saturate."""
    return logits[..., label] - np.delete(logits, label, -1).max(-1)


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
            f"the image is unlike those that model {bundle.name!r} was trained on (strangeness "
            f"{scores.strangeness:.2f}, limit 1); check the model and region, or allow out-of-domain images",
        )
