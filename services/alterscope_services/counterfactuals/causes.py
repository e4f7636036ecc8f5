"""Finding what a decision rests on. The plainest changes come first: colour, sharpness, then structure."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from alterscope.errors import AlterscopeError, Reason
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.v1.common_pb2 import Progress
from alterscope_services.core.cores import side_by_side
from alterscope_services.core.steps import Steps
from alterscope_services.counterfactuals.appearance import read_appearance
from alterscope_services.counterfactuals.case import Attempt, Case, Factor
from alterscope_services.counterfactuals.minimal import minimal
from alterscope_services.counterfactuals.plain import try_colour, try_sharpness, weaken
from alterscope_services.counterfactuals.redrawing import Redrawing
from alterscope_services.counterfactuals.strategies import eigenfind, sample
from alterscope_services.counterfactuals.structure import Strategy, Structure, try_structure

# Each strategy's search for an edit of structure, and its default number of samples.
STRATEGIES: dict[pb.Strategy.ValueType, tuple[Strategy, int]] = {
    pb.STRATEGY_MINIMAL: (minimal, 16),
    pb.STRATEGY_SAMPLE: (sample, 50),
    pb.STRATEGY_EIGENFIND: (eigenfind, 8),
}
ADD_APPEARANCE = "`alterscope upgrade BUNDLE IMAGES` adds what that needs"
NO_GENERATOR = "Structure wasn't tried, as the model has no generator."


@dataclass(frozen=True)
class Finding:
    cause: pb.Cause.ValueType
    outcome: pb.Outcome.ValueType
    shown: Attempt
    factors: list[Factor]  # colour, sharpness and structure; their shares add up to 1
    alternatives: list[Attempt]


def find_cause(case: Case, asked: pb.CounterfactualParameters, rng: np.random.Generator) -> Steps[Finding]:
    yield Progress(stage="Trying colour and sharpness")
    redrawing, (colour, sharpness) = side_by_side(
        [lambda: Redrawing(case) if case.model.bundle.manifest.encoder else None, lambda: _try_plain(case)]
    )
    plain = next((factor.best for factor in (colour, sharpness) if factor.convinces), None)
    if plain and asked.strategy == pb.STRATEGY_MINIMAL and asked.cause in (plain.cause, pb.CAUSE_UNSPECIFIED):
        yield plain.preview()
    structure = Structure(Factor(pb.CAUSE_STRUCTURE, NO_GENERATOR))
    if redrawing:
        strategy, _ = STRATEGIES[asked.strategy]
        # Drawn tissue must not be shown, even for a moment, where something plainer is the answer.
        redrawing.previews = asked.cause == pb.CAUSE_STRUCTURE or not (plain or asked.cause)
        structure = yield from try_structure(redrawing, strategy, asked.samples, asked.alternatives, rng)
    if structure.sharper and not sharpness.convinces:
        better = max(sharpness, structure.sharper, key=lambda f: f.best.margin if f.best else -np.inf)
        sharpness = replace(better, share=max(sharpness.share, structure.sharper.share))
    factors = _share_out(colour, sharpness, structure.factor)

    if asked.strategy != pb.STRATEGY_MINIMAL and structure.edit:
        return _as_published(structure, structure.edit, factors)
    decisive = next((factor for factor in factors if factor.convinces), max(factors, key=lambda f: f.share))
    chosen = next((factor for factor in factors if factor.cause == asked.cause), decisive)
    tried = [factor.best for factor in factors if factor.best]
    if not tried or (asked.cause and not chosen.best):
        raise AlterscopeError(
            Reason.UNSUPPORTED_BY_MODEL, " ".join(dict.fromkeys(f.note for f in factors if not f.best))
        )

    others = [weaken(case, f.best) for f in factors[:2] if f is not chosen and f.convinces and f.best]
    if chosen.cause != pb.CAUSE_STRUCTURE and structure.outcome == pb.OUTCOME_FOUND and structure.edit:
        others.append(structure.edit)
    alternatives = [*others, *structure.others][: asked.alternatives]
    if not chosen.best:  # what is left is structure, which can't be drawn
        closest = max(tried, key=lambda attempt: attempt.margin)
        return Finding(chosen.cause, _outcome(closest), closest, factors, alternatives)
    if chosen.cause == pb.CAUSE_STRUCTURE:
        return Finding(chosen.best.cause, structure.outcome, chosen.best, factors, alternatives)
    shown = weaken(case, chosen.best)
    return Finding(chosen.cause, _outcome(shown), shown, factors, alternatives)


def _try_plain(case: Case) -> list[Factor]:
    """Colour and sharpness."""
    if appearance := case.appearance:
        return side_by_side(partial(attempt, case, appearance) for attempt in (try_colour, try_sharpness))
    reason = f"the bundle doesn't know those of real images; {ADD_APPEARANCE}"
    if read_appearance(case.model.bundle):
        reason = f"the model gives {case.goal} to too few of the bundle's real images"
    note = f"Colour and sharpness weren't tried, as {reason}."
    return [Factor(pb.CAUSE_COLOUR, note), Factor(pb.CAUSE_SHARPNESS, note)]


def _share_out(colour: Factor, sharpness: Factor, structure: Factor) -> list[Factor]:
    """Structure has what the others leave, or what an edit was seen to do, if that is more."""
    structure = replace(structure, share=max(structure.share, 1 - colour.share - sharpness.share))
    total = colour.share + sharpness.share + structure.share
    return [replace(factor, share=factor.share / total) for factor in (colour, sharpness, structure)]


def _as_published(structure: Structure, edit: Attempt, factors: list[Factor]) -> Finding:
    """The strategy's own picture, with the reason that it turns the decision."""
    if structure.outcome == pb.OUTCOME_RECONSTRUCTION_TURNS:
        return Finding(pb.CAUSE_REDRAWING, structure.outcome, edit, factors, [])
    causes = {pb.OUTCOME_FOUND: pb.CAUSE_STRUCTURE, pb.OUTCOME_PLACEBO_TURNS: pb.CAUSE_REDRAWING}
    undone = pb.CAUSE_SHARPNESS if edit.margin > 0 else max(factors, key=lambda factor: factor.share).cause
    cause = causes.get(structure.outcome, undone)
    return Finding(cause, _outcome(edit), replace(edit, cause=cause), factors, structure.others)


def _outcome(attempt: Attempt) -> pb.Outcome.ValueType:
    return pb.OUTCOME_FOUND if attempt.margin > 0 else pb.OUTCOME_NOT_FOUND
