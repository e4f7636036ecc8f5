"""Cutting a classifier at its layers, by tracing. No hook is ever put on a network."""

import math
from collections.abc import Sequence

import timm.layers
import torch
from torch import Tensor, fx, nn
from torch.fx.passes.shape_prop import ShapeProp

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.classifier.scoring import PIXELS

INNER_STRIDE = 8  # SHAP's inner layer has cells of about this many pixels


class _Tracer(fx.Tracer):
    def __init__(self) -> None:
        super().__init__(autowrap_functions=tuple(timm.layers.get_notrace_functions()))

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return type(module) in timm.layers.get_notrace_modules() or super().is_leaf_module(module, name)


class Layers:
    """The modules of `model` whose output is a grid of features.

    A *cut* is one of them that the rest of the network depends on alone: no shortcut goes round it.
    """

    def __init__(self, model: nn.Module, size: int) -> None:
        self._size = size
        try:
            self._traced = fx.GraphModule(model, _Tracer().trace(model))
            with torch.no_grad():
                self._traced(torch.zeros(1, 3, size, size))  # fails more plainly than the next line would
                ShapeProp(self._traced).propagate(torch.zeros(1, 3, size, size))
        except Exception as error:  # whatever the network's own code raises
            raise AlterscopeError(
                Reason.UNSUPPORTED_BY_MODEL,
                f"the network can't be traced at {size} px ({str(error)[:200]}); "
                "check the size, or import it as ONNX",
            ) from None
        self._nodes = list(self._traced.graph.nodes)
        self._carrying = {self._nodes[0]}  # the nodes that depend on the image
        for node in self._nodes:
            if self._carrying.intersection(node.all_input_nodes):
                self._carrying.add(node)
        self._grids = {PIXELS: self._nodes[0], **self._find_grids()}
        cuts = self._find_cuts()
        self._cuts = {name: node for name, node in self._grids.items() if node in cuts}

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._node(name, self._grids).meta["tensor_meta"].shape[1:])

    def find_last(self) -> str:
        """The last layer whose grid reaches the logits. In a transformer that isn't the very last."""
        for name in reversed(self._cuts):
            features = torch.randn(1, *self.shape(name), generator=torch.Generator().manual_seed(0))
            gradient = torch.func.grad(lambda x, name=name: self.after(name)(x)[0, 0])(features)
            if (gradient[0, -1] if gradient.dim() == 3 else gradient).any():
                return self._outermost(name)
        raise AlterscopeError(Reason.UNSUPPORTED_BY_MODEL, "the classifier's output ignores its input")

    def find_inner(self) -> str:
        """The last layer that still has fine cells; in a network of one resolution, the middle one."""
        sides = {name: _side(self.shape(name)) for name in self._cuts if name != PIXELS}
        fine = [name for name, side in sides.items() if side * INNER_STRIDE >= 0.6 * self._size]
        return self._outermost(fine[-1] if fine else list(sides)[len(sides) // 2])

    def tap(self, names: Sequence[str]) -> fx.GraphModule:
        """A network from images to the logits and then each named layer's output."""
        graph, values, taps = fx.Graph(), dict[fx.Node, fx.Node](), {}
        wanted = [self._node(name, self._grids) for name in names]
        for node in self._nodes[:-1]:
            values[node] = graph.node_copy(node, values.__getitem__)
            if node in wanted:  # an in-place activation may follow
                taps[node] = graph.call_method("clone", (values[node],))
        graph.output((values[self._nodes[-1].args[0]], *(taps[node] for node in wanted)))
        return fx.GraphModule(self._traced, graph)

    def after(self, name: str) -> fx.GraphModule:
        """The rest of the network, from a cut's output to the logits."""
        cut, graph = self._node(name, self._cuts), fx.Graph()
        values = {cut: graph.call_method("clone", (graph.placeholder("features"),))}
        for index, node in enumerate(self._nodes):
            if index > self._nodes.index(cut) or node not in self._carrying:
                values[node] = graph.node_copy(node, values.__getitem__)
        return fx.GraphModule(self._traced, graph)

    def around(self, name: str) -> fx.GraphModule:
        """For any layer: its output and the images to the logits. The images feed only the shortcuts."""
        replaced, graph, values = self._node(name, self._grids), fx.Graph(), dict[fx.Node, fx.Node]()
        features = graph.placeholder("features")
        for node in self._nodes:
            values[node] = graph.node_copy(node, values.__getitem__)
            if node is replaced:
                values[node] = graph.call_method("clone", (features,))
        return fx.GraphModule(self._traced, graph)

    def _node(self, name: str, among: dict[str, fx.Node]) -> fx.Node:
        if name not in among:
            cause = (
                "has a shortcut round it" if name in self._grids else "is no module with a grid of features"
            )
            choices = ", ".join(dict.fromkeys(map(self._outermost, self._cuts)))
            raise AlterscopeError(
                Reason.INVALID_ARGUMENT, f"layer {name!r} {cause}; these will do: {choices}"
            )
        return among[name]

    def _outermost(self, name: str) -> str:
        return min((other for other, node in self._cuts.items() if node is self._cuts[name]), key=len)

    def _find_grids(self) -> dict[str, fx.Node]:
        """Each such module's last node, in the order that they run."""
        outputs: dict[str, fx.Node] = {}
        for node in filter(self._carrying.__contains__, self._nodes[:-1]):
            for path, _ in node.meta.get("nn_module_stack", {}).values():
                outputs.pop(path, None)
                outputs[path] = node
        shapes = {path: getattr(node.meta.get("tensor_meta"), "shape", ()) for path, node in outputs.items()}
        return {path: node for path, node in outputs.items() if _side(tuple(shapes[path][1:])) > 1}

    def _find_cuts(self) -> set[fx.Node]:
        position = {node: index for index, node in enumerate(self._nodes)}
        cuts, needed_until = set(), 0
        for node in filter(self._carrying.__contains__, self._nodes):
            if needed_until <= position[node]:
                cuts.add(node)
            needed_until = max([needed_until, *(position[user] for user in node.users)])
        return cuts


def _side(shape: tuple[int, ...]) -> int:
    """The side of a grid [C, H, W] or [H, W, C], or of tokens [T, C]; 0 for anything else."""
    if len(shape) == 2:
        return math.isqrt(shape[0])
    return shape[1] if len(shape) == 3 else 0


def pool(features: Tensor) -> Tensor:
    """Average a layer's output over its cells, to [N, C]."""
    if features.dim() == 3:
        return features.mean(1)
    return features.mean((2, 3) if features.shape[2] == features.shape[3] else (1, 2))
