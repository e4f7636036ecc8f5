"""A counterfactual request, from its parameters to its pictures."""

import functools
import zlib

import numpy as np
from PIL import Image

from alterscope.errors import AlterscopeError, Reason
from alterscope.results import spell_parameters
from alterscope.results.parts import percent
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.wire import pack, spell
from alterscope_services.core.cores import ahead, side_by_side
from alterscope_services.core.imaging.change import change, difference, ssim
from alterscope_services.core.imaging.png import png
from alterscope_services.core.reports.pages import report, verdict
from alterscope_services.core.serving.metrics import COUNTERFACTUALS
from alterscope_services.core.serving.rpc import within
from alterscope_services.core.steps import Steps
from alterscope_services.counterfactuals.case import Attempt, Case
from alterscope_services.counterfactuals.causes import STRATEGIES, Finding, find_cause
from alterscope_services.counterfactuals.goal import Goal, choose_goal
from alterscope_services.counterfactuals.trajectory import Trajectory, trace
from alterscope_services.counterfactuals.wording import summarise
from alterscope_services.orchestrator.classification import done_without
from alterscope_services.orchestrator.dicom_output import Findings, add_dicom
from alterscope_services.orchestrator.messages import with_defaults
from alterscope_services.orchestrator.subject import Subject

CAPTIONS = {
    pb.OUTCOME_FOUND: "counterfactual",
    pb.OUTCOME_NOT_FOUND: "closest try",
    pb.OUTCOME_RECONSTRUCTION_TURNS: "unedited redrawing",
    pb.OUTCOME_PLACEBO_TURNS: "placebo",
}


def find_counterfactual(subject: Subject, given: pb.CounterfactualParameters) -> Steps[pb.Counterfactual]:
    bundle = subject.model.bundle
    parameters = _checked(given)
    if parameters.strategy != pb.STRATEGY_MINIMAL:
        _ = bundle.generator, bundle.encoder  # each fails if the bundle lacks it
    logits, provenance = subject.classify()
    goal = choose_goal(
        bundle, logits, parameters.target, parameters.value if parameters.HasField("value") else None
    )
    parameters.target = bundle.classes[goal.target]
    case = Case(subject.model, subject.view.pixels, logits, goal, subject.scores.close_up)
    # The image joins the seed, or every patient would get the same new tissue.
    rng = np.random.default_rng([parameters.seed, zlib.crc32(case.original.tobytes())])
    finding = yield from find_cause(case, parameters, rng)
    trajectory = yield from trace(case, finding.shown, parameters.frames)

    def frame(attempt: Attempt, position: float | None = None) -> pb.Frame:
        is_original = position == 0
        return pb.Frame(
            image=png(attempt.image, synthetic=not is_original),
            prediction=bundle.head.predict(attempt.logits),
            position=position,
            cause=pb.CAUSE_UNSPECIFIED if is_original else attempt.cause,
        )

    likeness = ahead(lambda: ssim(case.original, finding.shown.image))
    frames = side_by_side(functools.partial(frame, attempt, at) for at, attempt in trajectory.frames.items())
    alternatives = ahead(lambda: [*map(frame, finding.alternatives)])
    result = pb.Counterfactual(
        outcome=finding.outcome,
        cause=finding.cause,
        factors=[
            pb.Factor(cause=f.cause, share=f.share, note=f.note, frame=frame(f.best) if f.best else None)
            for f in finding.factors
        ],
        original=frames[0].image,
        original_prediction=frames[0].prediction,
        trajectory=frames,
        turning_point=trajectory.turning_point,
        alternatives=alternatives(),
        change=pack(change(case.original, finding.shown.image)),
        ssim=likeness(),
        parameters=parameters,
        provenance=provenance,
    )
    result.report.CopyFrom(_report(result, case, finding, trajectory))
    COUNTERFACTUALS.labels(bundle.name, spell(pb.Outcome, finding.outcome)).inc()
    if subject.asked.dicom:
        row = {
            "Original": Image.fromarray(case.original),
            f"SYNTHETIC {CAPTIONS[finding.outcome]}": Image.fromarray(finding.shown.image),
            "Difference": difference(case.original, finding.shown.image),
        }
        findings = Findings("Counterfactual", result.original_prediction, [row], spell_parameters(parameters))
        add_dicom(result.report, subject, findings)
    return result


def _checked(given: pb.CounterfactualParameters) -> pb.CounterfactualParameters:
    strategy = given.strategy or pb.STRATEGY_MINIMAL
    if strategy not in STRATEGIES:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, f"this server doesn't know strategy {strategy}")
    if given.cause and (strategy != pb.STRATEGY_MINIMAL or given.cause > pb.CAUSE_STRUCTURE):
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            "cause is colour, sharpness or structure, and goes with the strategy minimal",
        )
    _, samples = STRATEGIES[strategy]
    parameters = with_defaults(given, strategy=strategy, samples=samples, frames=10, alternatives=3, seed=0)
    within("samples", parameters.samples, 1, 500)
    within("frames", parameters.frames, 2, 101)
    within("alternatives", parameters.alternatives, 0, 20)
    within("seed", parameters.seed, 0)
    return parameters


def _report(result: pb.Counterfactual, case: Case, finding: Finding, trajectory: Trajectory) -> pb.Report:
    goal = case.goal
    tried = trajectory.frames | trajectory.probes
    values = {position: _reading(goal, tried[position]) for position in sorted(tried)}
    is_published = result.parameters.strategy != pb.STRATEGY_MINIMAL
    said = f"The model says {verdict(result.original_prediction)}."
    if goal.head.gives_probabilities:
        axis, words = [0, 0.5, 1], percent
    else:
        axis, words = sorted([min(values.values()), goal.level, max(values.values())]), "{:.4g}".format
    return report(
        "counterfactual",
        " ".join([said, summarise(case, finding, is_published), *done_without(case.model.bundle)]),
        result.provenance,
        {"difference.png": png(difference(case.original, finding.shown.image))},
        result=result,
        caption=CAPTIONS[finding.outcome],
        causes={value: spell(pb.Cause, value) for value in pb.Cause.values()},
        measure="probability" if goal.head.gives_probabilities else "value",
        readings=[words(values[position]) for position in trajectory.frames],
        curve=values,
        axis={level: f"{level:.0%}" if goal.head.gives_probabilities else words(level) for level in axis},
        parameters=spell_parameters(result.parameters),
    )


def _reading(goal: Goal, attempt: Attempt) -> float:
    """The target's probability, or its value."""
    head = goal.head
    return float(
        (head.probabilities(attempt.logits) if head.gives_probabilities else attempt.logits)[goal.target]
    )
