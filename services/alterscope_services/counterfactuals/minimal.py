"""The default search: the smallest edit that convinces the classifier, also after JPEG and a quarter turn.

An edit that only just crosses the boundary shows nothing, so it must make the classifier as sure as it is
of typical real images of the target. Each of a few whole edits, from close to the image's own layout to
free of it, gives back as much of the original as that allows. The one that changes least wins,
and tries to give back more after a closer look at where it is needed.
"""

import itertools
from dataclasses import replace

import numpy as np
import skimage

from alterscope.v1.common_pb2 import Progress
from alterscope_services.core.imaging.arrays import rank_map, resize_map
from alterscope_services.core.imaging.jpeg import disturb
from alterscope_services.core.steps import Steps
from alterscope_services.counterfactuals.compositor import blur
from alterscope_services.counterfactuals.editor import Attempt, Edit, Editor

SURE_ENOUGH = 9.2  # log-odds of 99.99%; no more is asked, however sure a typical image makes the classifier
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


def minimal(editor: Editor, samples: int, wanted: int, rng: np.random.Generator) -> Steps[list[Attempt]]:
    goal = min(editor.model.bundle.classifier.typical_log_odds[editor.target], SURE_ENOUGH)
    noise_levels = NOISE_LEVELS if editor.model.bundle.prior.rearranges else (0,)
    enough, convincing, weak, need = max(wanted, FEWEST_EDITS), list[Attempt](), [], None
    for noise_level in itertools.islice(itertools.cycle(noise_levels), max(samples, wanted)):
        yield Progress(stage="Shrinking edits", fraction=len(convincing) / enough)
        edit = Edit(editor.random_styles(1, rng)[0], editor.loosen(noise_level, rng))
        drawn = editor.render(edit)
        whole = editor.judge(edit, editor.compositor.paste(drawn, None))
        if _convinces(editor, whole, goal):
            need = _need(editor, edit, drawn, ROUGH_GRID) if need is None else need
            convincing.append(_shrink(editor, whole, drawn, need, goal))
        else:
            # Among edits that turn but don't convince, one that moves the anatomy must lead by more.
            weak.append((min(whole.margin, whole.margin * (1 - noise_level / 2)), whole))
        if len(convincing) >= enough:
            break
    convincing.sort(key=lambda attempt: -_likeness(editor, attempt.image).mean())
    if convincing:
        yield Progress(stage="Shrinking the best edit")
        convincing[0] = _refine(editor, convincing[0], goal)
    return convincing + [attempt for _, attempt in sorted(weak, key=lambda entry: -entry[0])]


def _convinces(editor: Editor, attempt: Attempt, goal: float) -> bool:
    return (
        attempt.margin >= goal
        and editor.judge(attempt.edit, disturb(attempt.image)).margin >= goal * AFTER_JPEG
    )


def _refine(editor: Editor, best: Attempt, goal: float) -> Attempt:
    drawn = editor.render(best.edit)
    need = _need(editor, best.edit, drawn + best.edit.grain * editor.compositor.grain(drawn), FINE_GRID)
    again = _shrink(editor, best, drawn, need, goal)
    return max(best, again, key=lambda attempt: _likeness(editor, attempt.image).mean())


def _need(editor: Editor, edit: Edit, drawn: np.ndarray, grid: int) -> np.ndarray:
    """Each pixel's rank from 0 to 1: the lead lost for the likeness gained, were it given back."""
    size, whole = drawn.shape[-1], editor.judge(edit, editor.compositor.paste(drawn, None))
    blocks = [slice(*ends) for ends in itertools.pairwise(-(-np.arange(grid + 1) * size // grid))]
    costs = np.zeros((grid, grid))
    for index, rows in enumerate(blocks):
        images = np.stack([whole.image] * grid)
        for image, columns in zip(images, blocks, strict=True):
            image[rows, columns] = editor.original[rows, columns]
        costs[index] = whole.margin - editor.model.bundle.head.margin(
            editor.model.logits(images), editor.target
        )
    cost = blur(resize_map(costs, size, size), size / 28)
    gain = blur(1 - _likeness(editor, whole.image), size / 28) + 0.05
    return rank_map((cost + LEAST_COST * np.abs(cost).mean()) / gain)


def _shrink(editor: Editor, best: Attempt, drawn: np.ndarray, need: np.ndarray, goal: float) -> Attempt:
    """Find by halving how much of the original can come back. `best` stays if none can."""
    grain, low, high = editor.compositor.grain(drawn), 0.0, 1.0
    for _ in range(HALVINGS):
        kept = (low + high) / 2
        edit = replace(
            best.edit,
            grain=min(1, kept / ALL_GRAIN),
            mask=blur((need >= kept**PIXEL_POWER).astype(np.float32), 2),
        )
        attempt = editor.judge(edit, editor.compositor.paste(drawn + edit.grain * grain, edit.mask))
        if _convinces(editor, attempt, goal):
            best, low = attempt, kept
        else:
            high = kept
    return best


def _likeness(editor: Editor, image: np.ndarray) -> np.ndarray:
    """Each pixel's SSIM to the original in green, which holds most of the contrast."""
    greens = (picture[:, :, 1].astype(np.float32) for picture in (image, editor.original))
    return skimage.metrics.structural_similarity(*greens, data_range=255, full=True)[1]
