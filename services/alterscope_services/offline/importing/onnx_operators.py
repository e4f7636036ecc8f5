"""ONNX's operators in PyTorch, as far as image classifiers use them.

Each takes its inputs by position and its attributes by name. Where a later version of ONNX made an attribute
into an input, such as `axes`, the same parameter takes both. One that is given an attribute or a mode that
it lacks raises an error.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional as F

type Numbers = Tensor | Sequence[int]


def _list(numbers: Numbers | None) -> list[Any]:
    return numbers.flatten().tolist() if isinstance(numbers, Tensor) else list(numbers or ())


def _padded(
    x: Tensor, kernel: Sequence[int], strides: Sequence[int], pads: Sequence[int], auto_pad: str, fill: float
) -> tuple[Tensor, list[int]]:
    """The input, and the padding left to the operator, which can only pad both sides alike."""
    if auto_pad.startswith("SAME"):
        sides = zip(x.shape[2:], kernel, strides, strict=True)
        totals = [max(0, (math.ceil(side / stride) - 1) * stride + k - side) for side, k, stride in sides]
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        pads = less + more if auto_pad == "SAME_UPPER" else more + less
    top, left, bottom, right = pads
    if (top, left) == (bottom, right) and top <= kernel[0] // 2 and left <= kernel[1] // 2:
        return x, [top, left]
    return F.pad(x, (left, right, top, bottom), value=fill), [0, 0]


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "",
    dilations: Sequence[int] = (1, 1),
    group: int = 1,
    kernel_shape: object = None,
    pads: Sequence[int] = (0,) * 4,
    strides: Sequence[int] = (1, 1),
) -> Tensor:
    reach = [d * (k - 1) + 1 for d, k in zip(dilations, weight.shape[2:], strict=True)]
    x, padding = _padded(x, reach, strides, pads, auto_pad, 0)
    return F.conv2d(x, weight, bias, tuple(strides), tuple(padding), tuple(dilations), group)


def max_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (1, 1),
    pads: Sequence[int] = (0,) * 4,
    storage_order: int = 0,
    strides: Sequence[int] = (1, 1),
) -> Tensor:
    x, padding = _padded(x, kernel_shape, strides, pads, auto_pad, torch.finfo(x.dtype).min)
    return F.max_pool2d(x, kernel_shape, list(strides), padding, list(dilations), bool(ceil_mode))


def average_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: object = None,
    pads: Sequence[int] = (0,) * 4,
    strides: Sequence[int] = (1, 1),
) -> Tensor:
    def pool(values: Tensor) -> Tensor:
        values, padding = _padded(values, kernel_shape, strides, pads, auto_pad, 0)
        return F.avg_pool2d(values, kernel_shape, list(strides), padding, bool(ceil_mode))

    if count_include_pad or not (any(pads) or auto_pad.startswith("SAME")):
        return pool(x)
    return pool(x) / pool(torch.ones(1, 1, *x.shape[2:]))


def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    **_: object,
) -> Tensor:
    return F.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    return F.layer_norm(x, x.shape[axis:], scale, bias, epsilon)


def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    product = alpha * F.linear(a.T if transA else a, b if transB else b.T)
    return product if c is None else product + beta * c


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    is_causal: int = 0,
    scale: float | None = None,
    **_: object,
) -> Tensor:
    return F.scaled_dot_product_attention(query, key, value, mask, is_causal=bool(is_causal), scale=scale)


def divide(a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")


def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    return x.clamp(*(limit if limit is None else float(limit) for limit in (min, max)))


def reshape(x: Tensor, shape: Numbers, *, allowzero: int = 0) -> Tensor:
    return x.reshape(
        [x.shape[axis] if side == 0 and not allowzero else side for axis, side in enumerate(_list(shape))]
    )


def squeeze(x: Tensor, axes: Numbers | None = None) -> Tensor:
    return x.squeeze() if axes is None else x.squeeze(_list(axes))


def unsqueeze(x: Tensor, axes: Numbers) -> Tensor:
    rank = x.dim() + len(_list(axes))
    return functools.reduce(torch.unsqueeze, sorted(axis % rank for axis in _list(axes)), x)


def split(
    x: Tensor, split: Numbers | None = None, *, axis: int = 0, num_outputs: int = 0
) -> Sequence[Tensor]:
    return x.chunk(num_outputs, axis) if split is None else x.split(_list(split), axis)


def slice_(
    x: Tensor, starts: Numbers, ends: Numbers, axes: Numbers | None = None, steps: Numbers | None = None
) -> Tensor:
    starts = _list(starts)
    columns = _list(axes) or range(len(starts)), starts, _list(ends), _list(steps) or [1] * len(starts)
    for axis, start, end, step in zip(*columns, strict=True):
        if step > 0:
            x = torch.ops.aten.slice(x, axis, start, end, step)
        else:  # as Keras' turning of RGB into BGR
            x = x.index_select(axis, torch.tensor(range(x.shape[axis])[start:end:step]))
    return x


def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    if indices.dim() == 0:
        return x.select(axis, int(indices))
    return x.index_select(axis, indices.flatten() % x.shape[axis]).unflatten(axis, indices.shape)


def pad(
    x: Tensor,
    pads: Numbers,
    value: Tensor | float | None = None,
    axes: Numbers | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    pads, axes = _list(pads), _list(axes) or range(x.dim())
    sides = {axis % x.dim(): pads[position :: len(axes)] for position, axis in enumerate(axes)}
    widths = [width for axis in reversed(range(x.dim())) for width in sides.get(axis, (0, 0))]
    if mode == "constant":
        return F.pad(x, widths, value=0 if value is None else float(value))
    return F.pad(x, widths[:4], {"reflect": "reflect", "edge": "replicate"}[mode])


def resize(
    x: Tensor,
    roi: object = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    **_: object,
) -> Tensor:
    size = _list(sizes)[2:] or [
        int(side * scale) for side, scale in zip(x.shape[2:], _list(scales)[2:], strict=True)
    ]
    if mode == "nearest":
        return F.interpolate(x, size)
    aligned = coordinate_transformation_mode == "align_corners"
    return F.interpolate(x, size, mode=f"bi{mode}", align_corners=aligned)


def cast(x: Tensor, *, to: int, saturate: int = 1) -> Tensor:
    return x.to(torch.from_numpy(np.empty(0, onnx.helper.tensor_dtype_to_np_dtype(to))).dtype)


def constant_of_shape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    value = torch.zeros(1) if value is None else value
    return torch.full(_list(shape), value.item(), dtype=value.dtype)


def _reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(
        x: Tensor, axes: Numbers | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        if noop_with_empty_axes and not _list(axes):
            return x
        return reduce(x, dim=_list(axes) or list(range(x.dim())), keepdim=bool(keepdims))

    return apply


def _product(x: Tensor, dim: list[int], keepdim: bool) -> Tensor:
    (axis,) = dim
    return x.prod(axis, keepdim).to(x.dtype)


def _folding(combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda *inputs: functools.reduce(combine, inputs)


_SAME_NAME = (
    "Abs Add Ceil Cos Erf Exp Floor Greater IsNaN Less Log MatMul Mul Neg Reciprocal Relu Round Sigmoid"
)
_SAME_NAME += " Sign Sin Sqrt Sub Tanh Where"

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name.lower()) for name in _SAME_NAME.split()},
    "And": torch.logical_and,
    "Attention": attention,
    "AveragePool": average_pool,
    "BatchNormalization": batch_norm,
    "Cast": cast,
    "CastLike": lambda x, other, saturate=1: x.to(other.dtype),
    "Clip": clip,
    "Concat": lambda *inputs, axis: torch.cat(inputs, axis),
    "Constant": lambda **given: torch.as_tensor(*given.values()),
    "ConstantOfShape": constant_of_shape,
    "Conv": conv,
    "Div": divide,
    "Dropout": lambda x, *_, **__: x,
    "Einsum": lambda *inputs, equation: torch.einsum(equation, *inputs),
    "Elu": lambda x, alpha=1.0: F.elu(x, alpha),
    "Equal": torch.eq,
    "Expand": lambda x, shape: x.expand(np.broadcast_shapes(x.shape, _list(shape))),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Gather": gather,
    "Gelu": lambda x, approximate="none": F.gelu(x, approximate=approximate),
    "Gemm": gemm,
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.dim())), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(list(range(2, x.dim())), keepdim=True),
    "GreaterOrEqual": torch.ge,
    "GroupNormalization": lambda x, scale, bias, num_groups, epsilon=1e-5, stash_type=1: F.group_norm(
        x, num_groups, scale, bias, epsilon
    ),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": F.hardswish,
    "Identity": lambda x: x,
    "InstanceNormalization": lambda x, scale, bias, epsilon=1e-5: F.group_norm(
        x, x.shape[1], scale, bias, epsilon
    ),
    "LayerNormalization": layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "LessOrEqual": torch.le,
    "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
    "Max": _folding(torch.maximum),
    "MaxPool": max_pool,
    "Min": _folding(torch.minimum),
    "Mish": F.mish,
    "Mod": lambda a, b, fmod=0: a.fmod(b) if fmod else a % b,
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "Pad": pad,
    "Pow": lambda x, power: x ** (power.item() if power.numel() == 1 else power),
    "PRelu": lambda x, slope: torch.where(x > 0, x, slope * x),
    "Range": lambda start, limit, delta: torch.arange(start.item(), limit.item(), delta.item()),
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceProd": _reduction(_product),
    "ReduceSum": _reduction(torch.sum),
    "ReduceSumSquare": _reduction(lambda x, **how: x.square().sum(**how)),
    "Reshape": reshape,
    "Resize": resize,
    "Selu": lambda x, **_: F.selu(x),
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "Size": lambda x: torch.tensor(x.numel()),
    "Slice": slice_,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Softplus": F.softplus,
    "Split": split,
    "Squeeze": squeeze,
    "Sum": _folding(torch.add),
    "Swish": lambda x, alpha=1.0: x * (alpha * x).sigmoid(),
    "Tile": lambda x, repeats: x.repeat(_list(repeats)),
    "Transpose": lambda x, perm=None: x.permute(perm or list(reversed(range(x.dim())))),
    "Unsqueeze": unsqueeze,
}
