"""The encoder: an image to the generator's z, palette and noise maps.

One style vector can't keep nuclei in place, so the encoder predicts the noise maps too. It gives z
and not w, so that the mapping network can join it with any label.
"""

import itertools

import torch
from torch import Tensor, nn

from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.manifest import EncoderSpec, GeneratorSpec
from alterscope_services.core.bundles.weights import load_weights

_DEEP_STRIDE = 8  # from here on a stage is cheap enough for a second convolution


def measure_palette(images: Tensor) -> Tensor:
    """The mean and the deviation of each colour of images [N, 3, H, W], as [N, 2, 3]."""
    mean = images.mean((2, 3), keepdim=True)
    deviation = ((images - mean).square().mean((2, 3)) + 1e-4).sqrt()
    return torch.stack([mean.flatten(1), deviation], 1)


class Encoder(nn.Module):
    def __init__(self, spec: EncoderSpec, generator: GeneratorSpec) -> None:
        super().__init__()
        widths = [3, *spec.channels]
        self.stages = nn.ModuleList([nn.Identity()])
        for level, (inputs, outputs) in enumerate(itertools.pairwise(widths), start=1):
            stage = nn.Sequential(nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2))
            if 2**level >= _DEEP_STRIDE:
                stage.extend([nn.Conv2d(outputs, outputs, 3, 1, 1), nn.LeakyReLU(0.2)])
            self.stages.append(stage)
        self.to_maps = nn.ModuleList(
            nn.Conv2d(width, generator.map_strides.count(2**level), 3, 1, 1)
            for level, width in enumerate(widths)
        )
        self.to_z = nn.Sequential(
            nn.LayerNorm(sum(widths)),
            nn.Linear(sum(widths), 64),
            nn.LeakyReLU(0.2),
            nn.Linear(64, generator.z_dim),
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, 0.2)

    def forward(self, images: Tensor, palette: Tensor | None = None) -> tuple[Tensor, ...]:
        """Encode images [N, 3, H, W] in 0..1 as z, the palette and the maps, coarse to fine.

        Training passes the `palette` of the whole image along with a window of it.
        """
        if palette is None:
            palette = measure_palette(images)
        x = (images - palette[:, 0, :, None, None]) / palette[:, 1, :, None, None]
        maps: list[Tensor] = []
        textures = []
        for stage, to_maps in zip(self.stages, self.to_maps, strict=True):
            x = stage(x)
            maps = [*to_maps(x).split(1, dim=1), *maps]
            textures.append(x.abs().mean((2, 3)))
        return self.to_z(torch.cat(textures, 1)), palette, *maps


def build_encoder(bundle: Bundle) -> tuple[nn.Module, list[tuple[int, ...]]]:
    encoder = load_weights(Encoder(bundle.encoder, bundle.generator), bundle, "encoder")
    return encoder, [(3, bundle.size, bundle.size)]
