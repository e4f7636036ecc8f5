"""A network as a TorchScript file that runs on any device."""

import io
import warnings
from typing import Any

import torch
from torch import nn


def export_torchscript(module: nn.Module, shapes: list[tuple[int, ...]]) -> bytes:
    from torch.jit._serialization import save  # PyTorch no longer lists TorchScript in its public API
    from torch.jit._trace import trace

    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # it is deprecated, and says so
        traced = trace(module, tuple(torch.rand(2, *shape) for shape in shapes))
        _follow_the_inputs_device(traced.graph)
        save(traced, file)
    return file.getvalue()


def _follow_the_inputs_device(graph: Any) -> None:
    """A trace records `x.device` as a constant. This has each follow the first input instead."""
    torch._C._jit_pass_inline(graph)
    _, first, *_ = graph.inputs()  # after the module itself
    device = graph.prependNode(graph.create("prim::device", [first], 1)).output()
    device.setType(torch.DeviceObjType.get())
    for node in graph.findAllNodes("prim::Constant"):
        if node.output().type() == device.type():
            node.output().replaceAllUsesWith(device)
            node.destroy()
