"""A network as plain data: a list of steps, each one of PyTorch's operators.

Whatever a classifier came as, it is cut at its layers in this form. Running one evaluates no text.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor, nn

from alterscope_services.classifier.operators import find_operator

IMAGES = 0  # the number of the value that is the network's input


@dataclass(frozen=True)
class Value:
    """The result of the step with this number."""

    number: int


@dataclass(frozen=True)
class Weight:
    number: int


@dataclass(frozen=True)
class Batch:
    """A length that is this many times the number of images."""

    times: int


@dataclass(frozen=True)
class Device:
    """Wherever the images are."""


@dataclass(frozen=True)
class Step:
    operator: str
    arguments: list[Any]  # the four kinds above, plain constants, and lists of them
    options: dict[str, Any] = field(default_factory=dict)  # the arguments that go by name
    layers: tuple[str, ...] = ()  # the modules whose output this is

    @property
    def family(self) -> str:
        """The operator's name without that of its overload."""
        return self.operator.partition(".")[0]

    def uses(self, kind: type[Value] | type[Weight]) -> list[int]:
        everything = _leaves([self.arguments, list(self.options.values())])
        return [leaf.number for leaf in everything if isinstance(leaf, kind)]

    def changed(self, change: Callable[[Any], Any]) -> Step:
        """The step with each constant or reference passed through `change`."""
        options = {name: each(change, value) for name, value in self.options.items()}
        return Step(self.operator, each(change, self.arguments), options, self.layers)


class Program(nn.Module):
    """The steps that lead from the values `inputs` to the values `outputs`; the others are dropped."""

    def __init__(
        self,
        steps: Mapping[int, Step],
        weights: Mapping[int, Tensor],
        inputs: Sequence[int],
        outputs: Sequence[int],
        batch: int | None = None,  # the only number of images that the steps can take, if there is one
    ) -> None:
        super().__init__()
        self.inputs, self.outputs, self.batch = list(inputs), list(outputs), batch
        self._spent: dict[int, list[int]] = {}  # for each step, the values that no later one needs
        needed = set(outputs)
        for number in reversed(list(steps)):
            if number in needed and number not in inputs:
                self._spent[number] = list(set(steps[number].uses(Value)) - needed)
                needed.update(self._spent[number])
        self.steps = {number: steps[number] for number in reversed(self._spent)}
        for number in sorted({n for step in self.steps.values() for n in step.uses(Weight)}):
            self.register_buffer(f"w{number}", weights[number])

    @property
    def weights(self) -> dict[int, Tensor]:
        return {int(name[1:]): tensor for name, tensor in self.named_buffers(remove_duplicate=False)}

    def ending_in(self, steps: Mapping[int, Step], output: int) -> Self:
        """The program with further steps, and another output."""
        return type(self)({**self.steps, **steps}, self.weights, self.inputs, [output], self.batch)

    def forward(self, *inputs: Tensor) -> Any:
        outputs = self._in_batches(self.batch, inputs) if self.batch else self.run(inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, inputs: Sequence[Tensor], watch: Callable[[int, Any], None] | None = None) -> list[Tensor]:
        """`watch` is shown each step's number and result."""
        # Both kinds of copy guard against a later step that works in place.
        values = {number: tensor.clone() for number, tensor in zip(self.inputs, inputs, strict=True)}
        results = dict(zip(self.inputs, inputs, strict=True))
        resolve = functools.partial(self._resolve, values, inputs[0])
        for number, step in self.steps.items():
            call = step.changed(resolve)
            values[number] = find_operator(step.operator)(*call.arguments, **call.options)  # type: ignore[misc]
            if watch:
                watch(number, values[number])
            if number in self.outputs:
                results[number] = values[number].clone()
            for spent in self._spent[number]:
                del values[spent]
        return [results[number] for number in self.outputs]

    def _resolve(self, values: dict[int, Any], first: Tensor, argument: Any) -> Any:
        match argument:
            case Value(number):
                return values[number]
            case Weight(number):
                return getattr(self, f"w{number}")
            case Batch(times):
                return times * first.shape[0]
            case Device():
                return first.device
        return argument

    def _in_batches(self, size: int, inputs: Sequence[Tensor]) -> list[Tensor]:
        count = len(inputs[0])
        filled = [torch.cat([tensor, *[tensor[-1:]] * (-count % size)]) for tensor in inputs]
        batches = [self.run([tensor[i : i + size] for tensor in filled]) for i in range(0, count, size)]
        return [torch.cat(parts)[:count] for parts in zip(*batches, strict=True)]


def each(change: Callable[[Any], Any], argument: Any) -> Any:
    """Apply a function to an argument or, if that is a list, to all that it holds."""
    if isinstance(argument, list | tuple):
        return [each(change, item) for item in argument]
    return change(argument)


def _leaves(argument: Any) -> Iterator[Any]:
    if isinstance(argument, list):
        for item in argument:
            yield from _leaves(item)
    else:
        yield argument
