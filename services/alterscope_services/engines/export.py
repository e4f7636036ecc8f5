"""PyTorch to ONNX."""

import logging
import warnings

import torch
from torch import nn


def export_onnx(module: nn.Module, shapes: list[tuple[int, ...]]) -> bytes:
    """Export for a batch of one: with every shape known, ONNX Runtime folds and fuses the most."""
    inputs = tuple(torch.zeros(1, *shape) for shape in shapes)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # the exporter warns about its own internals
        program = torch.onnx.export(module.eval(), inputs, dynamo=True, verbose=False)
    return program.model_proto.SerializeToString()
