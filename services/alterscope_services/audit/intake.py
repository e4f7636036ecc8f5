"""Taking in a cohort of any size: a few numbers for each image, and the pixels of a bounded sample."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from alterscope_services.core.bundles.heads import Head
from alterscope_services.core.imaging.colours import describe_colours

SAMPLE = 128  # the most images that are kept
FEWEST_KEPT = 8  # of each answer, in a model with many
TONES = slice(0, 33, 8)  # of the quantiles, for the baseline that sees only colour


@dataclass(frozen=True, slots=True)
class Row:
    name: str
    label: str
    group: str
    problem: str = ""  # why the image couldn't be used; then it has none of the rest
    logits: np.ndarray | None = None
    is_outside: bool = False
    size: tuple[int, int] = (0, 0)  # of the file's picture
    tones: np.ndarray | None = None


class Intake:
    """Each of the model's answers has its own reservoir, so that a rare one isn't crowded out."""

    def __init__(self, head: Head, rng: np.random.Generator) -> None:
        self.rows: list[Row] = []
        self._head = head
        self._rng = rng
        self._room = max(FEWEST_KEPT, SAMPLE // len(head.classes)) if head.exclusive else SAMPLE
        self._seen: dict[int, int] = defaultdict(int)
        self._kept: dict[tuple[int, int], tuple[int, np.ndarray]] = {}

    def add(self, row: Row, pixels: np.ndarray | None = None) -> None:
        if pixels is not None and row.logits is not None:
            answer = int(self._head.decide(row.logits)) if self._head.exclusive else 0
            seen = self._seen[answer]
            self._seen[answer] += 1
            place = seen if seen < self._room else int(self._rng.integers(seen + 1))
            if place < self._room:
                self._kept[answer, place] = len(self.rows), pixels
            if len(self._kept) > 2 * SAMPLE:  # a model with very many classes
                self._kept.popitem()
        self.rows.append(row)

    def sample(self) -> tuple[list[int], np.ndarray]:
        """The kept images' rows, and their pixels."""
        kept = sorted(self._kept.values(), key=lambda item: item[0])
        return [row for row, _ in kept], np.array([pixels for _, pixels in kept])

    def weight(self, row: Row) -> float:
        """How many of the cohort's images a kept one stands for."""
        assert row.logits is not None
        return max(
            1, self._seen[int(self._head.decide(row.logits)) if self._head.exclusive else 0] / self._room
        )


def tones(pixels: np.ndarray) -> np.ndarray:
    return describe_colours(pixels)[:, TONES].ravel()
