"""UMAP (McInnes et al., 2018) for a few thousand points, with umap-learn's defaults.

That package compiles for half a minute in each new process. This departs from it in two ways: all edges move
together in each epoch, and the start is the first two principal components.
"""

import numpy as np

NEIGHBOURS = 15  # with the point itself
A, B = 1.577, 0.895  # points d apart are 1 / (1 + A * d^(2B)) alike; the paper's fit to a min_dist of 0.1
EPOCHS = 500
NEGATIVES = 5  # random points that repel, for each edge that attracts
LONGEST_STEP = 4
EXTENT = 10  # of the start


def umap(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Points [N, D] to positions [N, 2]."""
    weights = _memberships(points)
    heads, tails = np.nonzero(weights)
    chances = weights[heads, tails]
    centred = points - points.mean(0)
    x, y = (centred @ np.linalg.svd(centred, full_matrices=False).Vh[[0, min(1, points.shape[1] - 1)]].T).T
    places = (x + 1j * y) * EXTENT / np.ptp(x)  # complex, so that one array holds both axes
    for rate in np.linspace(1, 0, EPOCHS, endpoint=False):
        drawn = rng.random(len(chances)) < chances
        pulled, pushed = heads[drawn], heads[drawn].repeat(NEGATIVES)
        moves = np.zeros_like(places)
        np.add.at(moves, pulled, _attraction(places[pulled] - places[tails[drawn]]))
        np.add.at(moves, pushed, _repulsion(places[pushed] - rng.choice(places, len(pushed))))
        places += rate * moves / np.sqrt(NEIGHBOURS)  # a point's edges all pull at once
    return np.column_stack([places.real, places.imag])


def _memberships(points: np.ndarray) -> np.ndarray:
    """The fuzzy union of each point's neighbourhood, as [N, N]."""
    squares = np.square(points).sum(1)
    distances = np.sqrt((squares + squares[:, None] - 2 * points @ points.T).clip(min=0))
    nearest = np.argsort(distances, 1)[:, 1:NEIGHBOURS]
    beyond = np.take_along_axis(distances, nearest, 1)
    beyond -= beyond[:, :1]
    low, high = np.zeros((len(points), 1)), np.full((len(points), 1), 10 * beyond.max() + 1e-9)
    for _ in range(40):  # each point's scale, at which its weights add up to log2 of the neighbours
        scales = (low + high) / 2
        is_wide = np.exp(-beyond / scales).sum(1, keepdims=True) > np.log2(NEIGHBOURS)
        low, high = np.where(is_wide, low, scales), np.where(is_wide, scales, high)
    directed = np.zeros_like(distances)
    np.put_along_axis(directed, nearest, np.exp(-beyond / high), 1)
    return directed + directed.T - directed * directed.T


def _attraction(apart: np.ndarray) -> np.ndarray:
    """Twice over, since each edge is listed from both ends and moves both."""
    squared = np.abs(apart) ** 2 + 1e-9
    return 2 * _limit(-2 * A * B * squared ** (B - 1) / (1 + A * squared**B) * apart)


def _repulsion(apart: np.ndarray) -> np.ndarray:
    squared = np.abs(apart) ** 2
    return _limit(2 * B / ((0.001 + squared) * (1 + A * squared**B)) * apart)


def _limit(steps: np.ndarray) -> np.ndarray:
    return steps / np.maximum(1, np.abs(steps) / LONGEST_STEP)
