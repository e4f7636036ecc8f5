"""The StyleGAN2 generator of Karras et al. (2020), "Analyzing and Improving the Image Quality of StyleGAN".

It departs from the paper in ways that leave a published network a special case:
noise strengths are per channel; the constant is tiled to the first noise map, so the output's size
follows the maps; the first block may have residual layers; weights are stored as they are used,
with no scaling at run time; and a palette turns the standardised output into colour.
"""

import itertools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.manifest import GeneratorSpec
from alterscope_services.core.bundles.weights import load_weights
from alterscope_services.generator import ops
from alterscope_services.generator.ops import activate, limit


def _dense(inputs: int, outputs: int, bias: float = 0, gain: float = 1) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=gain * inputs**-0.5)
    nn.init.constant_(layer.bias, bias)
    return layer


def unit_power(x: Tensor) -> Tensor:
    """Scale each row to a mean square of one."""
    return x * (x.square().mean(1, keepdim=True) + 1e-8).rsqrt()


class Mapping(nn.Module):
    """z [N, z_dim] and one-hot labels [N, labels] to w [N, w_dim]."""

    def __init__(self, spec: GeneratorSpec) -> None:
        super().__init__()
        self.embed = _dense(spec.conditions, spec.w_dim) if spec.labels else None
        widths = [spec.z_dim + (spec.w_dim if spec.labels else 0), *[spec.w_dim] * spec.mapping_layers]
        self.layers = nn.ModuleList(_dense(i, o) for i, o in itertools.pairwise(widths))

    def forward(self, z: Tensor, labels: Tensor) -> Tensor:
        x = unit_power(z)
        if self.embed is not None:
            x = torch.cat([x, unit_power(self.embed(labels))], 1)
        for layer in self.layers:
            x = activate(layer(x))
        return x


class StyledConv(nn.Module):
    """Modulate, convolve, demodulate, add noise and bias, activate."""

    operations: Any = ops

    def __init__(self, inputs: int, outputs: int, spec: GeneratorSpec, up: bool = False) -> None:
        super().__init__()
        self.up, self.clamp = up, spec.clamp
        self.affine = _dense(spec.w_dim, inputs, bias=1, gain=0.3)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, 3, 3) / (3 * inputs**0.5))
        self.noise_strength = nn.Parameter(torch.randn(outputs, 1, 1) * 0.5)
        self.bias = nn.Parameter(torch.zeros(outputs, 1, 1))

    def forward(self, x: Tensor, w: Tensor, noise: Tensor) -> Tensor:
        # Scaling activations, not weights, lets a whole batch share one convolution.
        style = self.affine(w)  # [N, I]
        demodulation = (style.square() @ self.weight.square().sum((2, 3)).T + 1e-8).rsqrt()  # [N, O]
        x = x * style[:, :, None, None]
        if self.up:
            x = F.conv_transpose2d(x, self.weight.transpose(0, 1), stride=2)  # [N, O, 2H + 1, 2W + 1]
            x = self.operations.resample(x, 1, 1, 1)
        else:
            x = F.conv2d(x, self.weight, padding=1)
        x = self.operations.bias_activate(
            x, demodulation[:, :, None, None], noise, self.noise_strength, self.bias
        )
        return limit(x, self.clamp)


class ToRGB(nn.Module):
    def __init__(self, inputs: int, spec: GeneratorSpec) -> None:
        super().__init__()
        self.clamp = spec.clamp
        self.affine = _dense(spec.w_dim, inputs, bias=1, gain=0.3)
        self.weight = nn.Parameter(torch.randn(3, inputs, 1, 1) * 0.1 / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(3))

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        return limit(F.conv2d(x * self.affine(w)[:, :, None, None], self.weight, self.bias), self.clamp)


class Synthesis(nn.Module):
    operations: Any = ops

    def __init__(self, spec: GeneratorSpec) -> None:
        super().__init__()
        first = spec.channels[0]
        self.first_block = 1 + spec.residual_layers
        constant = spec.constant_channels or first
        self.constant = nn.Parameter(torch.randn(1, constant, spec.constant_size, spec.constant_size) * 0.3)
        self.convs = nn.ModuleList(
            StyledConv(inputs, first, spec) for inputs in [constant] + [first] * spec.residual_layers
        )
        for inputs, outputs in itertools.pairwise(spec.channels):
            self.convs.extend(
                [StyledConv(inputs, outputs, spec, up=True), StyledConv(outputs, outputs, spec)]
            )
        self.to_rgbs = nn.ModuleList(ToRGB(channels, spec) for channels in spec.channels)

    def forward(self, styles: Tensor, palette: Tensor, *maps: Tensor) -> Tensor:
        """Draw images [N, 3, H, W], nominally in 0..1.

        styles: [N, layers, w_dim]. palette: [N, 2, 3], the mean and the deviation of each colour.
        maps: [N, 1, h, w], one for each styled convolution.
        """
        cell = self.constant.shape[-1]
        x = self.constant.repeat(1, 1, maps[0].shape[2] // cell, maps[0].shape[3] // cell)
        x = self.convs[0](x, styles[:, 0], maps[0])
        for i in range(1, self.first_block):
            x = (x + self.convs[i](x, styles[:, i], maps[i])) * 0.5**0.5
        rgb = self.to_rgbs[0](x, styles[:, self.first_block])
        for block, i in enumerate(range(self.first_block, len(self.convs), 2), start=1):
            x = self.convs[i](x, styles[:, i], maps[i])
            x = self.convs[i + 1](x, styles[:, i + 1], maps[i + 1])
            rgb = self.operations.resample(rgb, 2, 1, 2) + self.to_rgbs[block](x, styles[:, i + 2])
        return rgb * palette[:, 1, :, None, None] + palette[:, 0, :, None, None]


class Generator(nn.Module):
    def __init__(self, spec: GeneratorSpec) -> None:
        super().__init__()
        self.style_layers = spec.style_layers
        self.mapping = Mapping(spec)
        self.synthesis = Synthesis(spec)

    def forward(self, z: Tensor, labels: Tensor, palette: Tensor, *maps: Tensor) -> Tensor:
        styles = self.mapping(z, labels)[:, None].expand(-1, self.style_layers, -1)
        return self.synthesis(styles, palette, *maps)


def use_operations(network: nn.Module, operations: object) -> nn.Module:
    """Have the network take `bias_activate` and `resample` from elsewhere, such as `kernels`."""
    for module in network.modules():
        if isinstance(module, StyledConv | Synthesis):
            module.operations = operations
    return network


def _load(bundle: Bundle) -> Generator:
    return load_weights(Generator(bundle.generator), bundle, "generator")


def build_mapping(bundle: Bundle) -> tuple[nn.Module, list[tuple[int, ...]]]:
    return _load(bundle).mapping, [(bundle.generator.z_dim,), (max(1, bundle.generator.conditions),)]


def build_synthesis(bundle: Bundle) -> tuple[nn.Module, list[tuple[int, ...]]]:
    spec = bundle.generator
    maps = [(1, side, side) for side in spec.map_sides]
    return _load(bundle).synthesis, [(spec.style_layers, spec.w_dim), (2, 3), *maps]
