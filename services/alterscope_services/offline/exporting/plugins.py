"""A synthesis network as an ONNX graph whose special operations are our TensorRT plugins."""

from typing import Any

import torch
from torch import Tensor, nn

from alterscope_services.core.engines.export import export_onnx
from alterscope_services.generator.network import use_operations
from alterscope_services.generator.ops import NAMESPACE, resampled_side


class PluginNodes:
    """Stands in for `ops` in a trace. TensorRT's parser looks an unknown node up as a plugin."""

    @staticmethod
    def bias_activate(x: Tensor, scale: Tensor, noise: Tensor, strength: Tensor, bias: Tensor) -> Tensor:
        return _node("bias_activate", [x, scale, noise, strength, bias], list(x.shape))

    @staticmethod
    def resample(x: Tensor, up: int, down: int, pad: int) -> Tensor:
        sides = [resampled_side(side, up, down, pad) for side in x.shape[2:]]
        return _node("resample", [x], [*x.shape[:2], *sides], steps=[up, down, pad])


def export_with_plugins(synthesis: nn.Module, shapes: list[tuple[int, ...]]) -> bytes:
    return export_onnx(use_operations(synthesis, PluginNodes), shapes, dynamic=True)


def _node(name: str, inputs: list[Tensor], shape: list[int], **numbers: list[int]) -> Tensor:
    attributes: dict[str, Any] = {"plugin_namespace": NAMESPACE, **numbers}
    return torch.onnx.ops.symbolic(
        f"{NAMESPACE}::{name}", inputs, attributes, dtype=inputs[0].dtype, shape=shape, version=1
    )
