"""What a model's outputs mean. That is read from the model or from its owner, and never guessed."""

import typing
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.bundles.manifest import Task

Ending = Literal["softmax", "sigmoid"]

CERTAIN = 6.9  # log-odds of 99.9%
_CHOICES = (
    "pass --task (or task=): multiclass if exactly one class is true of an image, multilabel if each is a "
    "finding of its own, or regression if the outputs are values"
)


@dataclass(frozen=True)
class Meaning:
    task: Task
    classes: list[str]
    one_logit: bool


def settle_meaning(
    outputs: np.ndarray, classes: Sequence[str] | None, task: Task | None, ending: Ending | None = None
) -> Meaning:
    """`outputs` [N, K] are those of a few images, and `ending` is the network's last step, if it squashes."""
    count = outputs.shape[1]
    if task not in (None, *typing.get_args(Task)):
        raise AlterscopeError(Reason.INVALID_ARGUMENT, f"task is {task!r}; {_CHOICES}")
    stated = _stated_task(count, classes, ending)
    if stated and task not in (None, stated, "regression") and count > 1:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            f"the model ends in a {ending} over {count} outputs, so it is {stated} and not {task}",
        )
    task = task or stated or _binary(outputs, classes)
    one_logit = task == "multiclass" and count == 1
    wanted = 2 if one_logit else count
    names = list(map(str, range(wanted) if classes is None else classes))
    if len(names) != wanted:
        raise AlterscopeError(
            Reason.BAD_DATA,
            f"the model has {count} outputs, so as {task} it needs {wanted} class names, not {len(names)}",
        )
    if len(set(names) - {""}) != wanted:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, "each class needs a name of its own")
    return Meaning(task, names, one_logit)


def are_distributions(outputs: np.ndarray) -> bool:
    return outputs.shape[1] > 1 and outputs.min() >= 0 and bool(np.allclose(outputs.sum(1), 1, atol=1e-3))


def _stated_task(count: int, classes: Sequence[str] | None, ending: Ending | None) -> Task | None:
    if ending == "sigmoid" and (count > 1 or len(classes or ()) == 1):
        return "multilabel"
    return "multiclass" if ending else None


def _binary(outputs: np.ndarray, classes: Sequence[str] | None) -> Task:
    """The one case that needs no word: two classes, with one output or two."""
    count = outputs.shape[1]
    if count > 2 or len(classes or ()) == 1:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, f"the model doesn't say what its {count} outputs mean; {_CHOICES}"
        )
    if count == 1 and (outputs.min() > CERTAIN or outputs.max() < -CERTAIN):
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            f"the model's one output is about {np.median(outputs):.3g}, which as a logit would give every "
            f"image the same class with over 99.9%; {_CHOICES}",
        )
    return "multiclass"
