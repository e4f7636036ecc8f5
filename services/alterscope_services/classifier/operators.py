"""The operators that a program may use: PyTorch's arithmetic on tensors, and nothing else of it.

A program comes from a bundle, which is not trusted. PyTorch also has operators that read and write files.
"""

import functools
import operator
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

ITEM = "item"  # one of an operator's several results
AFTER = "after"  # its first argument, once the second has been written into a part of it

WEIGHING = {"linear", "addmm", "mm", "bmm", "matmul", "conv1d", "conv2d", "convolution"}

# PyTorch tags its own canonical operators, and those that work on each element or reduce an axis.
_TAGS = {getattr(torch.Tag, name) for name in ("core", "pointwise", "reduction") if hasattr(torch.Tag, name)}
_UNTAGGED = """
    adaptive_avg_pool2d adaptive_max_pool2d baddbmm batch_norm channel_shuffle chunk contiguous conv1d conv2d
    conv_transpose2d cumprod expand_as eye flatten floor_divide glu group_norm hardsigmoid hardswish im2col
    instance_norm layer_norm linalg_vector_norm linear linspace log_sigmoid log_softmax logsumexp matmul
    max_pool2d mish new_empty new_full new_ones new_zeros ones ones_like pad pixel_shuffle pixel_unshuffle
    prelu reshape roll scaled_dot_product_attention softmax softplus split stack std std_mean t transpose tril
    triu unbind unflatten unfold upsample_bicubic2d upsample_nearest2d var_mean zero zeros zeros_like
    _fft_c2c _upsample_bicubic2d_aa _upsample_bilinear2d_aa _weight_norm_interface
    _safe_softmax view_as_complex view_as_real
"""
# Tagged, but random, or dependent on how an engine lays a tensor out in memory.
_EXCLUDED = {"native_dropout", "rand", "randn", "randperm", "as_strided", "resize_"}


def _after(value: Tensor, written: Tensor) -> Tensor:
    return value


@functools.cache
def find_operator(name: str) -> Callable[..., Any] | None:
    """The operator of a name such as "add.Tensor", if a program may use it."""
    if name in (ITEM, AFTER):
        return operator.getitem if name == ITEM else _after
    if not (parts := re.fullmatch(r"(\w+)\.(\w+)", name, re.ASCII)):
        return None
    family, overload = parts.groups()
    is_allowed = _is_arithmetic(family) or _is_arithmetic(family.removesuffix("_"))  # its in-place form
    return _overloads(family).get(overload) if is_allowed else None


def _is_arithmetic(family: str) -> bool:
    if family in _EXCLUDED:
        return False
    return family in _UNTAGGED.split() or any(_TAGS & set(form.tags) for form in _overloads(family).values())


def _overloads(family: str) -> dict[str, Any]:
    packet = getattr(torch.ops.aten, family, None)
    if not isinstance(packet, torch._ops.OpOverloadPacket):
        return {}
    return {name: getattr(packet, name) for name in packet.overloads()}
