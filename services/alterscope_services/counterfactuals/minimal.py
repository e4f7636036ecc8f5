"""The smallest edit of structure that convinces the classifier, also after JPEG and a turn or a mirror.

A few whole edits are drawn, from close to the image's own layout to free of it. The most promising one gives
back as much of the original as it can, after a look at where it is needed; the others are the alternatives.
Every edit has the original's colours and sharpness, and leaves empty glass alone.
"""

import functools
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy
import skimage

from alterscope.v1.common_pb2 import Progress
from alterscope_services.core.cores import side_by_side
from alterscope_services.core.imaging.arrays import rank_map, resize_map
from alterscope_services.core.imaging.jpeg import disturb
from alterscope_services.core.steps import Steps
from alterscope_services.counterfactuals.case import Case
from alterscope_services.counterfactuals.compositor import blur
from alterscope_services.counterfactuals.editor import Edit
from alterscope_services.counterfactuals.redrawing import EditAttempt, Redrawing

NOISE_LEVELS = (0, 0, 0.5, 0.8, 0.65, 0.8, 1, 1)  # of each edit's layout, in the order they are tried
AFTER_JPEG = 0.6  # the share of the goal that will do then, since compression costs any image some confidence
FEWEST_EDITS = 4  # that turn the decision
FEWEST_SURE = 2  # of those, whose margin is enough; the one that is shown is chosen among them
HALVINGS = 4
MOST_KEPT = 0.8
SPARE_MARGIN = 0.2  # the SSIM that an edit can gain from each doubling of its margin
# An edit gives back the original's grain first, and whole pixels mostly after that: grain costs less of the
# other diagnosis. From 0 to 1, the grain is all back at ALL_GRAIN, and the share of pixels is this power.
ALL_GRAIN = 0.35
PIXEL_POWER = 1.75
CHEAP_PIXELS = 0.16  # the share that an edit needs least, which comes back as early as the grain
GRID = 5  # blocks along a side, to map where an edit is needed when the model has no gradients
LEAST_COST = 0.5  # of giving a block back, as a share of the mean, so that free blocks rank by their gain
LEAST_GAIN = 0.05  # in SSIM, so that a place that is the same already doesn't divide by zero
NEED_SMOOTHING = 1 / 28  # of the side: about a nucleus, so that a mask has no specks
FEATHER = 2  # pixels, at a mask's edge
# Glass is nearly as bright as anything in the tile, is smooth, and is wider than a goblet cell or a lumen.
GLASS_BRIGHTNESS = 0.85
GLASS_ROUGHNESS = 2.5  # grey levels
GLASS_WIDTH = 0.09  # of the side
LEAST_TISSUE = 0.2  # with less, as in fat, the empty places are the tissue


class _Try(NamedTuple):
    whole: EditAttempt
    drawn: np.ndarray | None  # the generator's own picture, while the edit may convince


def minimal(
    redrawing: Redrawing, samples: int, wanted: int, rng: np.random.Generator
) -> Steps[list[EditAttempt]]:
    editor = redrawing.editor
    is_tissue = editor.model.bundle.prior.rearranges
    tissue = _tissue(editor.compositor.original) if is_tissue else None

    def draw(make: Callable[[], Edit]) -> _Try:
        edit = replace(make(), degradation=redrawing.degradation, mask=tissue)
        drawn = editor.render(edit)
        whole = redrawing.judge(edit, editor.finish(edit, drawn))
        return _Try(whole, drawn if whole.margin > redrawing.case.goal.enough else None)

    tries: list[_Try] = []
    noise_levels = itertools.islice(itertools.cycle(NOISE_LEVELS if is_tissue else [0]), max(samples, wanted))
    enough, is_shown = max(wanted, FEWEST_EDITS), not redrawing.previews
    while True:
        turned = [whole for whole, _ in tries if whole.margin > 0]
        if turned and not is_shown:
            is_shown = True
            yield turned[0].preview()
        missing = max(0, enough - len(turned), FEWEST_SURE - sum(drawn is not None for _, drawn in tries))
        if levels := list(itertools.islice(noise_levels, missing)):
            yield Progress(stage="Drawing edits", fraction=1 - missing / enough)
            tries += side_by_side(functools.partial(draw, editor.random_edit(level, rng)) for level in levels)
            continue
        tries.sort(key=functools.partial(_promise, redrawing.case), reverse=True)
        (best, drawn), *others = tries
        if drawn is None or _convinces(redrawing, best):
            break
        tries[0] = _Try(best, None)
    if drawn is not None:
        yield Progress(stage="Shrinking the best edit")
        best = _shrink(redrawing, best, drawn)
    return [best, *(whole for whole, _ in others)]


def _promise(case: Case, tried: _Try) -> tuple[bool, float]:
    """Whether it may convince, and if so how like the original it will be when shrunk, but for a constant."""
    whole = tried.whole
    if tried.drawn is None:
        # Among edits that turn but don't convince, one that moves the anatomy must lead by more.
        return False, min(whole.margin, whole.margin * (1 - whole.edit.noise_level / 2))
    return True, float(_likeness(case.original, whole.image).mean() + SPARE_MARGIN * np.log2(whole.margin))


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
    has_upright = not redrawing.case.model.bundle.prior.rearranges
    return (
        attempt.margin > goal.enough
        and redrawing.case.margin(disturb(attempt.image, has_upright)) >= after_jpeg
    )


def _shrink(redrawing: Redrawing, whole: EditAttempt, drawn: np.ndarray) -> EditAttempt:
    """Find by halving how much of the original an edit can give back, and still convince."""
    tissue = whole.edit.mask
    need = _need(redrawing.case, whole)
    best, low, high = whole, 0.0, MOST_KEPT
    for _ in range(HALVINGS):
        kept = (low + high) / 2
        pixels = max(kept**PIXEL_POWER, min(kept, CHEAP_PIXELS))
        mask = blur((need >= pixels).astype(np.float32), FEATHER)
        edit = replace(
            whole.edit, grain=min(1, kept / ALL_GRAIN), mask=mask if tissue is None else mask * tissue
        )
        attempt = redrawing.judge(edit, redrawing.editor.finish(edit, drawn))
        if _convinces(redrawing, attempt):
            best, low = attempt, kept
        else:
            high = kept
    return best


def _need(case: Case, whole: EditAttempt) -> np.ndarray:
    """Each pixel's rank, 0..1: high if giving it back loses much of the margin for the likeness it gains."""
    smoothing = len(whole.image) * NEED_SMOOTHING
    cost = blur(_cost(case, whole), smoothing).clip(min=0)
    gain = blur(1 - _likeness(case.original, whole.image), smoothing) + LEAST_GAIN
    return rank_map((cost + LEAST_COST * cost.mean()) / gain)


def _cost(case: Case, whole: EditAttempt) -> np.ndarray:
    """The margin that each pixel of an edit brings: by gradients, or by giving back one block at a time."""
    goal, size = case.goal, len(whole.image)
    rival = int(goal.head.decide(case.logits)) if goal.head.exclusive else None
    if (added := case.model.contrast(whole.image, case.original, goal.target, rival)) is not None:
        return added if goal.rising else -added
    edges = np.ceil(np.arange(GRID + 1) * size / GRID).astype(int)
    blocks = [slice(*ends) for ends in itertools.pairwise(edges)]
    costs = np.zeros((GRID, GRID))
    for index, rows in enumerate(blocks):
        images = np.stack([whole.image] * GRID)
        for image, columns in zip(images, blocks, strict=True):
            image[rows, columns] = case.original[rows, columns]
        costs[index] = whole.margin - goal.margin(case.model.logits(images))
    return resize_map(costs, size, size)


def _likeness(original: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Each pixel's SSIM to the original in green, which holds most of the contrast."""
    greens = (picture[:, :, 1].astype(np.float32) for picture in (image, original))
    return skimage.metrics.structural_similarity(*greens, data_range=255, full=True)[1]
