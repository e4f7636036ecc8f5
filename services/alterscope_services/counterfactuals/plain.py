"""The plainest counterfactuals: the same image in other colours, or with another sharpness or grain.

Each stays within what the bundle's real images of the target show.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from alterscope.results import Prediction
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope_services.core.cores import side_by_side
from alterscope_services.core.imaging.colours import recolour
from alterscope_services.core.imaging.detail import (
    Degrader,
    blurred,
    describe_detail,
    keeps_structures,
    mismatch,
    restore,
)
from alterscope_services.counterfactuals.appearance import Appearance
from alterscope_services.counterfactuals.case import Attempt, Case, Factor

DECISIVE = 0.5  # the share of the way that a factor must go; an unsure model is turned by anything
PROMISING = 0.25  # the share that the target's mean colours must reach before single images' are tried
DONORS = 4
FAMILIES_TRIED = 2  # of the degradations, for each sharpness that is aimed at
USUAL_RANGE = (0.05, 0.95)  # quantiles of the target's real images
CLEANING = (1, 1.5, 2.2)  # blurs, in pixels, that hide noise or blocks, at the price of some detail
HALVINGS = 6


def try_colour(case: Case, appearance: Appearance) -> Factor:
    colours = appearance.colours[case.references]
    tries = [case.judge(pb.CAUSE_COLOUR, recolour(case.original, colours.mean(0)))]
    if case.share(tries[0].margin - case.goal.start) >= PROMISING:
        tries += [case.judge(pb.CAUSE_COLOUR, recolour(case.original, donor)) for donor in colours[:DONORS]]
    best = max(tries, key=lambda attempt: attempt.margin)
    return _factor(case, best, f"In the colours of real images of {case.goal}")


def try_sharpness(case: Case, appearance: Appearance) -> Factor:
    """It aims at the target's mean sharpness, and at the image's own, moved as the classes' means differ."""
    own, theirs = describe_detail(case.original), appearance.details[case.references]
    others = np.delete(appearance.details, case.references, 0)
    source = others.mean(0) if len(others) else own
    moved = (own + theirs.mean(0) - source).clip(*np.quantile(theirs, USUAL_RANGE, 0))
    changed = {f"With the sharpness of real images of {case.goal}": restore(case.original, theirs.mean(0))}
    degrader = Degrader([case.original])
    for wanted in (theirs.mean(0), moved):
        for _, degradation in degrader.fit(wanted)[:FAMILIES_TRIED]:
            words = str(degradation)
            changed[f"{words[0].upper()}{words[1:]}, like real images of {case.goal}"] = degradation(
                case.original
            )
    factor = _best_of(case, changed)

    is_like_its_class = mismatch(own, source) < mismatch(own, theirs.mean(0))
    lost = _lost_detail(case, appearance) if is_like_its_class else 0
    if factor.convinces or lost <= max(factor.share, PROMISING):
        return factor
    cleaned = _best_of(
        case, {f"Cleaned by a blur of {sigma:g} px": blurred(case.original, sigma) for sigma in CLEANING}
    )
    factor = max(factor, cleaned, key=lambda factor: factor.share)
    proof = f"real images of {case.goal}, degraded to match this one, go {lost:.0%} of the way back"
    note = f"{factor.note} Lost detail can't be brought back, but {proof}."
    return replace(factor, share=max(lost, factor.share), note=note)


def weaken(case: Case, full: Attempt) -> Attempt:
    """The least of a plain change that still convinces, found by halving."""
    best, low, high = full, 0.0, 1.0
    for _ in range(HALVINGS if full.margin > case.goal.enough else 0):
        middle = (low + high) / 2
        attempt = case.judge(full.cause, full.path(middle))
        if attempt.margin > case.goal.enough:
            best, high = attempt, middle
        else:
            low = middle
    return best


def answer(case: Case, attempt: Attempt) -> str:
    return str(Prediction.of(case.goal.head.predict(attempt.logits)))


def _best_of(case: Case, changed: dict[str, np.ndarray]) -> Factor:
    """Of changes of sharpness, by their words."""
    changed = {words: image for words, image in changed.items() if keeps_structures(case.original, image)}
    changed = changed or {"No change of sharpness brings it nearer to the target's; as it is": case.original}
    attempts = side_by_side(partial(case.judge, pb.CAUSE_SHARPNESS, image) for image in changed.values())
    tries = dict(zip(changed, attempts, strict=True))
    words = max(tries, key=lambda words: tries[words].margin)
    return _factor(case, tries[words], words)


def _factor(case: Case, best: Attempt, words: str) -> Factor:
    share = case.share(best.margin - case.goal.start)
    convinces = share >= DECISIVE and best.margin > case.goal.enough * DECISIVE
    return Factor(best.cause, f"{words}, it says {answer(case, best)}.", best, share, convinces)


def _lost_detail(case: Case, appearance: Appearance) -> float:
    goal = case.goal
    shares = [appearance.lost_detail[goal.target, 0 if goal.rising else 1]]
    if goal.head.exclusive:
        shares.append(appearance.lost_detail[goal.head.decide(case.logits), 1])
    return float(max(shares))
