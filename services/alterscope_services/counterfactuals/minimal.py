"""The smallest edit of structure that convinces the classifier, also after JPEG and a quarter turn.

Each of a few whole edits, from close to the image's own layout to free of it, gives back as much of the
original as it can. The one that changes least wins, and tries to give back more after a closer look at where
it is needed. Every edit has the original's colours and sharpness, and leaves empty glass alone.
"""

import itertools
from dataclasses import replace

import numpy as np
import scipy
import skimage

from alterscope.v1.common_pb2 import Progress
from alterscope_services.core.imaging.arrays import rank_map, resize_map
from alterscope_services.core.imaging.jpeg import disturb
from alterscope_services.core.steps import Steps
from alterscope_services.counterfactuals.compositor import blur
from alterscope_services.counterfactuals.redrawing import EditAttempt, Redrawing

NOISE_LEVELS = (0, 0, 0.5, 0.8, 0.65, 0.8, 1, 1)  # of each edit's layout, in the order they are tried
AFTER_JPEG = 0.6  # the share of the goal that will do then, since compression costs any image some confidence
FEWEST_EDITS = 4
HALVINGS = 5
# An edit gives back the original's grain first, and whole pixels mostly after that: grain costs less of the
# other diagnosis. From 0 to 1, the grain is all back at ALL_GRAIN, and the share of pixels is this power.
ALL_GRAIN = 0.35
PIXEL_POWER = 1.75
ROUGH_GRID = 3  # blocks along a side, for the one map of need that all edits share
FINE_GRID = 7  # and for the winner's own
LEAST_COST = 0.5  # of giving a block back, as a share of the mean, so that free blocks rank by their gain
LEAST_GAIN = 0.05  # in SSIM, so that a place that is the same already doesn't divide by zero
NEED_SMOOTHING = 1 / 28  # of the side: about a nucleus, so that a mask has no specks
FEATHER = 2  # pixels, at a mask's edge
# Glass is nearly as bright as anything in the tile, is smooth, and is wider than a goblet cell or a lumen.
GLASS_BRIGHTNESS = 0.85
GLASS_ROUGHNESS = 2.5  # grey levels
GLASS_WIDTH = 0.09  # of the side
LEAST_TISSUE = 0.2  # with less, as in fat, the empty places are the tissue


def minimal(
    redrawing: Redrawing, samples: int, wanted: int, rng: np.random.Generator
) -> Steps[list[EditAttempt]]:
    editor = redrawing.editor
    is_tissue = editor.model.bundle.prior.rearranges
    tissue = _tissue(editor.compositor.original) if is_tissue else None
    enough = max(wanted, FEWEST_EDITS)
    convincing: list[EditAttempt] = []
    weak: list[tuple[float, EditAttempt]] = []
    need = None
    for noise_level in itertools.islice(
        itertools.cycle(NOISE_LEVELS if is_tissue else [0]), max(samples, wanted)
    ):
        yield Progress(stage="Shrinking edits", fraction=len(convincing) / enough)
        edit = replace(editor.random_edit(noise_level, rng), degradation=redrawing.degradation, mask=tissue)
        drawn = editor.render(edit)
        whole = redrawing.judge(edit, editor.compositor.paste(drawn, tissue))
        if _convinces(redrawing, whole):
            need = _need(redrawing, whole, ROUGH_GRID) if need is None else need
            convincing.append(_shrink(redrawing, whole, drawn, need, tissue))
        else:
            # Among edits that turn but don't convince, one that moves the anatomy must lead by more.
            weak.append((min(whole.margin, whole.margin * (1 - noise_level / 2)), whole))
        if len(convincing) >= enough:
            break
    convincing.sort(key=lambda attempt: -_likeness(editor.original, attempt.image).mean())
    if convincing:
        yield Progress(stage="Shrinking the best edit")
        convincing[0] = _refine(redrawing, convincing[0], tissue)
    return convincing + [attempt for _, attempt in sorted(weak, key=lambda entry: -entry[0])]


def _tissue(original: np.ndarray) -> np.ndarray | None:
    """A mask that is 0 on empty glass; None if all may be redrawn."""
    grey = original.mean(0)
    smooth = blur(grey, FEATHER)
    is_bright = smooth > GLASS_BRIGHTNESS * smooth.max()
    is_smooth = blur(np.abs(grey - smooth), FEATHER) < GLASS_ROUGHNESS
    width = 2 * round(GLASS_WIDTH * len(grey) / 2) + 1
    glass = scipy.ndimage.maximum_filter(scipy.ndimage.minimum_filter(is_bright & is_smooth, width), width)
    return blur((~glass).astype(np.float32), FEATHER) if 0 < glass.mean() < 1 - LEAST_TISSUE else None


def _convinces(redrawing: Redrawing, attempt: EditAttempt) -> bool:
    goal = redrawing.case.goal
    after_jpeg = goal.enough * AFTER_JPEG if goal.enough else goal.start * (1 - AFTER_JPEG)
    return attempt.margin > goal.enough and redrawing.case.margin(disturb(attempt.image)) >= after_jpeg


def _refine(redrawing: Redrawing, best: EditAttempt, tissue: np.ndarray | None) -> EditAttempt:
    editor = redrawing.editor
    drawn = editor.render(best.edit)
    grained = editor.compositor.paste(drawn + best.edit.grain * editor.compositor.grain(drawn), tissue)
    again = _shrink(
        redrawing, best, drawn, _need(redrawing, redrawing.judge(best.edit, grained), FINE_GRID), tissue
    )
    return max(best, again, key=lambda attempt: _likeness(editor.original, attempt.image).mean())


def _need(redrawing: Redrawing, whole: EditAttempt, grid: int) -> np.ndarray:
    """Each pixel's rank from 0 to 1: the margin lost for the likeness gained, were it given back."""
    case, size = redrawing.case, len(whole.image)
    edges = np.ceil(np.arange(grid + 1) * size / grid).astype(int)
    blocks = [slice(*ends) for ends in itertools.pairwise(edges)]
    costs = np.zeros((grid, grid))
    for index, rows in enumerate(blocks):
        images = np.stack([whole.image] * grid)
        for image, columns in zip(images, blocks, strict=True):
            image[rows, columns] = case.original[rows, columns]
        costs[index] = whole.margin - case.goal.margin(case.model.logits(images))
    cost = blur(resize_map(costs, size, size), size * NEED_SMOOTHING)
    gain = blur(1 - _likeness(case.original, whole.image), size * NEED_SMOOTHING) + LEAST_GAIN
    return rank_map((cost + LEAST_COST * np.abs(cost).mean()) / gain)


def _shrink(
    redrawing: Redrawing, best: EditAttempt, drawn: np.ndarray, need: np.ndarray, tissue: np.ndarray | None
) -> EditAttempt:
    """Find by halving how much of the original can come back. `best` stays if none can."""
    compositor = redrawing.editor.compositor
    grain = compositor.grain(drawn)
    low, high = 0.0, 1.0
    for _ in range(HALVINGS):
        kept = (low + high) / 2
        mask = blur((need >= kept**PIXEL_POWER).astype(np.float32), FEATHER)
        edit = replace(
            best.edit, grain=min(1, kept / ALL_GRAIN), mask=mask if tissue is None else mask * tissue
        )
        attempt = redrawing.judge(edit, compositor.paste(drawn + edit.grain * grain, edit.mask))
        if _convinces(redrawing, attempt):
            best, low = attempt, kept
        else:
            high = kept
    return best


def _likeness(original: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Each pixel's SSIM to the original in green, which holds most of the contrast."""
    greens = (picture[:, :, 1].astype(np.float32) for picture in (image, original))
    return skimage.metrics.structural_similarity(*greens, data_range=255, full=True)[1]
