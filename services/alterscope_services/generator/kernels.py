"""The operations of `ops.py` as GPU kernels in the Triton language, and as torch operators. For inference."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from alterscope_services.generator.ops import NAMESPACE, resampled_side

BLOCK = 1024


@triton.jit
def _bias_activate(
    x: Any,
    scale: Any,
    noise: Any,
    strength: Any,
    bias: Any,
    out: Any,
    channels: Any,
    cells: Any,
    block: tl.constexpr,
) -> None:
    plane, cell = tl.program_id(0).to(tl.int64), tl.program_id(1) * block + tl.arange(0, block)
    inside, channel = cell < cells, plane % channels
    value = tl.load(x + plane * cells + cell, inside).to(tl.float32) * tl.load(scale + plane)
    value += tl.load(noise + plane // channels * cells + cell, inside) * tl.load(strength + channel)
    value += tl.load(bias + channel)
    tl.store(out + plane * cells + cell, tl.maximum(value, 0.2 * value) * 1.4142135623730951, inside)


@triton.jit
def _resample(
    x: Any,
    out: Any,
    height: Any,
    width: Any,
    rows: Any,
    columns: Any,
    up: tl.constexpr,
    down: tl.constexpr,
    pad: tl.constexpr,
    block: tl.constexpr,
) -> None:
    plane, cell = tl.program_id(0).to(tl.int64), tl.program_id(1) * block + tl.arange(0, block)
    inside, total = cell < rows * columns, tl.zeros([block], tl.float32)
    for i in tl.static_range(4):
        for j in tl.static_range(4):
            # A place in the input with zeros put between its pixels.
            v, u = cell // columns * down + i - pad, cell % columns * down + j - pad
            real = (
                inside
                & (v >= 0)
                & (u >= 0)
                & (v % up == 0)
                & (u % up == 0)
                & (v < height * up)
                & (u < width * up)
            )
            value = tl.load(x + (plane * height + v // up) * width + u // up, real, other=0.0)
            total += value.to(tl.float32) * (
                (1 + i * (3 - i)) * (1 + j * (3 - j)) / 16
            )  # the taps 1, 3, 3, 1
    tl.store(out + plane * rows * columns + cell, total, inside)


def launch_bias_activate(
    x: Tensor, scale: Tensor, noise: Tensor, strength: Tensor, bias: Tensor, out: Tensor
) -> None:
    count, channels, height, width = x.shape
    grid = count * channels, triton.cdiv(height * width, BLOCK)
    _bias_activate[grid](x, scale, noise, strength, bias, out, channels, height * width, BLOCK)


def launch_resample(x: Tensor, out: Tensor, up: int, down: int, pad: int) -> None:
    grid = x.shape[0] * x.shape[1], triton.cdiv(out.shape[2] * out.shape[3], BLOCK)
    _resample[grid](x, out, *x.shape[2:], *out.shape[2:], up, down, pad, BLOCK)


@torch.library.custom_op(f"{NAMESPACE}::bias_activate", mutates_args=())
def bias_activate(x: Tensor, scale: Tensor, noise: Tensor, strength: Tensor, bias: Tensor) -> Tensor:
    out = x.new_empty(x.shape)
    launch_bias_activate(x.contiguous(), scale.contiguous(), noise.contiguous(), strength, bias, out)
    return out


@torch.library.custom_op(f"{NAMESPACE}::resample", mutates_args=())
def resample(x: Tensor, up: int, down: int, pad: int) -> Tensor:
    out = _resample_shape(x, up, down, pad)
    launch_resample(x.contiguous(), out, up, down, pad)
    return out


@bias_activate.register_fake
def _bias_activate_shape(x: Tensor, *_: Tensor) -> Tensor:
    return x.new_empty(x.shape)


def _resample_shape(x: Tensor, up: int, down: int, pad: int) -> Tensor:
    return x.new_empty(*x.shape[:2], *(resampled_side(side, up, down, pad) for side in x.shape[2:]))


resample.register_fake(_resample_shape)
