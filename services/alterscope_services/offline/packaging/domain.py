"""Learning what a model's training images look like."""

import numpy as np
from sklearn.covariance import LedoitWolf

from alterscope_services.classifier.domain import distance, refusal_log_odds

SITE_SHARE = 0.9  # of a site's images, which set its reach; a stray one among them must not


def fit_domain(train: dict[str, np.ndarray], held_out: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A Gaussian over each descriptor, scaled so that held-out images lie within distance 1."""
    domain = {}
    for name, values in train.items():
        scale = values.std(0) + 0.1 * values.std(0).mean() + 1e-9  # a dead channel must not dominate
        precision = LedoitWolf().fit(values.astype(np.float64) / scale).precision_ + 1e-9 * np.eye(len(scale))
        domain[f"{name}.mean"] = values.mean(0)
        domain[f"{name}.whitening"] = np.linalg.cholesky(precision) / scale[:, None]
        domain[f"{name}.whitening"] /= _edge(distance(domain, name, held_out[name]), 0.99)
    return storable(domain)


def add_site(
    domain: dict[str, np.ndarray], site: dict[str, np.ndarray], outputs: np.ndarray
) -> dict[str, np.ndarray]:
    """The domain, widened so that images like these lie inside it too."""
    domain = dict(domain)
    for name, values in site.items():
        centre = np.median(values, 0)
        reach = _edge(np.linalg.norm((values - centre) @ domain[f"{name}.whitening"], axis=1), SITE_SHARE)
        domain[f"{name}.sites"] = np.vstack([*domain.get(f"{name}.sites", ()), centre])
        domain[f"{name}.reaches"] = np.array([*domain.get(f"{name}.reaches", ()), reach])
    if "refusal.hidden" in domain:
        excess = np.quantile(refusal_log_odds(domain, site["texture"], outputs), SITE_SHARE).clip(min=0)
        domain["refusal.thresholds"] = domain["refusal.thresholds"] + excess
    return storable(domain)


def storable(domain: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: array.astype(np.float32, order="C") for name, array in domain.items()}


def _edge(distances: np.ndarray, share: float) -> float:
    margin = 1 + 2 / np.sqrt(len(distances))  # a few images say little about the edge
    return float(margin * np.quantile(distances, share) + 1e-9)
