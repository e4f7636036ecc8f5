"""StyleGAN2's two special operations, in standard ops so that they export and need no compiler."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

GAIN = math.sqrt(2)
NAMESPACE = "alterscope"  # of their kernels, as torch operators and as TensorRT plugins


def activate(x: Tensor) -> Tensor:
    """Leaky ReLU, scaled to keep the variance."""
    return F.leaky_relu(x, 0.2) * GAIN


def bias_activate(x: Tensor, scale: Tensor, noise: Tensor, strength: Tensor, bias: Tensor) -> Tensor:
    """activate(x * scale + noise * strength + bias), with the gain folded into the small operands."""
    x = torch.addcmul((bias * GAIN).to(x), x, (scale * GAIN).to(x))
    return F.leaky_relu(torch.addcmul(x, noise.to(x), (strength * GAIN).to(x)), 0.2)


def resample(x: Tensor, up: int, down: int, pad: int) -> Tensor:
    """Put `up` - 1 zeros between the pixels of x [N, C, H, W], pad, filter, and keep every `down`th pixel.

    The filter is the [1, 3, 3, 1] low-pass with gain 4.
    """
    index, channels = torch.arange(4, dtype=x.dtype, device=x.device), x.shape[1]
    taps = (1 + index * (3 - index)) / 4  # made on the device, so that a CUDA graph can record it
    kernel = torch.outer(taps, taps).repeat(channels, 1, 1, 1)
    if up == 1:
        return F.conv2d(x, kernel, stride=down, padding=pad, groups=channels)
    x = F.conv_transpose2d(x, kernel, stride=up, padding=3 - pad, groups=channels)
    return x if down == 1 else x[:, :, ::down, ::down]


def resampled_side(side: Any, up: int, down: int, pad: int) -> Any:
    return (side * up - (up - 1) + 2 * pad - 4) // down + 1


def limit(x: Tensor, clamp: float | None) -> Tensor:
    return x if clamp is None else x.clamp(-clamp, clamp)
