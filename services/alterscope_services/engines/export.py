"""PyTorch to ONNX."""

import logging
import warnings
from typing import cast

import torch
from torch import nn

from alterscope_services.engines.backward import Differentiating, flatten_autograd
from alterscope_services.engines.engine import ExportError


def export_onnx(module: nn.Module, shapes: list[tuple[int, ...]]) -> bytes:
    """Export for a batch of one: with every shape known, ONNX Runtime folds and fuses the most."""
    inputs = tuple(torch.zeros(1, *shape) for shape in shapes)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # the exporter warns about its own internals
        if isinstance(module, Differentiating):
            module = flatten_autograd(module, inputs)
        try:
            # ONNX Runtime optimises the graph anyway, and in a fraction of the exporter's time.
            program = torch.onnx.export(module.eval(), inputs, dynamo=True, optimize=False, verbose=False)
        except torch.onnx.OnnxExporterError as error:
            raise ExportError from error
    return cast(torch.onnx.ONNXProgram, program).model_proto.SerializeToString()
