"""An ONNX classifier as a black box, wrapped so that it takes and gives what a bundle's classifier does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.bundles.manifest import ClassifierSpec, Preprocessing, Task
from alterscope_services.offline.importing.draft import Draft, with_meaning
from alterscope_services.offline.importing.programs import FLOOR
from alterscope_services.offline.importing.tasks import Ending, are_distributions, settle_meaning

DESCRIBED_DEPTH = 0.45  # the domain check pools the convolution this far into the network
_IMAGES, _LOGITS, _DESCRIPTOR = "alterscope/images", "alterscope/logits", "alterscope/descriptor"
_ENDINGS: dict[str, Ending] = {"Softmax": "softmax", "LogSoftmax": "softmax", "Sigmoid": "sigmoid"}


@dataclass(frozen=True)
class Input:
    """A graph's input. None stands for any length."""

    name: str
    kind: int  # ONNX's number for the type of its elements
    batch: int | None
    channels: int
    channels_last: bool
    shape: tuple[int | None, ...]  # height and width

    @classmethod
    def of(cls, graph: onnx.GraphProto) -> Self:
        constants = {tensor.name for tensor in graph.initializer}
        inputs = [value for value in graph.input if value.name not in constants]
        shapes = [[max(0, axis.dim_value) or None for axis in v.type.tensor_type.shape.dim] for v in inputs]
        if len(shapes) != 1 or len(shapes[0]) != 4 or not {1, 3}.intersection(shapes[0][1::2]):
            raise AlterscopeError(
                Reason.BAD_DATA, f"the model must take one batch of grey or RGB images; it takes {shapes}"
            )
        (batch, *sides), kind = shapes[0], inputs[0].type.tensor_type.elem_type
        channels_last = sides[0] not in (1, 3)
        channels = sides.pop(-1 if channels_last else 0)
        return cls(inputs[0].name, kind, batch, channels or 3, channels_last, tuple(sides))

    @property
    def dtype(self) -> np.dtype:
        return helper.tensor_dtype_to_np_dtype(self.kind)

    @property
    def takes_bytes(self) -> bool:
        return self.kind == onnx.TensorProto.UINT8


def draft_black_box(
    model: onnx.ModelProto,
    given: Input,
    spec: ClassifierSpec,
    planes: np.ndarray,
    classes: Sequence[str] | None,
    task: Task | None,
) -> Draft:
    """Makes `model` a graph from planes in 0..1 to logits and a descriptor. `planes` are to try it on."""
    graph = model.graph
    ending, scores = (None, graph.output[0].name) if task == "regression" else _before_squashing(graph)
    _prepend_preprocessing(graph, given, spec.preprocessing)
    convolutions = [node.output[0] for node in graph.node if node.op_type == "Conv"] or [_IMAGES]
    pooled = _append(graph, "GlobalAveragePool", convolutions[int(DESCRIBED_DEPTH * len(convolutions))])
    _append(graph, "Identity", _first_row(graph, pooled), name=_DESCRIPTOR)
    scores = _first_row(graph, scores)
    _set_outputs(graph, scores)
    forward = open_graph(model.SerializeToString())
    outputs = np.concatenate([forward(image[None])[0] for image in planes])
    if not ending and task != "regression" and are_distributions(outputs):
        ending, scores = (
            "softmax",
            _append(graph, "Log", _append(graph, "Max", scores, _constant(graph, FLOOR))),
        )
    _set_outputs(graph, _append(graph, "Identity", scores, name=_LOGITS))
    meaning, content = settle_meaning(outputs, classes, task, ending), model.SerializeToString()
    spec = with_meaning(spec, meaning).model_copy(update={"library": "onnx"})
    return Draft(spec, meaning.classes, open_graph(content), {spec.file: content})


def open_graph(model: bytes) -> Callable[[np.ndarray], list[np.ndarray]]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise AlterscopeError(Reason.BAD_DATA, f"ONNX Runtime can't load the model: {error}") from None

    def run(images: np.ndarray) -> list[np.ndarray]:
        try:
            return session.run(None, {session.get_inputs()[0].name: images})
        except Exception as error:
            raise AlterscopeError(
                Reason.BAD_DATA, f"the model fails on {list(images.shape)} ({str(error)[:200]}); check --size"
            ) from None

    return run


def _prepend_preprocessing(graph: onnx.GraphProto, given: Input, how: Preprocessing) -> None:
    network = list(graph.node)
    del graph.node[:]
    order = [0] if given.channels == 1 else [2, 1, 0] if how.bgr else [0, 1, 2]
    x = _IMAGES
    if how.drops_colour:
        x = _append(
            graph, "Conv", x, _constant(graph, np.tile(np.reshape(how.grey_shares, (3, 1, 1)), (3, 1, 1, 1)))
        )
    x = _append(graph, "Gather", x, _constant(graph, order, np.int64), axis=1)
    x = _append(graph, "Sub", x, _constant(graph, np.reshape(how.mean[: given.channels], (-1, 1, 1))))
    x = _append(graph, "Div", x, _constant(graph, np.reshape(how.std[: given.channels], (-1, 1, 1))))
    if given.channels_last:
        x = _append(graph, "Transpose", x, perm=[0, 2, 3, 1])
    if given.takes_bytes:  # a cast rounds down
        x = _append(graph, "Add", x, _constant(graph, 0.5))
    x = _append(graph, "Concat", *[x] * (given.batch or 1), axis=0)
    _append(graph, "Cast", x, name=given.name, to=given.kind)
    graph.node.extend(network)
    graph.input.remove(next(value for value in graph.input if value.name == given.name))
    graph.input.append(helper.make_tensor_value_info(_IMAGES, onnx.TensorProto.FLOAT, [1, 3, *how.shape]))


def _first_row(graph: onnx.GraphProto, values: str) -> str:
    """As float32 [1, D]. A model of a fixed batch was given the image that many times."""
    rows = _append(graph, "Flatten", _append(graph, "Cast", values, to=onnx.TensorProto.FLOAT))
    return _append(graph, "Gather", rows, _constant(graph, [0], np.int64))


def _before_squashing(graph: onnx.GraphProto) -> tuple[Ending | None, str]:
    """The output, or the logits behind it if it ends in a softmax or a sigmoid, which would saturate."""
    producers, name = {output: node for node in graph.node for output in node.output}, graph.output[0].name
    while name in producers and producers[name].op_type in (
        "Identity",
        "Reshape",
        "Squeeze",
        "Flatten",
        "Cast",
    ):
        name = producers[name].input[0]
    if name in producers and producers[name].op_type in _ENDINGS:
        return _ENDINGS[producers[name].op_type], str(producers[name].input[0])
    return None, str(graph.output[0].name)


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
