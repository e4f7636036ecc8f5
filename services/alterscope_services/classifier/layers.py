"""Cutting a classifier's program at its layers."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.classifier.grids import Grid, convolutional, prove, readings
from alterscope_services.classifier.operators import WEIGHING
from alterscope_services.classifier.program import IMAGES, Program, Step, Value
from alterscope_services.classifier.scoring import PIXELS

INNER_CELL = 8 / 0.6  # SHAP's inner layer has cells of about 8 px, and none larger than this
KEEPING_LAYOUT = {"add", "add_", "alias", "clone", "contiguous", "layer_norm"}


class Layers:
    """The modules of a network whose output is a grid of features.

    A *cut* is one of them that the rest of the network depends on alone: no shortcut goes round it.
    Whatever a layer's own layout, its features go in and out of here with the channels first.
    """

    def __init__(self, program: Program, proofs: Tensor) -> None:
        """`proofs` are the three `proof_images`, normalised."""
        self._proofs, shape = proofs, proofs.shape[1:]
        self._program, self._image, self._batch = program, tuple(shape), program.batch or 1
        self._shapes = {IMAGES: (self._batch, *shape)}
        with torch.no_grad():
            program.run([torch.zeros(self._shapes[IMAGES])], self._note_shape)
        self._carrying = {IMAGES}  # the values that depend on the image
        self._numbers = {PIXELS: IMAGES}
        for number, step in program.steps.items():
            if self._carrying.intersection(step.uses(Value)):
                self._carrying.add(number)
                if len(self._shapes.get(number, ())) > 2:
                    self._numbers |= {name: number for name in step.layers if name != PIXELS}
        self._bottlenecks = self._find_cuts()  # with or without a name
        self._cuts = [number for number in self._bottlenecks if number in self._numbers.values()]
        self._grids: dict[int, Grid | None] = {IMAGES: Grid((0, 1, 2, 3), 0, shape[1], shape[2])}

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._shapes[self._number(name)][axis] for axis in self.grid(name).order[1:])

    def grid(self, name: str) -> Grid:
        """A layer that is no grid gets one without cells, so that its channels can still be averaged."""
        number = self._number(name)
        last = len(self._shapes[number]) - 1
        return self._grid(number) or Grid((0, last, *range(1, last)), 0, 0, 0)

    def find_last(self) -> str:
        """The last layer whose grid reaches the logits. In a transformer that isn't the very last."""
        return self._name(self._usable[-1][0])

    def find_last_norm(self) -> str:
        """The norm that opens the block after the last layer, if there is such a block, as in a ViT."""
        cut, norm = self._usable[-1][0], ""
        for number, step in self._program.steps.items():
            if number > cut and number in self._carrying:
                if step.family in WEIGHING or number in self._cuts:
                    break
                if number in self._numbers.values() and self._shapes[number] == self._shapes[cut]:
                    norm = self._name(number)
        return norm if norm and self.grid(norm).rows else ""

    def find_inner(self) -> str:
        """The last layer that still has fine cells; in a network of one resolution, the middle one."""
        layers, (_, last) = self._usable[1:] or self._usable, self._usable[-1]
        fine = [n for n, grid in layers if grid.rows > last.rows and grid.rows * INNER_CELL >= self._image[1]]
        coarse = [number for number, grid in layers if grid.rows == last.rows]
        return self._name(fine[-1] if fine else coarse[len(coarse) // 2])

    def tap(self, names: Sequence[str]) -> Program:
        """From images to the outputs and then each named layer's features."""
        taps = {-position: name for position, name in enumerate(names, start=1)}  # no step is below zero
        steps: dict[int, Step] = {}
        for number in (IMAGES, *self._program.steps):
            if number != IMAGES:
                steps[number] = self._program.steps[number]
            for tap, name in taps.items():
                if self._number(name) == number:  # at once, because the next step may work in place
                    steps[tap] = Step("permute.default", [Value(number), list(self.grid(name).order)])
        return self._part(steps, [IMAGES], [*self._program.outputs, *taps])

    def after(self, name: str) -> Program:
        """The rest of the network, from a cut's features to the outputs."""
        if self._mapped(name) not in self._cuts:
            raise self._refusal(name, "has a shortcut round it")
        return self._checked(name, self._rest(self._number(name)))

    def around(self, name: str) -> Program:
        """For any layer: its features and the images to the outputs. The images feed only the shortcuts."""
        return self._checked(name, self._rest(self._mapped(name), IMAGES))

    @functools.cached_property
    def _usable(self) -> list[tuple[int, Grid]]:
        """The cuts that have a grid, up to the last whose grid reaches the outputs."""
        cuts = [(number, grid) for number in self._cuts if (grid := self._grid(number))]
        while cuts and not self._reaches(cuts[-1][0], self._rest(cuts[-1][0])):
            cuts.pop()
        if not cuts:
            raise AlterscopeError(Reason.UNSUPPORTED_BY_MODEL, "the classifier's output ignores its input")
        return cuts

    def _rest(self, number: int, *more_inputs: int) -> Program:
        features = -1
        order = np.argsort(self.grid(self._name(number)).order).tolist()
        steps = {number: Step("permute.default", [Value(features), order])}
        steps |= {other: step for other, step in self._program.steps.items() if other != number}
        return self._part(steps, [features, *more_inputs], self._program.outputs)

    def _part(self, steps: dict[int, Step], inputs: Sequence[int], outputs: Sequence[int]) -> Program:
        part = Program(steps, self._program.weights, inputs, outputs, self._program.batch)
        vars(part)["source"] = self  # while any part is in use, further ones share its weights
        return part

    def _checked(self, name: str, rest: Program) -> Program:
        number = self._number(name)
        # Only among tokens can the output be read from something that has no place, such as a class token.
        if not convolutional(self._shapes[number], self._image[1:]) and not self._reaches(number, rest):
            raise self._refusal(name, "has a grid that the output doesn't depend on")
        return rest

    def _reaches(self, number: int, rest: Program) -> bool:
        name, generator = self._name(number), torch.Generator().manual_seed(0)
        shapes = [self.shape(name), self._image][: len(rest.inputs)]
        with torch.inference_mode(False), torch.enable_grad():
            features, *images = (torch.randn(1, *shape, generator=generator) for shape in shapes)
            outputs = rest(features.requires_grad_(), *images)
            if not outputs.requires_grad:
                return False
            (gradient,) = torch.autograd.grad(
                outputs, features, torch.randn(outputs.shape, generator=generator)
            )
        return bool(self.grid(name).cells(gradient).any())

    def _grid(self, number: int) -> Grid | None:
        if number not in self._grids:
            plain = {n: convolutional(self._shapes[n], self._image[1:]) for n in (*self._cuts, number)}
            # Between cuts, a map of attention can look like a convolution's output. It has another size.
            sizes = {self._shapes[n][2:] for n in self._cuts if plain[n]}
            if plain[number] and self._shapes[number][0] == self._batch and self._shapes[number][2:] in sizes:
                self._grids[number] = plain[number]
            else:  # the same passes serve every cut that will need a proof
                self._prove({number, *(n for n in self._cuts if not plain[n] and n not in self._grids)})
        return self._grids[number]

    def _prove(self, numbers: Iterable[int]) -> None:
        candidates = {n: list(readings(self._shapes[n], self._batch, self._image[1:])) for n in numbers}
        self._grids |= dict.fromkeys(candidates)
        if not any(candidates.values()):
            return
        part = self._part(self._program.steps, [IMAGES], sorted(n for n in candidates if candidates[n]))
        with torch.no_grad():
            passes = [part.run([image.repeat(self._batch, 1, 1, 1)]) for image in self._proofs]
        for number, *outputs in zip(part.outputs, *passes, strict=True):
            self._grids[number] = self._inherited(number) or prove(candidates[number], outputs)

    def _inherited(self, number: int) -> Grid | None:
        """Along a residual stream the layout stays, even where attention has spread a change everywhere."""
        step = self._program.steps.get(number)
        for used in step.uses(Value) if step and step.family in KEEPING_LAYOUT else ():
            if used in self._bottlenecks and self._shapes.get(used) == self._shapes[number]:
                return self._grids.get(used) or self._inherited(used)
        return None

    def _number(self, name: str) -> int:
        if name not in self._numbers:
            raise self._refusal(name, "is no module with a grid of features")
        return self._numbers[name]

    def _mapped(self, name: str) -> int:
        if not self._grid(self._number(name)):
            raise self._refusal(name, "is no module with a grid of features")
        return self._number(name)

    def _name(self, number: int) -> str:
        """The outermost of the modules that give this value."""
        names = (name for name, other in self._numbers.items() if other == number)
        return min(names, key=lambda name: name.count("."))

    def _refusal(self, name: str, cause: str) -> AlterscopeError:
        choices = ", ".join(self._name(number) for number, _ in self._usable)
        return AlterscopeError(Reason.INVALID_ARGUMENT, f"layer {name!r} {cause}; these will do: {choices}")

    def _note_shape(self, number: int, value: Any) -> None:
        if isinstance(value, Tensor) and value.is_floating_point():
            self._shapes[number] = tuple(value.shape)

    def _find_cuts(self) -> list[int]:
        last_use = {used: number for number, step in self._program.steps.items() for used in step.uses(Value)}
        cuts, needed_until = [], IMAGES
        for number in sorted(self._carrying):
            if needed_until <= number:
                cuts.append(number)
            needed_until = max(needed_until, last_use.get(number, number))
        return cuts
