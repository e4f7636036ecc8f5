"""Learning what a model's training images look like."""

import numpy as np
from sklearn.covariance import LedoitWolf

from alterscope_services.classifier.domain import ood_score


def fit_domain(train: dict[str, np.ndarray], held_out: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A Gaussian over each descriptor, scaled so that held-out images lie within distance 1."""
    domain = {}
    for name, values in train.items():
        scale = values.std(0) + 0.1 * values.std(0).mean() + 1e-9  # a dead channel must not dominate
        precision = LedoitWolf().fit(values.astype(np.float64) / scale).precision_ + 1e-9 * np.eye(len(scale))
        domain[f"{name}.mean"] = values.mean(0)
        domain[f"{name}.whitening"] = np.linalg.cholesky(precision) / scale[:, None]
        distances = ood_score(domain, {name: held_out[name]})
        margin = 1 + 2 / np.sqrt(len(distances))  # a few images say little about the edge
        domain[f"{name}.whitening"] /= margin * np.quantile(distances, 0.99) + 1e-9
    return {name: array.astype(np.float32, order="C") for name, array in domain.items()}
