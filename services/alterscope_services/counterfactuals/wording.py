"""A finding in words. They are neutral, since a colour, such as pallor, can be a real sign."""

from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.wire import spell
from alterscope_services.core.imaging.change import change
from alterscope_services.counterfactuals.case import Case
from alterscope_services.counterfactuals.causes import Finding
from alterscope_services.counterfactuals.plain import answer

NOTEWORTHY = 0.1  # a change in another finding's probability


def summarise(case: Case, finding: Finding, is_published: bool) -> str:
    sentences = [_what_turned_it(case, finding, is_published)]
    if finding.outcome == pb.OUTCOME_FOUND and not case.goal.head.exclusive:
        sentences.append(_side_effects(case, finding))
    shares = ", ".join(f"{spell(pb.Cause, f.cause)} {f.share:.0%}" for f in finding.factors)
    if finding.factors[0].best:
        sentences.append(f"Shares of the change: {shares}.")
    sentences += [
        f"{spell(pb.Cause, factor.cause).capitalize()} alone turns it too."
        for factor in finding.factors
        if factor.convinces and factor.cause != finding.cause
    ]
    sentences += dict.fromkeys(factor.note for factor in finding.factors if not factor.best)
    return " ".join(filter(None, sentences))


def _what_turned_it(case: Case, finding: Finding, is_published: bool) -> str:
    after, cause = answer(case, finding.shown), spell(pb.Cause, finding.cause)
    redrawn = f"{(change(case.original, finding.shown.image) > 0).mean():.0%} of the pixels redrawn"
    if finding.outcome == pb.OUTCOME_RECONSTRUCTION_TURNS:
        return finding.factors[-1].note
    if finding.outcome == pb.OUTCOME_PLACEBO_TURNS:
        return (
            f"Any redrawing turns it: with {redrawn} under the image's own label it says {after}, "
            "so no drawn shape is the reason."
        )
    if finding.outcome == pb.OUTCOME_NOT_FOUND:
        missed = f"No edit turned it to {case.goal}; the closest try is {after}."
        note = next(factor.note for factor in finding.factors if factor.cause == finding.cause)
        return missed if finding.cause == pb.CAUSE_STRUCTURE else f"It rests on {cause}. {note} {missed}"
    if finding.cause == pb.CAUSE_REDRAWING:
        return f"With {redrawn} it says {after}, but any redrawing turns it, so no drawn shape is the reason."
    if is_published and finding.cause == pb.CAUSE_SHARPNESS:
        return f"With {redrawn} it says {after}, but only because the drawing is cleaner and sharper."
    if finding.shown.cause == pb.CAUSE_STRUCTURE:
        return f"Structure turns it: with {redrawn} it says {after}."
    shown = spell(pb.Cause, finding.shown.cause)
    turned = f"With the same structures, {shown} alone turns it to {after}."
    return turned if shown == cause else f"{turned} Yet most of the way to a typical {case.goal} is {cause}."


def _side_effects(case: Case, finding: Finding) -> str:
    """What became of the outputs that were to stay."""
    head = case.goal.head
    read = head.probabilities if head.gives_probabilities else lambda logits: logits
    style = ".0%" if head.gives_probabilities else ".4g"
    moves = [
        f"{name} from {before:{style}} to {after:{style}}"
        for label, (name, before, after) in enumerate(
            zip(head.classes, read(case.logits), read(finding.shown.logits), strict=True)
        )
        if label != case.goal.target and (abs(after - before) >= NOTEWORTHY or not head.gives_probabilities)
    ]
    if moves:
        return f"It also moves {', '.join(moves)}."
    return f"No other finding moves by {NOTEWORTHY:.0%}." if len(head.classes) > 1 else ""
