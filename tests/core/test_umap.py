import numpy as np
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from alterscope_services.core.umap import umap


def test_neighbours_stay_neighbours_and_digits_fall_into_their_classes():
    points, digits = (part[:400] for part in load_digits(return_X_y=True))
    places = umap(points, np.random.default_rng(0))
    assert trustworthiness(points, places) > 0.98  # two principal components give 0.85
    assert cross_val_score(KNeighborsClassifier(), places, digits).mean() > 0.93


def test_points_that_coincide_get_finite_places():
    points = np.eye(3, dtype=np.float32)[np.arange(60) % 3]
    assert np.isfinite(umap(points, np.random.default_rng(0))).all()
