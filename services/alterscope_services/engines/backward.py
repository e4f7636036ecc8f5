"""Rewriting a backward pass as forward operators, so that an inference engine can run it.

The gradient of a convolutional network with respect to its input is itself a convolutional network. Each
rule below states one backward operator in terms that ONNX Runtime keeps in its fast blocked layout.
Operators with no rule here go through PyTorch's own decompositions.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._decomp import core_aten_decompositions
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

aten = torch.ops.aten


class Differentiating(nn.Module):
    """A module whose forward pass calls autograd."""


def flatten_autograd(module: Differentiating, inputs: Sequence[Tensor]) -> fx.GraphModule:
    """Trace the module into one that computes the same without autograd."""
    rules: dict[Any, Callable[..., Any]] = {
        **{op: rule for op, rule in core_aten_decompositions().items() if "backward" in str(op)},
        aten.convolution_backward.default: _convolution,
        aten.native_batch_norm_backward.default: _batch_norm,
        aten.max_pool2d_with_indices_backward.default: _max_pool,
        aten.avg_pool2d_backward.default: _average_pool,
        aten._adaptive_avg_pool2d_backward.default: _adaptive_pool,
        aten.threshold_backward.default: _relu,
    }
    with sdpa_kernel(SDPBackend.MATH):
        return make_fx(module, rules, tracing_mode="fake", _allow_non_fake_inputs=True)(*inputs)


def _convolution(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: Any,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    wanted: list[bool],
) -> tuple[Tensor, None, None]:
    if transposed:
        return F.conv2d(gradient, weight, None, stride, padding, dilation, groups), None, None
    reach = [d * (k - 1) for d, k in zip(dilation, weight.shape[2:], strict=True)]
    if max(stride) == 1 and all(r >= p for r, p in zip(reach, padding, strict=True)):
        flipped = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3)
        margins = [r - p for r, p in zip(reach, padding, strict=True)]
        return F.conv2d(gradient, flipped, None, 1, margins, dilation, groups), None, None
    rest = [(x.shape[2 + i] + 2 * padding[i] - reach[i] - 1) % stride[i] for i in range(2)]
    return F.conv_transpose2d(gradient, weight, None, stride, padding, rest, groups, dilation), None, None


def _batch_norm(
    gradient: Tensor, x: Tensor, weight: Tensor | None, mean: Tensor, variance: Tensor, *rest: Any
) -> tuple[Tensor, None, None]:
    zeros, epsilon = torch.zeros_like(mean), rest[3]
    return F.batch_norm(gradient, zeros, variance, weight, zeros, eps=epsilon), None, None


def _relu(gradient: Tensor, output: Tensor, threshold: float) -> Tensor:
    return gradient * (output - threshold if threshold else output).sign().relu()


def _max_pool(gradient: Tensor, x: Tensor, *rest: Any) -> Tensor:
    indices = rest[-1].flatten(2)
    return x.new_zeros(x.shape).flatten(2).scatter_add(2, indices, gradient.flatten(2)).view(x.shape)


def _average_pool(
    gradient: Tensor,
    x: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> Any:
    if kernel == stride and not any(padding) and x.shape[2] == kernel[0] * gradient.shape[2] and not divisor:
        return F.interpolate(gradient / (kernel[0] * kernel[1]), scale_factor=[float(k) for k in kernel])
    if max(stride) == 1 and gradient.shape == x.shape and count_include_pad and not divisor:
        return F.avg_pool2d(gradient, kernel, 1, padding)  # a symmetric blur is its own transpose
    return NotImplemented


def _adaptive_pool(gradient: Tensor, x: Tensor) -> Any:
    return gradient.clone() if gradient.shape == x.shape else NotImplemented
