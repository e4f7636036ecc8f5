"""A class-conditional patch discriminator on frozen features, after Sauer et al. (2021), "Projected GANs".

Small heads on a pretrained network learn in minutes what StyleGAN2's own discriminator needs days for.
There are two: a CNN, and a transformer, which asks for more than a texture (Kumari et al., 2022).
"""

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse
from torch.nn.utils.parametrizations import spectral_norm

from alterscope_services.classifier.network import Normalise
from alterscope_services.core.bundles.manifest import Preprocessing

BACKBONE = "resnet18.tv_in1k"
TRANSFORMER = "vit_small_patch16_224.dino"  # not the DINOv2 that judges the results
PERCEPTUAL_LEVELS = slice(2, 4)  # the CNN's deeper two


class Features(nn.Module):
    """Images in 0..1 to their pixels, three levels of the CNN and some of the transformer, at unit scale."""

    scales: Tensor

    def __init__(self, pretrained: bool, examples: Tensor, blocks: tuple[int, ...]) -> None:
        super().__init__()
        self.blocks = list(blocks)
        backbone = timm.create_model(BACKBONE, pretrained, features_only=True, out_indices=(1, 2, 3))
        self.normalise = Normalise(Preprocessing())
        self.backbone = fuse(backbone.eval()).requires_grad_(False)
        transformer: Any = timm.create_model(
            TRANSFORMER, pretrained, dynamic_img_size=True, dynamic_img_pad=True
        )
        transformer.blocks = transformer.blocks[: max(blocks) + 1]
        self.transformer = transformer.eval().requires_grad_(False)
        levels = self._levels(self.normalise(examples))
        self.register_buffer("scales", torch.stack([1 / level.std() for level in levels]))

    def forward(self, images: Tensor) -> list[Tensor]:
        pixels = self.normalise(images).contiguous(memory_format=torch.channels_last)
        levels = self._levels(pixels)
        return [pixels * 2, *(level * self.scales[i] for i, level in enumerate(levels))]

    def _levels(self, pixels: Tensor) -> list[Tensor]:
        _, tokens = self.transformer.forward_intermediates(pixels, self.blocks, norm=True)
        return [*self.backbone(pixels), *tokens]


def _head(*layers: tuple[int, int, int, int], outputs: int) -> nn.Sequential:
    head = nn.Sequential()
    for inputs, width, kernel, stride in layers:
        convolution = nn.Conv2d(inputs, width, kernel, stride, (kernel - 1) // 2)
        head.extend([spectral_norm(convolution), nn.LeakyReLU(0.2)])
    return head.append(nn.Conv2d(layers[-1][1], outputs, 1))


class Discriminator(nn.Module):
    """Features to one map [N, labels, h, w] for each level: how real each patch is as each class."""

    def __init__(self, labels: int, blocks: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(
            [
                # The backbone's stride hides checkerboards, so one head sees the pixels.
                _head((3, 16, 4, 2), (16, 32, 4, 2), (32, 48, 4, 2), outputs=labels + 1),
                _head((64, 64, 4, 2), (64, 64, 3, 1), outputs=labels + 1),
                _head((128, 96, 3, 1), (96, 96, 4, 2), outputs=labels + 1),
                _head((256, 128, 3, 1), (128, 128, 1, 1), outputs=labels + 1),
                *(_head((384, 128, 1, 1), (128, 128, 3, 1), outputs=labels + 1) for _ in range(blocks)),
            ]
        )

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        outputs = [head(level) for head, level in zip(self.heads, features, strict=True)]
        return [output[:, :1] + output[:, 1:] for output in outputs]
