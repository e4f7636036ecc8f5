"""Where in an image its evidence lies, and what the patch that carries most of it can do.

A place's evidence is the margin that it brings along when it is pasted into an image of the other side.
A sure model hardly notices when half of a mark is hidden, but notices half a mark where there was none.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from alterscope_services.audit.cohort import Cohort, Contrast

GRID = 6  # cells along a side
PATCH = 0.25  # of the side
NUDGES = (
    -1 / 3,
    0,
    1 / 3,
)  # of a patch's side, about the best cell, so that a mark on a border is caught whole
ALIKE = 0.4  # a cell with this share of the best one's evidence is removed with it, as a long mark must be
MOST_REMOVED = 6  # cells
HOSTS = 2  # further images of the other side, on which a patch's effect is measured afresh
FEATHER = 0.02  # of the side, at a pasted edge
EDGE_QUANTILE = 0.97  # a mark's outline is a few hundredths of its patch

type Box = tuple[slice, slice]


@dataclass(frozen=True)
class Evidence:
    """Of one image. Effects are shares of the gap between the two sides."""

    name: str  # of the side that it carries
    index: int  # in the cohort
    cells: np.ndarray  # [GRID, GRID]
    box: Box  # of its patch
    removing: float
    pasting: float
    boldness: float  # the log of its sharpest edges over those of the same place in the other side's images
    removed: np.ndarray  # the image without the patch
    pasted: np.ndarray  # an image of the other side with it


def find_evidence(cohort: Cohort, contrast: Contrast, side: int, turn: int) -> Evidence:
    """For that side's image number `turn`."""
    index = int(contrast.sides[side][turn])
    image = cohort.images[index]
    searched, *hosts = np.take(contrast.sides[1 - side], turn + np.arange(1 + HOSTS), mode="wrap")
    own = cohort.own_margins(contrast)
    towards = (1 if side else -1) / cohort.gap(contrast)

    def paste(source: int, host: int, regions: list[list[Box]]) -> tuple[np.ndarray, list[np.ndarray]]:
        """Each region's effect towards the image's side, and the pictures."""
        donor = _blend_in(cohort.images[source], cohort.images[host])
        pictures = [_paste(donor, cohort.images[host], boxes) for boxes in regions]
        return towards * (cohort.margins(pictures, contrast.label) - own[host]), pictures

    rows, columns = (np.linspace(0, length, GRID + 1).round().astype(int) for length in image.shape[:2])
    cells = [(slice(*y), slice(*x)) for y in itertools.pairwise(rows) for x in itertools.pairwise(columns)]
    effects, _ = paste(index, searched, [[cell] for cell in cells])
    ranked = np.argsort(-effects)
    patches = _patches_round(cells[ranked[0]], image.shape[:2])
    box = patches[int(paste(index, searched, [[patch] for patch in patches])[0].argmax())]

    alike = [cells[i] for i in ranked[:MOST_REMOVED] if effects[i] >= ALIKE * effects.max()]
    lost, removed = zip(*(paste(host, index, [[box, *alike]]) for host in hosts), strict=True)
    gained, pasted = zip(*(paste(index, host, [[box]]) for host in hosts), strict=True)
    return Evidence(
        contrast.names[side],
        index,
        effects.reshape(GRID, GRID),
        box,
        removing=-float(np.mean(lost)),
        pasting=float(np.mean(gained)),
        boldness=float(_edges(image[box]) - np.mean([_edges(cohort.images[host][box]) for host in hosts])),
        removed=removed[0][0],
        pasted=pasted[0][0],
    )


def shares_of_rim_and_corners(cells: np.ndarray) -> np.ndarray:
    """Of the evidence in maps [N, GRID, GRID]."""
    total = cells.clip(min=0).sum(0) + 1e-9
    return (
        np.array([total.sum() - total[1:-1, 1:-1].sum(), total[:: GRID - 1, :: GRID - 1].sum()]) / total.sum()
    )


def _patches_round(cell: Box, shape: tuple[int, ...]) -> list[Box]:
    spans = []
    for span, length in zip(cell, shape, strict=True):
        side = round(PATCH * length)
        starts = (span.start + span.stop - side) / 2 + side * np.array(NUDGES)
        spans.append(
            [slice(start, start + side) for start in np.unique(starts.clip(0, length - side).astype(int))]
        )
    return list(itertools.product(spans[0], spans[1]))


def _edges(patch: np.ndarray) -> float:
    steps = np.hypot(*np.gradient(patch.astype(np.float32), axis=(0, 1))).max(2)
    return float(np.log1p(np.quantile(steps, EDGE_QUANTILE)))


def _blend_in(image: np.ndarray, host: np.ndarray) -> np.ndarray:
    """With the host's mean colour, so that a patch brings its pattern and not its stain."""
    return (image + (host.mean((0, 1), np.float32) - image.mean((0, 1), np.float32))).clip(0, 255)


def _paste(donor: np.ndarray, host: np.ndarray, boxes: list[Box]) -> np.ndarray:
    """Each box whole, fading out beyond its edge."""
    feather = max(1, FEATHER * min(host.shape[:2]))
    mask = np.zeros(host.shape[:2], np.float32)
    for box in boxes:
        down, across = (
            np.interp(
                np.arange(length),
                [span.start - feather, span.start, span.stop - 1, span.stop - 1 + feather],
                [0, 1, 1, 0],
            )
            for span, length in zip(box, host.shape[:2], strict=True)
        )
        np.maximum(mask, np.outer(down, across), out=mask, casting="unsafe")
    return (host + mask[..., None] * (donor - host)).round().astype(np.uint8)
