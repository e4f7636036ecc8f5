"""Turning a module into a program, by noting the operators that it runs on a few images.

Unlike tracing with symbols, this takes any Python, and costs no more than the passes themselves.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.classifier.operators import AFTER, ITEM, find_operator
from alterscope_services.classifier.program import IMAGES, Batch, Device, Program, Step, Value, Weight, each

# A length that grows from one batch to the other is a multiple of the number of images. The first pair is
# the cheaper; the second serves code that takes a shortcut for a single image.
BATCH_PAIRS = ((1, 2), (2, 3))
ROUNDING = 1e-3  # of the largest output; kernels add up in another order for another batch

_RENAMED = {
    "view.default": "reshape.default",  # which works however the engine lays a tensor out
    "_unsafe_view.default": "reshape.default",
    "detach.default": "alias.default",  # a frozen backbone must still pass gradients
    "detach_.default": "alias.default",
    "lift_fresh.default": "clone.default",  # a constant made on the spot, which may then be written to
}

type Forward = Callable[[Tensor], Tensor]


class _Recording(NamedTuple):
    program: Program
    outputs: Tensor


class _Mismatch(Exception):
    """Two recordings differ by more than the number of images."""


def record(forward: Forward, names: Mapping[nn.Module, str], examples: Tensor, batch: int = 0) -> Program:
    """`forward` takes a batch of the `examples` to [N, outputs], and runs the modules in `names`.

    The program takes any number of images if `forward` treats them all alike, and otherwise runs them one
    at a time. `batch` is the number that `forward` must be given, if it is known to take no other.
    """

    def some(count: int) -> Tensor:
        return examples[torch.arange(count) % len(examples)]

    def run(count: int) -> _Recording:
        return _record_once(forward, names, some(count))

    recordings = {batch or 1: run(batch or 1)}
    if not batch:
        for few, more in BATCH_PAIRS:
            with contextlib.suppress(Exception):  # a network that takes only one image may raise anything
                recordings[more] = run(more)
                if not _agree(recordings[1].outputs, recordings[more].outputs[:1]):
                    break
                return _generalise(recordings[few], recordings[more], some(more).cpu())
    return recordings[batch or 1].program


def module_names(module: nn.Module) -> dict[nn.Module, str]:
    return {child: name for name, child in module.named_modules() if name}


def tensors_in(result: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """Each tensor of whatever a module returns, with its key, field or position."""
    if isinstance(result, Tensor):
        yield name, result
        return
    if hasattr(result, "_asdict"):
        result = result._asdict()
    if isinstance(result, list | tuple):
        result = dict(enumerate(result))
    if not isinstance(result, Mapping):  # an object within the result may lead anywhere, even in a circle
        result = {} if name else getattr(result, "__dict__", {})
    for key, item in result.items():
        yield from tensors_in(item, f"{name}.{key}" if name else str(key))


def _record_once(forward: Forward, names: Mapping[nn.Module, str], images: Tensor) -> _Recording:
    recorder = _Recorder(images, names)
    # In inference mode PyTorch shows whole operators, such as `linear`, and not their parts.
    with (
        nn.modules.module.register_module_forward_hook(recorder.name_layer),
        _plain_attention(),
        torch.inference_mode(),
        recorder,
    ):
        outputs = forward(images)
    last = recorder.refer(outputs)
    if not isinstance(last, Value) or last.number not in recorder.carrying:
        raise _unsupported("its output isn't computed from its input by PyTorch alone")
    for name, number in recorder.layers.items():
        recorder.steps[number] = replace(
            recorder.steps[number], layers=(*recorder.steps[number].layers, name)
        )
    weights = {number: tensor.detach().cpu() for number, tensor in enumerate(recorder.weights)}
    weights = {
        number: tensor.clone() if tensor.is_inference() else tensor for number, tensor in weights.items()
    }
    return _Recording(Program(recorder.steps, weights, [IMAGES], [last.number], len(images)), outputs.cpu())


@contextlib.contextmanager
def _plain_attention() -> Iterator[None]:
    """The fused kernels behind `nn.MultiheadAttention` have no gradient."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


class _Recorder(TorchDispatchMode):
    def __init__(self, images: Tensor, names: Mapping[nn.Module, str]) -> None:
        super().__init__()
        self.steps: dict[int, Step] = {}
        self.weights: list[Tensor] = []
        self.layers: dict[str, int] = {}
        self.carrying = {IMAGES}  # the values that depend on the images
        self._names = names
        self._references = WeakIdKeyDictionary({images: Value(IMAGES)})
        self._last_writes = WeakIdKeyDictionary()  # for each storage, the step that last changed it in place

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled here, and loading the compiler to tell it so would take seconds."""
        return False

    def name_layer(self, module: nn.Module, inputs: Any, result: Any) -> None:
        if module in self._names:
            _, first = next(tensors_in(result), ("", None))
            if isinstance(value := self.refer(first), Value) and value.number != IMAGES:
                self.layers[self._names[module]] = value.number

    def refer(self, argument: Any) -> Any:
        if isinstance(argument, torch.device):
            return Device()
        if not isinstance(argument, Tensor):
            return argument
        if argument not in self._references:
            self._references[argument] = Weight(len(self.weights))
            self.weights.append(argument)
        reference = self._references[argument]
        written = self._last_writes.get(argument.untyped_storage(), IMAGES)
        if isinstance(reference, Value) and written > reference.number:  # through another view of it
            reference = self._references[argument] = self._add(Step(AFTER, [reference, Value(written)]))
        return reference

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = _RENAMED.get(function.__name__, function.__name__)
        if name == "adaptive_avg_pool2d.default" and list(args[1]) == [1, 1]:
            with self:  # on permuted features, the pool's gradient uses strides, which ONNX lacks
                return args[0].mean((-2, -1), keepdim=True)
        is_allowed = function.namespace == "aten" and find_operator(name)
        is_odd_attention = name.startswith("scaled_dot_product") and args[0].dim() != 4  # which ONNX lacks
        if not is_allowed or is_odd_attention:
            with self:
                result = function.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
        step = Step(name, each(self.refer, args), {key: each(self.refer, v) for key, v in kwargs.items()})
        # A constant made on the spot is kept as it is now, so what follows must work on a copy.
        result = args[0].clone() if function.__name__ == "lift_fresh.default" else function(*args, **kwargs)
        if not any(tensors_in(result)):
            if (
                self.carrying.intersection(step.uses(Value))
                and torch.Tag.data_dependent_output in function.tags
            ):
                raise _unsupported(
                    "its Python reads a number that depends on the image, as `if x.max() > 1` or `.item()` "
                    "does, so no fixed list of operators is true of it; use torch.where, or drop that line"
                )
            return result
        if not is_allowed:
            is_random = torch.Tag.nondeterministic_seeded in function.tags
            raise _unsupported(
                f"it draws random numbers ({function}), even in eval mode"
                if is_random
                else f"it uses the operator {function}, which a bundle can't hold"
            )
        self._note(self._add(step), result, function._schema.is_mutable)
        return result

    def _note(self, value: Value, result: Any, in_place: bool) -> None:
        if isinstance(result, list | tuple):
            for position, item in enumerate(result):
                self._note(self._add(Step(ITEM, [value, position])), item, in_place)
        elif isinstance(result, Tensor):
            self._references[result] = value
            if in_place:
                self._last_writes[result.untyped_storage()] = value.number

    def _add(self, step: Step) -> Value:
        number = len(self.steps) + 1
        self.steps[number] = step
        if self.carrying.intersection(step.uses(Value)):
            self.carrying.add(number)
        return Value(number)


def _generalise(few: _Recording, more: _Recording, images: Tensor) -> Program:
    """One program for any number of images, from those for two numbers. `images` are the second's."""
    counts, first, second = (len(few.outputs), len(more.outputs)), few.program, more.program

    def merge(one: Any, other: Any) -> Any:
        if isinstance(one, list):
            return [merge(a, b) for a, b in zip(one, other, strict=True)]
        if one == other:
            return one
        if isinstance(one, int) and one % counts[0] == 0 and one * counts[1] == other * counts[0]:
            return Batch(one // counts[0])
        raise _Mismatch

    steps = {}
    for (number, step), twin in zip(first.steps.items(), second.steps.values(), strict=True):
        options = {name: merge(value, twin.options[name]) for name, value in step.options.items()}
        operator = merge(step.operator, twin.operator)
        steps[number] = Step(operator, merge(step.arguments, twin.arguments), options, step.layers)
    program = Program(steps, first.weights, first.inputs, first.outputs)
    pairs = zip(first.weights.values(), second.weights.values(), strict=True)
    same_weights = all(a.is_set_to(b) or a.equal(b) for a, b in pairs)
    if not same_weights and not _agree(more.outputs, program(images)):
        raise _Mismatch
    return program


def _agree(wanted: Tensor, got: Tensor) -> bool:
    return bool((got - wanted).abs().max() <= ROUNDING * wanted.abs().max())


def _unsupported(cause: str) -> AlterscopeError:
    return AlterscopeError(Reason.UNSUPPORTED_BY_MODEL, f"the network can't be recorded: {cause}")
