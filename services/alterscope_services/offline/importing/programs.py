"""Making a draft of a recorded network, whose last step may have squashed its logits."""

from collections.abc import Sequence

import numpy as np
import torch

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.classifier.operators import WEIGHING
from alterscope_services.classifier.program import Batch, Program, Step, Value
from alterscope_services.classifier.program_file import dump_program
from alterscope_services.core.bundles.manifest import ClassifierSpec, Task
from alterscope_services.offline.importing.draft import Draft, with_meaning
from alterscope_services.offline.importing.tasks import Ending, are_distributions, settle_meaning
from alterscope_services.offline.packaging.classifier import find_layers

FLOOR = 1e-30  # a probability of exactly 0 still needs a logarithm

_RESHAPING = {"reshape", "flatten", "squeeze", "unsqueeze", "alias", "clone", "contiguous", "_to_copy"}
_SQUASHING: dict[str, Ending] = {
    **dict.fromkeys(("softmax", "_softmax", "log_softmax", "_log_softmax"), "softmax"),
    **dict.fromkeys(("sigmoid", "sigmoid_"), "sigmoid"),
}


def draft_program(
    program: Program,
    outputs: np.ndarray,
    spec: ClassifierSpec,
    classes: Sequence[str] | None,
    task: Task | None,
) -> tuple[Draft, Ending | None]:
    """`outputs` are the network's for a few images. Also returns the kind of step that was undone, if any."""
    if not np.isfinite(outputs).all():
        raise AlterscopeError(Reason.BAD_DATA, "the model gives outputs that aren't numbers")
    ending, logits = _unsquash(program, outputs) if task != "regression" else (None, program)
    meaning = settle_meaning(outputs, classes, task, ending)
    spec, forward = find_layers(logits, with_meaning(spec, meaning).model_copy(update={"library": "program"}))
    return Draft(spec, meaning.classes, forward, dump_program(logits)), ending


def difference(wanted: np.ndarray, got: np.ndarray) -> float:
    """The largest, as a share of any value above 1. Numbers that aren't there are infinitely far."""
    if wanted.shape != got.shape:
        return np.inf
    return float(np.nan_to_num(np.abs(got - wanted) / np.abs(wanted).clip(min=1), nan=np.inf).max())


def _unsquash(program: Program, outputs: np.ndarray) -> tuple[Ending | None, Program]:
    """A softmax or a sigmoid saturates, and then no gradient is left; maps explain the logits before it."""
    (last,) = program.outputs
    end, source = max(program.steps), last
    while _family(program, source) in _RESHAPING:
        source = program.steps[source].arguments[0].number
    if ending := _SQUASHING.get(_family(program, source)):
        rows = Step("reshape.default", [program.steps[source].arguments[0], [Batch(1), -1]])
        return ending, program.ending_in({end + 1: rows}, end + 1)
    if are_distributions(outputs):
        steps = {
            end + 1: Step("clamp.default", [Value(last), FLOOR]),
            end + 2: Step("log.default", [Value(end + 1)]),
        }
        return "softmax", program.ending_in(steps, end + 2)
    if 0 <= outputs.min() <= outputs.max() <= 1 and _squashes_late(program, last):  # as an ensemble's mean
        logits = Step("logit.default", [Value(last), torch.finfo(torch.float32).eps])
        return "sigmoid", program.ending_in({end + 1: logits}, end + 1)
    return None, program


def _squashes_late(program: Program, last: int) -> bool:
    """Whether an exponential comes after the last weights."""
    late = {last}
    for number in reversed(program.steps):
        if number in late and _family(program, number) not in WEIGHING:
            late.update(program.steps[number].uses(Value))
    return any(_family(program, number) in (*_SQUASHING, "exp") for number in late)


def _family(program: Program, number: int) -> str:
    return program.steps[number].family if number in program.steps else ""
