"""Giving an edit the brightness and the contrast of its target, as fat is paler than tumour in any stain."""

import torch
from torch import Tensor

from alterscope_services.generator.layouts import PALEST


def as_vectors(palettes: Tensor) -> Tensor:
    """Palettes [N, 2, 3] as [N, 6]: the means, and the logarithms of the deviations."""
    return torch.cat([palettes[:, 0], palettes[:, 1].log()], 1)


def shade(images: Tensor, palettes: Tensor, shifts: Tensor) -> Tensor:
    """Move images [N, 3, H, W] from their palettes by differences [N, 6] of such vectors."""
    own, (lighter, stronger) = palettes[:, 0, :, None, None], shifts[:, :, None, None].chunk(2, 1)
    return ((images - own) * stronger.exp() + (own + lighter).clamp(1 - PALEST, PALEST)).clamp(0, 1)
