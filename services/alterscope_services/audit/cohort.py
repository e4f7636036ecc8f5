"""The images that an audit experiments on, and the contrasts between the model's answers for them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from alterscope_services.core.bundles.heads import Head
from alterscope_services.core.imaging.colours import describe_colours
from alterscope_services.core.imaging.detail import describe_detail

FEWEST_ON_A_SIDE = 3
MOST_CONTRASTS = 8  # the most evenly split ones, for a model with many classes


@dataclass(frozen=True)
class Contrast:
    """The images that the model gives a class, against the others; for a value, the outer thirds."""

    label: int
    sides: tuple[np.ndarray, np.ndarray]  # the indices without it and with it, each in a random order
    names: tuple[str, str]


@dataclass(frozen=True)
class Cohort:
    head: Head
    score: Callable[[np.ndarray], np.ndarray]  # images to logits
    images: np.ndarray  # uint8 [N, H, W, 3]
    logits: np.ndarray
    rng: np.random.Generator

    def margins(self, images: list[np.ndarray], label: int) -> np.ndarray:
        return self.head.margin(self.score(np.stack(images)), label)

    def own_margins(self, contrast: Contrast) -> np.ndarray:
        return self.head.margin(self.logits, contrast.label)

    def gap(self, contrast: Contrast) -> float:
        """Between the two sides' mean margins."""
        without, with_it = (self.own_margins(contrast)[side].mean() for side in contrast.sides)
        return float(with_it - without)

    @functools.cached_property
    def colours(self) -> np.ndarray:
        return np.array([describe_colours(image) for image in self.images])

    @functools.cached_property
    def details(self) -> np.ndarray:
        return np.array([describe_detail(image) for image in self.images])

    @functools.cached_property
    def contrasts(self) -> list[Contrast]:
        head = self.head
        found = [self._contrast(label) for label in range(len(head.classes))]
        found = [contrast for contrast in found if min(map(len, contrast.sides)) >= FEWEST_ON_A_SIDE]
        if head.exclusive and len(head.classes) == 2:
            return found[1:]  # the other is its mirror image
        return sorted(found, key=lambda contrast: -min(map(len, contrast.sides)))[:MOST_CONTRASTS]

    def _contrast(self, label: int) -> Contrast:
        head, name = self.head, self.head.classes[label]
        margins = head.margin(self.logits, label)
        if head.gives_probabilities:
            members = margins <= 0, margins > 0
            other = head.classes[1 - label] if head.exclusive and len(head.classes) == 2 else f"not {name}"
            names = other, name
        else:
            low, high = np.quantile(margins, [1 / 3, 2 / 3])
            members = margins < low, margins > high
            names = f"low {name}", f"high {name}"
        without, with_it = (self.rng.permutation(np.flatnonzero(side)) for side in members)
        return Contrast(label, (without, with_it), names)
