"""Where in the image each feature of a layer lies.

A shape doesn't tell: [4, 196, 384] may be four channels, or four blocks of 196 tokens. So a reading is
proved, by changing half of the image and seeing that the same half of the grid answers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

MAX_EXTRA_TOKENS = 9  # a class token and eight registers
MAX_DISTORTION = 1.5  # of a grid's proportions against the image's; unpadded convolutions cause some
PROVED = 0.3  # the least correlation of a cell's change with whether it lies in the changed half
BLOBS = 12  # along a side of the images of a proof; a trained network makes more of blobs than of noise


@dataclass(frozen=True)
class Grid:
    order: tuple[int, ...]  # the permutation that puts the batch first and the channels second
    first: int  # the number of tokens before the cells, such as a class token
    rows: int
    columns: int

    def cells(self, features: Tensor) -> Tensor:
        """A layer's output, already in `order`, as [N, C, rows, columns]."""
        cells = features.flatten(2)[:, :, self.first : self.first + self.rows * self.columns]
        return cells.unflatten(2, (self.rows, self.columns))


def convolutional(shape: Sequence[int], image: Sequence[int]) -> Grid | None:
    """The reading of [N, C, H, W], if that is the only one with the image's proportions."""
    if len(shape) == 4 and _is_like(shape[2:], image) and not _is_like(shape[1:3], image):
        return Grid((0, 1, 2, 3), 0, shape[2], shape[3])
    return None


def readings(shape: Sequence[int], batch: int, image: Sequence[int]) -> Iterator[Grid]:
    """Every way in which an output of this shape, for `batch` images, might be a grid."""
    if batch not in shape[:2]:
        return
    batch_axis = list(shape).index(batch)  # some transformers put their tokens first
    axes = [axis for axis in range(len(shape)) if axis != batch_axis]
    for channels in dict.fromkeys([*axes[:1], *axes[-1:]]):
        places = [axis for axis in axes if axis != channels]
        order = (batch_axis, channels, *places)
        sides = [shape[axis] for axis in places if shape[axis] > 1]
        if len(sides) == 2:
            yield Grid(order, 0, *sides)
        elif len(sides) == 1:
            yield from _of_tokens(order, sides[0], image)


def proof_images(height: int, width: int) -> Tensor:
    """An image in 0..1, the same with its left half changed, and the same with its top half changed."""
    noise = torch.rand(2, 3, BLOBS, BLOBS, generator=torch.Generator().manual_seed(0))
    base, other = F.interpolate(noise, (height, width), mode="bilinear")
    images = base.repeat(3, 1, 1, 1)
    images[1, :, :, : width // 2] = other[:, :, : width // 2].round()
    images[2, :, : height // 2] = other[:, : height // 2].round()
    return images


def prove(candidates: Sequence[Grid], outputs: Sequence[Tensor]) -> Grid | None:
    """The reading that fits a layer's outputs for the three `proof_images`, if any does."""

    def fit(grid: Grid) -> float:
        base, left, top = (grid.cells(output.permute(grid.order))[0].double() for output in outputs)
        # As a share of each cell's own size, because a transformer has a few huge tokens.
        across, down = (
            ((changed - base).norm(dim=0) / (changed.norm(dim=0) + base.norm(dim=0))).nan_to_num().numpy()
            for changed in (left, top)
        )
        return min(_towards_top(across.T), _towards_top(down))

    fits = {grid: fit(grid) for grid in candidates}
    best = max(fits, key=fits.__getitem__, default=None)
    return best if best and fits[best] >= PROVED else None


def _towards_top(changes: np.ndarray) -> float:
    side = np.sign(np.linspace(1, -1, len(changes)))[:, None] * np.ones_like(changes)
    return float(np.corrcoef(side.ravel(), changes.ravel())[0, 1]) if np.ptp(changes) else 0.0


def _of_tokens(order: tuple[int, ...], tokens: int, image: Sequence[int]) -> Iterator[Grid]:
    for extra in range(min(MAX_EXTRA_TOKENS, tokens) + 1):
        cells = tokens - extra
        for rows in range(2, cells // 2 + 1):
            if cells % rows == 0 and _is_like((rows, cells // rows), image):
                yield from (Grid(order, first, rows, cells // rows) for first in {extra, 0})


def _is_like(sides: Sequence[int], image: Sequence[int]) -> bool:
    if min(sides) < 2:
        return False
    if image[0] == image[1]:
        return sides[0] == sides[1]
    return 1 / MAX_DISTORTION <= (sides[1] / sides[0]) / (image[1] / image[0]) <= MAX_DISTORTION
