"""Images with a mark whose place is known."""

import numpy as np
from PIL import Image

MARK = 16  # pixels along its side


def marked(rng, size, mark=True):
    """The image, and the mark's row and column."""
    image = np.array(Image.fromarray(rng.integers(90, 170, (14, 14, 3), np.uint8)).resize((size, size)))
    y, x = rng.integers(4, size - MARK - 4, 2)
    if mark:
        image[y : y + MARK, x : x + MARK] = (255, 0, 255)
    return image, np.array([y, x]) + (MARK - 1) / 2


def count_hits(explain, size, cell, cases=20):
    """How often a map peaks on the mark, or within one cell of it."""
    rng, hits = np.random.default_rng(1), 0
    for _ in range(cases):
        image, centre = marked(rng, size)
        result = explain(image)
        peak = np.unravel_index(result.values.argmax(), result.values.shape)
        hits += result.target == "marked" and np.abs(peak - centre).max() <= MARK / 2 + cell
    return hits
