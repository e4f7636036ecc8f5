"""Rewriting a backward pass as forward operators, so that an inference engine can run it.

The gradient of a convolutional network with respect to its input is itself a convolutional network. Each
rule below states one backward operator in terms that ONNX Runtime keeps in its fast blocked layout.
Operators with no rule here go through PyTorch's own decompositions.

Those and the tracer are private to torch. This is tested on torch 2.16; where another version lacks them or
fails in them, the export is refused and the gradient runs on eager PyTorch.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from alterscope_services.core.engines.network import ExportError

aten = torch.ops.aten


class Differentiating(nn.Module):
    """A module whose forward pass calls autograd."""


def flatten_autograd(module: Differentiating, inputs: Sequence[Tensor]) -> fx.GraphModule:
    """Trace the module into one that computes the same without autograd."""
    try:
        return _flatten(module, inputs)
    except Exception as error:  # torch's internals, which may have moved or may raise anything
        raise ExportError from error


def _flatten(module: Differentiating, inputs: Sequence[Tensor]) -> fx.GraphModule:
    from torch._decomp import core_aten_decompositions
    from torch.fx.experimental.proxy_tensor import make_fx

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
        traced = make_fx(module, rules, tracing_mode="fake", _allow_non_fake_inputs=True)(*inputs)
    for node in traced.graph.find_nodes(op="call_function", target=aten.mul.Tensor):
        if isinstance(factor := node.args[1], fx.Node) and factor.meta["val"].shape[1:] == (1, 1):
            _fold_scale(node, *node.args)
    traced.graph.eliminate_dead_code()
    traced.recompile()
    return traced


def _fold_scale(product: fx.Node, scaled: Any, scale: Any) -> None:
    """Move a scale [C, 1, 1] into the convolution that follows it, or else next to the one before."""
    graph, user = product.graph, next(iter(product.users))
    if len(product.users) == 1 and user.target is aten.convolution.default and user.args[-1] == 1:
        weight, transposed = user.args[1], user.args[6]
        with graph.inserting_before(user):
            scale = graph.call_function(aten.unsqueeze.default, (scale, 1 if transposed else 0))
            user.args = (scaled, graph.call_function(aten.mul.Tensor, (weight, scale)), *user.args[2:])
    elif scaled.target is aten.mul.Tensor and scaled.args[0].target is aten.convolution.default:
        with graph.inserting_before(product):
            product.args = (graph.call_function(aten.mul.Tensor, (scaled.args[0], scale)), scaled.args[1])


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
    spread = F.conv_transpose2d(gradient, weight, None, stride, padding, rest, groups, dilation)
    return F.avg_pool2d(spread, 1), None, None  # the pool only returns it to the blocked layout


def _batch_norm(
    gradient: Tensor, x: Tensor, weight: Tensor | None, mean: Tensor, variance: Tensor, *rest: Any
) -> tuple[Tensor, None, None]:
    scale = (variance + rest[3]).rsqrt() * (1 if weight is None else weight)
    return gradient * scale.view(-1, *[1] * (x.dim() - 2)), None, None


def _relu(gradient: Tensor, output: Tensor, threshold: float) -> Tensor:
    """A hard sigmoid this steep is a step. Unlike a comparison it is vectorised, and keeps the layout."""
    x = output - threshold if threshold else output
    steep: dict[str, Any] = {"alpha": 1e30, "beta": 0.0}
    return gradient * torch.onnx.ops.symbolic("HardSigmoid", [x], steep, dtype=x.dtype, shape=x.shape)


def _max_pool(
    gradient: Tensor,
    x: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
    indices: Tensor,
) -> Tensor:
    """ONNX's own indices run over the whole tensor. Turning them into PyTorch's would cost a second pool."""
    window: dict[str, Any] = {"kernel_shape": kernel, "strides": stride or kernel, "dilations": dilation}
    window |= {"pads": [*padding, *padding], "ceil_mode": int(ceil_mode)}
    _, places = torch.onnx.ops.symbolic_multi_out(
        "MaxPool", [x], window, dtypes=[x.dtype, indices.dtype], shapes=[indices.shape] * 2
    )
    return x.new_zeros(x.numel()).scatter_add(0, places.flatten(), gradient.flatten()).view(x.shape)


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
    stride, padding = stride or kernel, padding or [0, 0]
    covered = [k * side for k, side in zip(kernel, gradient.shape[2:], strict=False)]
    if kernel == stride and not any(padding) and covered == list(x.shape[2:]) and not divisor:
        return F.interpolate(gradient / (kernel[0] * kernel[1]), scale_factor=[float(k) for k in kernel])
    if max(stride) == 1 and gradient.shape == x.shape and count_include_pad and not divisor:
        return F.avg_pool2d(gradient, kernel, 1, padding)  # a symmetric blur is its own transpose
    counts, margins = list[Tensor](), list[int]()
    for side, windows, k, step, pad in zip(
        x.shape[2:], gradient.shape[2:], kernel, stride, padding, strict=True
    ):
        reach = pad if count_include_pad else 0  # a window at the edge may average fewer cells
        starts = [window * step - pad for window in range(windows)]
        counts.append(gradient.new_tensor([min(s + k, side + reach) - max(s, -reach) for s in starts]))
        margins = [-pad, side - starts[-1] - k, *margins]
    shares = gradient / (divisor or counts[0][:, None] * counts[1])
    return F.pad(
        F.conv_transpose2d(shares, x.new_ones(x.shape[1], 1, *kernel), None, stride, groups=x.shape[1]),
        margins,
    )


def _adaptive_pool(gradient: Tensor, x: Tensor) -> Any:
    return gradient.clone() if gradient.shape == x.shape else NotImplemented
