"""A prior over layouts. An encoder's maps aren't white noise, so fresh images need a source of them.

The coarse maps come from a small flow-matching model (Lipman et al., 2023), and the palette from a Gaussian.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.manifest import EncoderSpec, GeneratorSpec, PriorSpec
from alterscope_services.core.bundles.weights import load_weights


class _Block(nn.Module):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation)
        self.modulate = nn.Linear(channels, 2 * channels)
        self.second = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        scale, shift = self.modulate(condition)[:, :, None, None].chunk(2, 1)
        return x + self.second(F.silu(self.first(F.silu(x)) * (1 + scale) + shift))


class Prior(nn.Module):
    palette_mean: Tensor  # [labels, 6]: of the three means and the logarithms of the three deviations
    palette_spread: Tensor  # [labels, 6, 6]: a square root of their covariance

    def __init__(self, spec: PriorSpec, generator: GeneratorSpec, encoder: EncoderSpec) -> None:
        super().__init__()
        # Finer maps fold into channels, so that one grid holds the whole layout.
        self.folds = [generator.stride // stride for stride in generator.map_strides[: encoder.coarse_maps]]
        self.depth = sum(fold**2 for fold in self.folds)
        self.condition = nn.Sequential(nn.Linear(generator.conditions + 8, spec.channels), nn.SiLU())
        self.enter = nn.Conv2d(self.depth, spec.channels, 3, padding=1)
        self.blocks = nn.ModuleList(_Block(spec.channels, 1 + block % 2) for block in range(spec.blocks))
        self.leave = nn.Conv2d(spec.channels, self.depth, 1)
        self.register_buffer("palette_mean", torch.zeros(generator.conditions, 6))
        self.register_buffer("palette_spread", torch.zeros(generator.conditions, 6, 6))

    def fold(self, maps: list[Tensor]) -> Tensor:
        """The coarse ones of the maps [N, 1, h, w] as one grid [N, depth, cells, cells]."""
        return torch.cat([F.pixel_unshuffle(m, fold) for m, fold in zip(maps, self.folds, strict=False)], 1)

    def forward(self, grid: Tensor, time: Tensor, labels: Tensor) -> Tensor:
        """The velocity from noise, at time 0, to a layout, at time 1. time: [N, 1]. labels: one-hot."""
        phases = time * math.pi * torch.arange(1, 5, device=time.device)
        condition = self.condition(torch.cat([labels, phases.sin(), phases.cos()], 1))
        x = self.enter(grid)
        for block in self.blocks:
            x = block(x, condition)
        return self.leave(x)


def build_prior(bundle: Bundle) -> tuple[nn.Module, list[tuple[int, ...]]]:
    prior = load_weights(Prior(bundle.prior, bundle.generator, bundle.encoder), bundle, "prior")
    cells = bundle.generator.map_sides[0]
    return prior, [(prior.depth, cells, cells), (1,), (bundle.generator.conditions,)]
