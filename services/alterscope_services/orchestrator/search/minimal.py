"""The default search: the smallest edit that convinces the classifier, also after JPEG and a quarter turn.

An edit that only just crosses the boundary shows nothing, so it must make the classifier as sure as it is
of a typical real image of the target. Each of a few whole edits, from close to the image's own layout to
free of it, gives back as much of the original as that allows. The one that changes least wins.
"""

import itertools
from dataclasses import replace

import numpy as np

from alterscope.v1.common_pb2 import Progress
from alterscope_services.imaging.fit import resize_map
from alterscope_services.imaging.pictures import disturb
from alterscope_services.orchestrator.search.compositor import blur, distance
from alterscope_services.orchestrator.search.editor import Attempt, Edit, Editor
from alterscope_services.serving.rpc import Steps

SURE_ENOUGH = 9.2  # log-odds of 99.99%; no more is asked, however sure a typical image makes the classifier
FREEDOMS = (0, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1)  # of each edit's layout, in the order they are tried
EMPHASIS = 0.25  # how far a style goes past the target's, as a share of the way from the original's
TRUNCATION = 0.6  # of each style, towards the mean of the target's; rare styles draw odd textures
MEAN_OF = 32
FEWEST_EDITS = 4
HALVINGS = 5
ALL_GRAIN = 0.2  # an edit that gives back this share of the pixels also has all of the original's grain
GRID = 4


def minimal(editor: Editor, samples: int, wanted: int, rng: np.random.Generator) -> Steps[list[Attempt]]:
    goal = min(editor.model.bundle.classifier.typical_log_odds[editor.target], SURE_ENOUGH)
    enough, convincing, weak, need = max(wanted, FEWEST_EDITS), [], [], None
    usual = editor.random_styles(MEAN_OF, rng).mean(0)
    for index, freedom in zip(range(max(samples, wanted)), itertools.cycle(FREEDOMS)):
        yield Progress(stage="Shrinking edits", fraction=min(index / enough, 1))
        w = usual + TRUNCATION * (editor.random_styles(1, rng)[0] - usual)
        edit = Edit(w + EMPHASIS * (w - editor.w), editor.loosen(freedom, rng))
        drawn = editor.render(edit)
        whole = editor.judge(edit, editor.compositor.paste(drawn, None))
        if _convinces(editor, whole, goal):
            need = _need(editor, edit, drawn) if need is None else need
            convincing.append(_shrink(editor, whole, drawn, need, goal))
        else:
            weak.append(whole)
        if len(convincing) >= enough or (convincing and index >= enough):
            break
    convincing.sort(key=lambda attempt: distance(attempt.image, editor.original))
    return convincing + sorted(weak, key=lambda attempt: -attempt.lead)


def _convinces(editor: Editor, attempt: Attempt, goal: float) -> bool:
    """Compression costs any image some confidence, so after it half of the lead will do."""
    return attempt.lead >= goal and editor.judge(attempt.edit, disturb(attempt.image)).lead >= goal / 2


def _need(editor: Editor, edit: Edit, drawn: np.ndarray) -> np.ndarray:
    """Each pixel's rank from 0 to 1: how much the lead falls when the original shows through around it."""
    size, leads = len(drawn), np.zeros((GRID, GRID))
    blocks = np.arange(size) * GRID // size
    for row, column in np.ndindex(GRID, GRID):
        mask = 1 - np.outer(blocks == row, blocks == column).astype(np.float32)
        leads[row, column] = editor.judge(edit, editor.compositor.paste(drawn, mask)).lead
    return _rank(blur(resize_map(-leads, size, size), size / 28))


def _shrink(editor: Editor, whole: Attempt, drawn: np.ndarray, need: np.ndarray, goal: float) -> Attempt:
    """Find by halving the largest share of the pixels that can stay the original's."""
    grain, best, low, high = editor.compositor.grain(drawn), whole, 0.0, 1.0
    for _ in range(HALVINGS):
        kept = (low + high) / 2
        edit = replace(
            whole.edit, grain=min(1, kept / ALL_GRAIN), mask=blur((need >= kept).astype(np.float32), 2)
        )
        attempt = editor.judge(edit, editor.compositor.paste(drawn + edit.grain * grain, edit.mask))
        if _convinces(editor, attempt, goal):
            best, low = attempt, kept
        else:
            high = kept
    return best


def _rank(values: np.ndarray) -> np.ndarray:
    return values.argsort(axis=None, kind="stable").argsort().reshape(values.shape) / values.size
