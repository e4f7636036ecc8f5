"""A counterfactual request, from its parameters to its pictures."""

import zlib

import numpy as np
from PIL import Image

from alterscope.errors import AlterscopeError, Reason
from alterscope.results import spell_parameters
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.v1.common_pb2 import Progress
from alterscope.wire import pack
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.imaging.pictures import colourise
from alterscope_services.core.imaging.png import is_synthetic, png
from alterscope_services.core.reports.pages import report, verdict
from alterscope_services.core.serving.metrics import COUNTERFACTUALS
from alterscope_services.core.serving.rpc import within
from alterscope_services.core.steps import Steps
from alterscope_services.counterfactuals.compositor import as_drawing, distance
from alterscope_services.counterfactuals.editor import Attempt, Edit, Editor
from alterscope_services.counterfactuals.minimal import minimal
from alterscope_services.counterfactuals.strategies import eigenfind, sample
from alterscope_services.counterfactuals.trajectory import Trajectory, trace
from alterscope_services.orchestrator.dicom_output import Findings, add_dicom
from alterscope_services.orchestrator.messages import with_defaults
from alterscope_services.orchestrator.subject import Subject

# Each strategy's search, and its default number of samples.
STRATEGIES = {
    pb.STRATEGY_MINIMAL: (minimal, 16),
    pb.STRATEGY_SAMPLE: (sample, 50),
    pb.STRATEGY_EIGENFIND: (eigenfind, 8),
}
NEAR_COPY = 0.3  # two edits that differ by less than this share of the edit itself
FULL_CHANGE = 0.5  # is the brightest colour of the difference picture


def find_counterfactual(subject: Subject, given: pb.CounterfactualParameters) -> Steps[pb.Counterfactual]:
    bundle, parameters = subject.model.bundle, _checked(given)
    yield Progress(stage="Encoding")
    logits, provenance = subject.classify()
    source, target = int(logits.argmax()), _choose_target(bundle, logits, parameters.target)
    parameters.target = bundle.classes[target]
    editor = Editor(subject.model, subject.view.pixels, source, target)

    unedited = editor.judge(Edit(editor.w, editor.layout), editor.reconstruction)
    if unedited.logits.argmax() != source:
        outcome, best, others = pb.OUTCOME_RECONSTRUCTION_TURNS, unedited, []
        trajectory = Trajectory({0.0: editor.judge(unedited.edit, editor.original), 1.0: unedited}, {}, None)
    else:
        # The image joins the seed, or every patient would get the same new tissue.
        rng = np.random.default_rng([parameters.seed, zlib.crc32(editor.original.tobytes())])
        search = STRATEGIES[parameters.strategy][0]
        best, *others = yield from search(editor, parameters.samples, 1 + parameters.alternatives, rng)
        outcome = pb.OUTCOME_FOUND if best.logits.argmax() == target else pb.OUTCOME_NOT_FOUND
        trajectory = yield from trace(editor, best, parameters.frames)

    def frame(attempt: Attempt, position: float | None = None) -> pb.Frame:
        image = png(attempt.image, synthetic=position != 0)
        return pb.Frame(image=image, prediction=bundle.head.predict(attempt.logits), position=position)

    frames = [frame(attempt, position) for position, attempt in trajectory.frames.items()]
    change = np.abs(as_drawing(best.image) - editor.compositor.original).mean(0) / 255
    result = pb.Counterfactual(
        outcome=outcome,
        original=frames[0].image,
        original_prediction=frames[0].prediction,
        trajectory=frames,
        turning_point=trajectory.turning_point,
        alternatives=map(frame, _distinct(editor.original, best, others, parameters.alternatives)),
        change=pack(change),
        parameters=parameters,
        provenance=provenance,
    )
    result.report.CopyFrom(_report(bundle, result, change, trajectory, target, is_synthetic(subject.file)))
    COUNTERFACTUALS.labels(bundle.name, pb.Outcome.Name(outcome).removeprefix("OUTCOME_").lower()).inc()
    if subject.asked.dicom:
        drawn = "counterfactual" if outcome == pb.OUTCOME_FOUND else "closest try"
        row = {
            "Original": Image.fromarray(editor.original),
            f"SYNTHETIC {drawn}": Image.fromarray(best.image),
            "Difference": colourise(change / FULL_CHANGE),
        }
        findings = Findings("Counterfactual", result.original_prediction, [row], spell_parameters(parameters))
        add_dicom(result.report, subject, findings)
    return result


def _checked(given: pb.CounterfactualParameters) -> pb.CounterfactualParameters:
    strategy = given.strategy or pb.STRATEGY_MINIMAL
    if strategy not in STRATEGIES:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, f"this server doesn't know strategy {strategy}")
    samples = STRATEGIES[strategy][1]
    parameters = with_defaults(given, strategy=strategy, samples=samples, frames=10, alternatives=3, seed=0)
    within("samples", parameters.samples, 1, 500)
    within("frames", parameters.frames, 2, 101)
    within("alternatives", parameters.alternatives, 0, 20)
    within("seed", parameters.seed, 0)
    return parameters


def _choose_target(bundle: Bundle, logits: np.ndarray, name: str) -> int:
    first, second = np.argsort(-logits, kind="stable")[:2]
    target = bundle.class_index(name) if name else int(second)
    if target == first:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, f"the model already calls this image {name}; choose another target"
        )
    return target


def _distinct(original: np.ndarray, best: Attempt, others: list[Attempt], count: int) -> list[Attempt]:
    """The first few other attempts that turn the decision, and are no near-copy of one already chosen."""
    chosen, least = [best], NEAR_COPY * distance(best.image, original)
    for other in others:
        if (
            len(chosen) <= count
            and other.margin > 0
            and all(distance(other.image, c.image) > least for c in chosen)
        ):
            chosen.append(other)
    return chosen[1:]


def _report(
    bundle: Bundle,
    result: pb.Counterfactual,
    change: np.ndarray,
    trajectory: Trajectory,
    target: int,
    drawn: bool,
) -> pb.Report:
    before, after = verdict(result.original_prediction), verdict(result.trajectory[-1].prediction)
    summaries = {
        pb.OUTCOME_FOUND: f"With {(change > 0).mean():.0%} of the pixels redrawn it says {after}.",
        pb.OUTCOME_NOT_FOUND: f"No edit turned it to {result.parameters.target}; the closest try is {after}.",
        pb.OUTCOME_RECONSTRUCTION_TURNS: f"Redrawing it unedited gives {after}, so no edit would count.",
    }
    tried = trajectory.frames | trajectory.probes
    return report(
        "counterfactual",
        f"The model says {before}. {summaries[result.outcome]}",
        result.provenance,
        {"difference.png": png(colourise(change / FULL_CHANGE))},
        result=result,
        drawn=drawn,
        found=result.outcome == pb.OUTCOME_FOUND,
        curve=[
            (position, bundle.head.probabilities(tried[position].logits)[target])
            for position in sorted(tried)
        ],
        parameters=spell_parameters(result.parameters),
    )
