"""StyleGAN2's two special operations, in standard ops so that they export and need no compiler."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

GAIN = math.sqrt(2)


def activate(x: Tensor) -> Tensor:
    """Leaky ReLU, scaled to keep the variance."""
    return F.leaky_relu(x, 0.2) * GAIN


def bias_activate(x: Tensor, scale: Tensor, noise: Tensor, strength: Tensor, bias: Tensor) -> Tensor:
    """activate(x * scale + noise * strength + bias), with the gain folded into the small operands."""
    x = torch.addcmul(bias * GAIN, x, scale * GAIN)
    return F.leaky_relu(torch.addcmul(x, noise, strength * GAIN), 0.2)


def limit(x: Tensor, clamp: float | None) -> Tensor:
    return x if clamp is None else x.clamp(-clamp, clamp)


def up_convolve(x: Tensor, weight: Tensor) -> Tensor:
    """Double the size of x [N, I, H, W]: a transposed convolution by weight [O, I, 3, 3], then the filter."""
    x = F.conv_transpose2d(x, weight.transpose(0, 1), stride=2)  # [N, O, 2H + 1, 2W + 1]
    return F.conv2d(x, _filter(weight.shape[0], x), padding=1, groups=weight.shape[0])


def upsample(rgb: Tensor) -> Tensor:
    """Double the size of rgb [N, 3, H, W] with the filter alone."""
    return F.conv_transpose2d(rgb, _filter(3, rgb), stride=2, padding=1, groups=3)


def _filter(channels: int, like: Tensor) -> Tensor:
    """The [1, 3, 3, 1] low-pass with gain 4, as [channels, 1, 4, 4]."""
    taps = torch.tensor([1, 3, 3, 1], dtype=like.dtype, device=like.device) / 4
    return torch.outer(taps, taps).repeat(channels, 1, 1, 1)
