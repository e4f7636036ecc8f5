"""PyTorch to ONNX."""

import logging
import warnings
from typing import cast

import numpy as np
import onnx
import onnxscript.optimizer
import torch
from torch import nn

from alterscope_services.core.engines.backward import Differentiating, flatten_autograd
from alterscope_services.core.engines.network import ExportError
from alterscope_services.core.engines.parity import probe_inputs

OPSET = 18  # Triton's and TensorRT's parsers trail the newest
EXPORT_TOLERANCE = 0.01  # of an output's norm; rounding may tip a ReLU, and with it part of a gradient


def export_onnx(module: nn.Module, shapes: list[tuple[int, ...]], dynamic: bool = False) -> bytes:
    """By default for a batch of one: with every shape known, ONNX Runtime folds and fuses the most."""
    inputs = tuple(torch.zeros(1 + dynamic, *shape) for shape in shapes)
    batch, axes = torch.export.Dim("batch"), torch.export.ShapesCollection()
    for tensor in inputs:
        axes[tensor] = {0: batch}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # the exporter warns about its own internals
        if isinstance(module, Differentiating):
            module = flatten_autograd(module, inputs)
        try:
            # ONNX Runtime optimises the graph anyway, and in a fraction of the exporter's time.
            program = torch.onnx.export(
                module.eval(),
                inputs,
                dynamo=True,
                optimize=dynamic,
                verbose=False,
                opset_version=OPSET if dynamic else None,
                dynamic_shapes=axes.dynamic_shapes(module, inputs) if dynamic else None,
            )
        except torch.onnx.OnnxExporterError as error:
            raise ExportError from error
    exported = cast(torch.onnx.ONNXProgram, program)
    # ONNX Runtime can't fold the exporter's casts, and without that it fuses no convolution with its norm.
    onnxscript.optimizer.fold_constants(exported.model)
    onnxscript.optimizer.remove_unused_nodes(exported.model)
    return exported.model_proto.SerializeToString()


def check_export(model: bytes, module: nn.Module, shapes: list[tuple[int, ...]]) -> None:
    import onnxruntime

    options, inputs = onnxruntime.SessionOptions(), probe_inputs(shapes, count=1)
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        outputs = session.run(None, {a.name: x for a, x in zip(session.get_inputs(), inputs, strict=True)})
    except Exception as error:  # ONNX Runtime's errors share no base
        raise ExportError from error
    with torch.no_grad():
        wanted = module(*map(torch.from_numpy, inputs))
    for got, tensor in zip(outputs, wanted if isinstance(wanted, tuple) else [wanted], strict=True):
        if not np.linalg.norm(got - tensor.numpy()) <= EXPORT_TOLERANCE * np.linalg.norm(tensor.numpy()):
            raise ExportError


def to_half(model: bytes) -> bytes:
    """The same graph in float16, which still takes and returns float32."""
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    with warnings.catch_warnings(action="ignore"):  # about tiny constants; a parity check follows
        half = OnnxModel(convert_float_to_float16(onnx.load_from_string(model), keep_io_types=True))
    half.topological_sort()
    return half.model.SerializeToString()
