"""A program in a bundle: its steps as JSON, and its weights as safetensors. See docs/bundles.md."""

import json
import math
from typing import Any

import safetensors.numpy
import torch

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.classifier.operators import find_operator
from alterscope_services.classifier.program import IMAGES, Batch, Device, Program, Step, Value, Weight
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.manifest import PROGRAM

WEIGHTS = "classifier.safetensors"
_REFERENCES = {"value": Value, "weight": Weight, "batch": Batch}
_NAMED: dict[str, Any] = {  # the constants that JSON lacks
    "device": Device(),
    "inf": math.inf,
    "-inf": -math.inf,
    **{
        name: value
        for name, value in vars(torch).items()
        if isinstance(value, torch.dtype | torch.memory_format | torch.layout)
        and str(value) == f"torch.{name}"
    },
}


def dump_program(program: Program) -> dict[str, bytes]:
    steps = {number: vars(step.changed(_encode)) for number, step in program.steps.items()}
    described = {"batch": program.batch, "output": program.outputs[0], "steps": steps}
    # As arrays, because safetensors refuses tensors that share memory.
    arrays = {str(number): tensor.contiguous().numpy() for number, tensor in program.weights.items()}
    return {PROGRAM: json.dumps(described).encode(), WEIGHTS: safetensors.numpy.save(arrays)}


def load_program(bundle: Bundle) -> Program:
    text, arrays = bundle.read(PROGRAM), bundle.arrays("classifier")
    try:
        described = json.loads(text)
        weights = {int(number): torch.from_numpy(array) for number, array in arrays.items()}
        steps: dict[int, Step] = {}
        for number, fields in described["steps"].items():
            step = Step(**fields | {"layers": tuple(map(str, fields["layers"]))}).changed(_decode)
            if not find_operator(step.operator):
                raise ValueError(f"{step.operator!r} is no operator that a bundle may use")
            if not all(used == IMAGES or used in steps for used in step.uses(Value)):
                raise ValueError(f"step {number} uses a value that no step before it makes")
            steps[int(number)] = step
        if described["output"] not in steps:
            raise ValueError("no step makes its output")
        return Program(steps, weights, [IMAGES], [described["output"]], described["batch"])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise AlterscopeError(
            Reason.DAMAGED_BUNDLE, f"bundle {bundle.name!r} is damaged: {PROGRAM}: {str(error)[:200]}"
        ) from None


def _encode(argument: Any) -> Any:
    for key, kind in _REFERENCES.items():
        if isinstance(argument, kind):
            (number,) = vars(argument).values()
            return {key: number}
    for name, constant in _NAMED.items():
        if argument == constant:
            return {"named": name}
    return argument


def _decode(argument: Any) -> Any:
    if not isinstance(argument, dict):
        return argument
    ((key, content),) = argument.items()
    return _NAMED[content] if key == "named" else _REFERENCES[key](int(content))
