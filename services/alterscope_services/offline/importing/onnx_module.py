"""An ONNX graph as a PyTorch module, which can be recorded like any other and so gains gradients."""

from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from alterscope_services.offline.importing.onnx_operators import OPERATORS

# These make no new features. So the last layer of a VGG is its last convolution, as is usual in Keras.
_NO_LAYERS = {
    "AveragePool",
    "MaxPool",
    "Pad",
    "Transpose",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
    "Identity",
    "Dropout",
}


class _Node(nn.Module):
    def __init__(self, node: onnx.NodeProto) -> None:
        super().__init__()
        self.kind, self.inputs, self.outputs = node.op_type, list(node.input), list(node.output)
        self.name = node.name or node.output[0]
        self.attributes = {attribute.name: _value(attribute) for attribute in node.attribute}
        if self.kind == "Split":
            self.attributes["num_outputs"] = len(self.outputs)

    def forward(self, *inputs: Tensor | None) -> Any:
        return OPERATORS[self.kind](*inputs, **self.attributes)


class OnnxModule(nn.Module):
    """Each node is a submodule, so that a layer goes by its node's name.

    Where the file has its `batch` size written into its shapes, the module puts that of its input there.
    """

    def __init__(self, graph: onnx.GraphProto, images: str, batch: int | None) -> None:
        super().__init__()
        if lacking := sorted({node.op_type for node in graph.node} - set(OPERATORS)):
            raise NotImplementedError(f"there is no gradient for {', '.join(lacking)}")
        self._images, self._output, self._batch = images, graph.output[0].name, batch
        self._constants = {tensor.name: _tensor(tensor) for tensor in graph.initializer}
        self._nodes = list(map(_Node, graph.node))
        self._last_users = {name: node for node in self._nodes for name in node.inputs}
        self.names: dict[nn.Module, str] = {n: n.name for n in self._nodes if n.kind not in _NO_LAYERS}

    def forward(self, images: Tensor) -> Tensor:
        values: dict[str, Any] = {**self._constants, self._images: images}
        for node in self._nodes:
            inputs = [values[name] if name else None for name in node.inputs]
            if node.kind == "Reshape":
                inputs[1] = self._for_batch(inputs[0], inputs[1], len(images))
            result = node(*inputs)
            # A node may name optional outputs that nothing uses.
            values.update(zip(node.outputs, [result] if isinstance(result, Tensor) else result, strict=False))
            for name in node.inputs:
                if self._last_users[name] is node and name != self._output:
                    values.pop(name, None)
        return values[self._output].reshape(len(images), -1)

    def _for_batch(self, x: Any, shape: Any, count: int) -> list[int]:
        sides = shape.tolist()
        return [count, *sides[1:]] if sides[:1] == [self._batch] and x.shape[:1] == (count,) else sides


def _tensor(tensor: onnx.TensorProto) -> Tensor:
    return torch.from_numpy(numpy_helper.to_array(tensor).copy())


def _value(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return _tensor(value)
    return value.decode() if isinstance(value, bytes) else value
