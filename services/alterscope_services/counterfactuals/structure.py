"""Whether structure turns a decision: a search for an edit, checked against its placebo."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from alterscope.v1 import orchestrator_pb2 as pb
from alterscope_services.core.cores import side_by_side
from alterscope_services.core.steps import Steps
from alterscope_services.counterfactuals.case import Attempt, Factor
from alterscope_services.counterfactuals.compositor import distance
from alterscope_services.counterfactuals.plain import DECISIVE, answer
from alterscope_services.counterfactuals.redrawing import EditAttempt, Redrawing

NEAR_COPY = 0.3  # two edits that differ by less than this share of the edit itself

type Strategy = Callable[[Redrawing, int, int, np.random.Generator], Steps[list[EditAttempt]]]


@dataclass(frozen=True)
class Structure:
    factor: Factor
    outcome: pb.Outcome.ValueType = pb.OUTCOME_NOT_FOUND
    edit: Attempt | None = None  # the search's own best, whatever the controls say of it
    others: list[Attempt] = field(default_factory=list)
    sharper: Factor | None = None  # the same tissue with the generator's sharpness, if the image is degraded


def try_structure(
    redrawing: Redrawing, strategy: Strategy, samples: int, alternatives: int, rng: np.random.Generator
) -> Steps[Structure]:
    case, rebuilt = redrawing.case, redrawing.rebuilt
    sharper = _try_sharper(redrawing)
    if rebuilt.margin > 0:
        note = f"Redrawing it unedited gives {answer(case, rebuilt)}, so no edit would count."
        return Structure(
            Factor(pb.CAUSE_STRUCTURE, note, rebuilt),
            pb.OUTCOME_RECONSTRUCTION_TURNS,
            rebuilt,
            sharper=sharper,
        )

    best, *others = yield from strategy(redrawing, samples, 1 + alternatives, rng)
    matched = best  # the published strategies draw with the generator's own sharpness
    if best.edit.degradation != redrawing.degradation:
        matched = redrawing.judge(replace(best.edit, degradation=redrawing.degradation))
    placebo, chosen = side_by_side(
        [
            lambda: _surest_placebo(redrawing, matched),
            lambda: _distinct(redrawing, best, others, alternatives),
        ]
    )
    if placebo.margin > 0 and redrawing.editor.shift is not None:
        # The target's paleness may be what turned it, so shapes get a chance in the image's own colours.
        redrawing.editor.shift, redrawing.previews = None, False
        return (yield from try_structure(redrawing, strategy, samples, alternatives, rng))
    if placebo.margin > 0:
        note = f"Redrawn with its own label it says {answer(case, placebo)}, so no drawn shape is the reason."
        return Structure(
            Factor(pb.CAUSE_STRUCTURE, note, placebo), pb.OUTCOME_PLACEBO_TURNS, best, sharper=sharper
        )

    scale = " as a close-up," if redrawing.editor.is_close_up else ""
    look = "in its own colours and sharpness"
    if matched.edit.shift is not None:
        look = f"in its own sharpness, and as pale or dark as {case.goal} is"
    note = (
        f"Redrawn{scale} {look}, it says {answer(case, matched)}. "
        f"The same region redrawn with its own label gives {answer(case, placebo)}."
    )
    share = case.share(matched.margin - case.goal.start)
    factor = Factor(pb.CAUSE_STRUCTURE, note, matched, share, convinces=matched.margin > case.goal.enough)
    outcome = pb.OUTCOME_FOUND if matched.margin > 0 else pb.OUTCOME_NOT_FOUND
    return Structure(factor, outcome, best, chosen, sharper)


def _surest_placebo(redrawing: Redrawing, attempt: EditAttempt) -> EditAttempt:
    """An edit is shrunk until it only just convinces, so its placebo could fall short by a hair."""
    placebos = redrawing.placebos(attempt.edit)
    placebo = next(placebos)
    if placebo.margin <= 0 < attempt.margin and attempt.edit.mask is not None:
        whole = next(placebos)
        if whole.margin > redrawing.case.goal.typical * DECISIVE:
            return whole
    return placebo


def _try_sharper(redrawing: Redrawing) -> Factor | None:
    """Lost detail can't be brought back. The proof is that a drawing, degraded to match, no longer turns it.

    The picture is the original with only the finest detail of that drawing, whose shapes may be others.
    """
    if not redrawing.degradation:
        return None
    case = redrawing.case
    sharp = redrawing.judge(redrawing.sketch)
    degraded = redrawing.judge(replace(redrawing.sketch, degradation=redrawing.degradation))
    detail = np.subtract(sharp.image, degraded.image, dtype=np.int16)
    shown = case.judge(pb.CAUSE_SHARPNESS, (case.original + detail).clip(0, 255).astype(np.uint8))
    share = case.share(sharp.margin - max(degraded.margin, case.goal.start))
    note = (
        f"With invented fine detail it says {answer(case, shown)}. "
        f"A clean redrawing gives {answer(case, sharp)}, and that drawing, "
        f"{redrawing.degradation} to match the original, gives {answer(case, degraded)}."
    )
    return Factor(
        pb.CAUSE_SHARPNESS, note, shown, share, share >= DECISIVE and degraded.margin <= 0 < shown.margin
    )


def _distinct(
    redrawing: Redrawing, best: EditAttempt, others: list[EditAttempt], count: int
) -> list[Attempt]:
    """The first few others that turn the decision, whose placebos don't, and that are no near-copies."""
    chosen: list[Attempt] = [best]
    least = NEAR_COPY * distance(best.image, redrawing.case.original)
    turning = [other for other in others if other.margin > 0]
    while turning and (missing := count + 1 - len(chosen)):
        tried, turning = turning[:missing], turning[missing:]
        placebos = side_by_side(functools.partial(redrawing.placebo, other.edit) for other in tried)
        for other, placebo in zip(tried, placebos, strict=True):
            if placebo.margin <= 0 and all(distance(other.image, kept.image) > least for kept in chosen):
                chosen.append(other)
    return chosen[1:]
