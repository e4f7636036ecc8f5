"""The batches that a generator learns from."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from alterscope_services.core.bundles.manifest import Preprocessing
from alterscope_services.encoder.network import measure_palette
from alterscope_services.offline.datasets.augment import AUGMENTATIONS, reorient, restain, to_tensor
from alterscope_services.offline.datasets.dataset import Dataset, Drawer, Example, at_most, read_close_ups
from alterscope_services.offline.training.gan import Batch
from alterscope_services.offline.training.palettes import as_vectors

CLOSE_UP_WEIGHT = 0.35  # beside 1 for the same class at the usual magnification
PALETTE_IMAGES = 1000
WHOLE_EVERY = 4  # among windows, every fourth batch has whole images, as serving will


@dataclass(frozen=True)
class Batches:
    """Class-balanced batches of lightly augmented training images."""

    examples: list[Example]
    preprocessing: Preprocessing
    augmentation: str
    weights: tuple[float, ...] = ()  # each label's share; default: equal

    @classmethod
    def of(cls, data: Dataset, how: Preprocessing, augmentation: str, close_ups: Path | None) -> Self:
        """The training images and the close-ups."""
        classes = len(data.classes)
        near = read_close_ups(close_ups, data.classes) if close_ups else []
        examples = data.train + [replace(example, label=example.label + classes) for example in near]
        return cls(examples, how, augmentation, (1,) * classes + (CLOSE_UP_WEIGHT,) * classes)

    def for_step(self, count: int, window: int, number: int, rng: np.random.Generator) -> Batch:
        if window < self.preprocessing.size and number % WHOLE_EVERY == 0:
            return self.draw(max(2, count // 4), self.preprocessing.size, rng)
        return self.draw(count, window, rng)

    def draw(self, count: int, window: int, rng: np.random.Generator) -> Batch:
        return self.load(self._drawer(count, rng), window, rng)

    @cached_property
    def _drawer(self) -> Drawer:
        return Drawer(self.examples, self.weights)

    @cached_property
    def _usual_palettes(self) -> Tensor:
        examples = at_most(PALETTE_IMAGES, self.examples)
        images = (to_tensor(example.pixels(self.preprocessing))[None] for example in examples)
        vectors = torch.cat([as_vectors(measure_palette(image)) for image in images])
        members = F.one_hot(torch.tensor([example.label for example in examples])).float().T
        return members @ vectors / members.sum(1, keepdim=True).clamp_min(1)

    def load(self, examples: list[Example], window: int, rng: np.random.Generator) -> Batch:
        how = AUGMENTATIONS[self.augmentation]
        images = [to_tensor(example.pixels(self.preprocessing)) for example in examples]
        whole = torch.stack([restain(reorient(image, how, rng), how.stain / 3, rng) for image in images])
        corners = rng.integers(self.preprocessing.size - window + 1, size=(len(examples), 2))
        windows = [
            image[:, y : y + window, x : x + window] for image, (y, x) in zip(whole, corners, strict=True)
        ]
        return Batch(
            torch.stack(windows),
            measure_palette(whole),
            self._usual_palettes if how.dense else None,
            torch.tensor([example.label for example in examples]),
        )
