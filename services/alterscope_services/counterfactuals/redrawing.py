"""Judging a case's edits, and the two controls that keep a drawing from taking false credit."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from alterscope.v1 import orchestrator_pb2 as pb
from alterscope_services.core.imaging.detail import Degradation, Degrader, describe_detail, mismatch
from alterscope_services.counterfactuals.case import Attempt, Case
from alterscope_services.counterfactuals.editor import Edit, Editor

SAME_SHARPNESS = 0.45  # a mismatch that is usual between a sharp image and its redrawing
CLEAR_FIT = 0.6  # the most of the mismatch that a degradation may leave, to count as the image's own


@dataclass(frozen=True)
class EditAttempt(Attempt):
    edit: Edit


class Redrawing:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.previews = False  # a search may show its first try
        self.editor = Editor(case.model, case.original, *_labels(case), case.is_close_up)
        self.rebuilt = case.judge(pb.CAUSE_REDRAWING, self.editor.reconstruction)
        # The image's own structures with the generator's sharpness.
        self.sketch = self.editor.edit(self.editor.source, self.editor.z, 0)
        self.degradation = _fit_degradation(self.editor.draw(self.sketch), case.original)

    def judge(self, edit: Edit, image: np.ndarray | None = None) -> EditAttempt:
        """`image` is the edit's picture, if it has been drawn already."""
        path = functools.partial(self.editor.draw, edit)
        attempt = self.case.judge(pb.CAUSE_STRUCTURE, path(1) if image is None else image, path)
        return EditAttempt(**vars(attempt), edit=edit)

    def placebos(self, edit: Edit) -> Iterator[EditAttempt]:
        """The same region, redrawn as freely and with the same noise, but with the image's own label.

        Then that drawing whole.
        """
        own = self.editor.edit(self.editor.source, edit.z, edit.layout_seed, edit.noise_level)
        alike = replace(edit, w=own.w, layout=own.layout)
        drawn = self.editor.render(alike)
        for placebo in (alike, replace(alike, mask=None, grain=0)):
            yield replace(self.judge(placebo, self.editor.finish(placebo, drawn)), cause=pb.CAUSE_REDRAWING)

    def placebo(self, edit: Edit) -> EditAttempt:
        return next(self.placebos(edit))


def _fit_degradation(drawn: np.ndarray, original: np.ndarray) -> Degradation | None:
    """What makes a drawing as soft, noisy or compressed as the original. None if it is so already."""
    wanted = describe_detail(original)
    if mismatch(describe_detail(drawn), wanted) < SAME_SHARPNESS:
        return None
    return next((fit for left, fit in Degrader([drawn]).fit(wanted) if left <= CLEAR_FIT), None)


def _labels(case: Case) -> tuple[int, int]:
    """The generator's labels for the image and for the goal.

    Where they aren't the model's classes, these lead furthest from the goal and nearest to it.
    """
    bundle = case.model.bundle
    if bundle.head.exclusive and not bundle.generator.classes:
        return int(bundle.head.decide(case.logits)), case.goal.target
    editor = Editor(case.model, case.original, 0, 0, case.is_close_up)
    margins = [case.margin(editor.draw(editor.edit(k, editor.z, 0))) for k in range(bundle.generator.labels)]
    return int(np.argmin(margins)), int(np.argmax(margins))
