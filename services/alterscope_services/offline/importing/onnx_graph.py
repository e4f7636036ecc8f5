"""A user's ONNX classifier, wrapped so that it takes and gives what a bundle's classifier does."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.bundles.manifest import Preprocessing

DESCRIBED_DEPTH = 0.45  # the domain check pools the convolution this far into the network
FLOOR = 1e-30  # a probability of exactly 0 still needs a logarithm
_IMAGES, _LOGITS, _DESCRIPTOR = "alterscope/images", "alterscope/logits", "alterscope/descriptor"


def wrap_classifier(path: Path, how: Preprocessing, examples: np.ndarray) -> bytes:
    """A graph from planes in 0..1 to logits and a descriptor. `examples` are planes to try it on."""
    try:
        model = onnx.load(path)
    except FileNotFoundError:
        raise
    except Exception as error:
        raise AlterscopeError(Reason.BAD_DATA, f"{path} can't be read as ONNX: {error}") from None
    graph = model.graph
    _prepend_preprocessing(graph, how)
    if len(graph.output) != 1:
        raise AlterscopeError(
            Reason.BAD_DATA, f"the model has {len(graph.output)} outputs; export the scores alone"
        )

    convolutions = [node.output[0] for node in graph.node if node.op_type == "Conv"] or [_IMAGES]
    pooled = _append(graph, "GlobalAveragePool", convolutions[int(DESCRIBED_DEPTH * len(convolutions))])
    _append(graph, "Flatten", pooled, name=_DESCRIPTOR)
    scores = _append(graph, "Flatten", _before_squashing(graph))
    _set_outputs(graph, scores)
    forward = open_graph(model.SerializeToString())
    if _are_probabilities(np.concatenate([forward(planes[None])[0] for planes in examples])):
        scores = _append(graph, "Log", _append(graph, "Max", scores, _constant(graph, FLOOR)))
    _set_outputs(graph, _append(graph, "Identity", scores, name=_LOGITS))
    return model.SerializeToString()


def open_graph(model: bytes) -> Callable[[np.ndarray], list[np.ndarray]]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise AlterscopeError(Reason.BAD_DATA, f"ONNX Runtime can't load the model: {error}") from None
    return lambda planes: session.run(None, {_IMAGES: planes})


def _prepend_preprocessing(graph: onnx.GraphProto, how: Preprocessing) -> None:
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    shapes = [[axis.dim_value or None for axis in value.type.tensor_type.shape.dim] for value in inputs]
    if len(shapes) != 1 or len(shapes[0]) != 4 or 3 not in shapes[0][1::2] or shapes[0][0] not in (None, 1):
        raise AlterscopeError(
            Reason.BAD_DATA,
            f"the model must take one batch of RGB images, of size 1 or any; it takes {shapes}",
        )
    if shapes[0][2] not in (None, how.size):
        raise AlterscopeError(
            Reason.BAD_DATA, f"the model takes {shapes[0][2]} px; pass --size {shapes[0][2]}"
        )

    network = list(graph.node)
    del graph.node[:]
    x = (
        _append(graph, "Gather", _IMAGES, _constant(graph, [2, 1, 0], np.int64), axis=1)
        if how.bgr
        else _IMAGES
    )
    x = _append(graph, "Sub", x, _constant(graph, np.reshape(how.mean, (3, 1, 1))))
    x = _append(graph, "Div", x, _constant(graph, np.reshape(how.std, (3, 1, 1))))
    if shapes[0][1] != 3:
        x = _append(graph, "Transpose", x, perm=[0, 2, 3, 1])
    if inputs[0].type.tensor_type.elem_type != onnx.TensorProto.FLOAT:
        raise AlterscopeError(Reason.BAD_DATA, "the model must take float32; export it in single precision")
    _append(graph, "Identity", x, name=inputs[0].name)
    graph.node.extend(network)
    graph.input.remove(inputs[0])
    graph.input.append(
        helper.make_tensor_value_info(_IMAGES, onnx.TensorProto.FLOAT, [1, 3, how.size, how.size])
    )


def _before_squashing(graph: onnx.GraphProto) -> str:
    """The output, or the logits behind it if it ends in a softmax or a sigmoid, which would saturate."""
    producers, name = {output: node for node in graph.node for output in node.output}, graph.output[0].name
    while name in producers and producers[name].op_type in ("Identity", "Reshape", "Squeeze", "Flatten"):
        name = producers[name].input[0]
    if name in producers and producers[name].op_type in ("Softmax", "Sigmoid"):
        return str(producers[name].input[0])
    return str(graph.output[0].name)


def _are_probabilities(scores: np.ndarray) -> bool:
    return scores.shape[1] > 1 and scores.min() >= 0 and bool(np.allclose(scores.sum(1), 1, atol=1e-3))


def _append(graph: onnx.GraphProto, operator: str, *inputs: str, name: str = "", **attributes: object) -> str:
    name = name or f"alterscope/{operator}_{len(graph.node)}"
    graph.node.append(helper.make_node(operator, inputs, [name], **attributes))  # type: ignore[arg-type]
    return name


def _constant(graph: onnx.GraphProto, values: object, dtype: type[np.generic] = np.float32) -> str:
    return _append(graph, "Constant", value=numpy_helper.from_array(np.array(values, dtype)))


def _set_outputs(graph: onnx.GraphProto, scores: str) -> None:
    del graph.output[:]
    graph.output.extend(
        helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in (scores, _DESCRIPTOR)
    )
