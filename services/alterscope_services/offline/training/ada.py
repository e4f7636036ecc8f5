"""Adaptive discriminator augmentation, from Karras et al. (2020), "Training GANs with Limited Data"."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

TARGET_SIGN = 0.6  # of the discriminator's output on real images
MAX_PROBABILITY = 0.7  # above about 0.8 the paper finds that augmentations leak into the generator
STEP = 0.001


@dataclass(frozen=True)
class Views:
    """One differentiable augmentation for each image of a batch."""

    geometry: Tensor  # [N, 2, 3]
    colour: Tensor  # [N, 3, 4]

    def __call__(self, images: Tensor) -> Tensor:
        """Augment images [N, 3, H, W] in 0..1."""
        with torch.autocast(images.device.type, enabled=False):  # bfloat16 has too few distinct columns
            grid = F.affine_grid(self.geometry.float(), list(images.shape), align_corners=False)
        images = F.grid_sample(images.float(), grid, padding_mode="reflection", align_corners=False)
        mixed = self.colour[:, :, :3] @ (images.flatten(2) - 0.5) + self.colour[:, :, 3:] + 0.5
        return mixed.view_as(images)


class AdaptiveAugmentation(nn.Module):
    probability: Tensor

    def __init__(self, least: float = 0) -> None:
        super().__init__()
        self._least = least
        self.register_buffer("probability", torch.tensor(float(least)))

    def adapt(self, real_sign: float) -> None:
        """Augment more when the discriminator is too sure of real images, and less when it isn't."""
        self.probability.add_(math.copysign(STEP, real_sign - TARGET_SIGN)).clamp_(
            self._least, MAX_PROBABILITY
        )

    def draw(self, count: int, size: int, probability: float | None = None) -> Views:
        """Draw blit, geometry and colour augmentations, each applied with the current probability."""
        p = float(self.probability) if probability is None else probability

        def maybe(values: Tensor) -> Tensor:  # 0 is each augmentation's identity
            return values * (torch.rand(count, *[1] * (values.dim() - 1)) < p)

        def normal(deviation: float) -> Tensor:
            return maybe(torch.randn(count) * deviation)

        mirror = 1 - 2 * maybe(torch.randint(2, (count,)))
        angle = maybe(torch.randint(4, (count,))) * math.pi / 2 + normal(0.2)
        shift = maybe(torch.randint(-size // 16, size // 16 + 1, (count, 2))) * 2 / size
        scale, aspect = normal(0.1).exp(), normal(0.05).exp()
        x_axis = torch.stack([angle.cos(), angle.sin()], 1) * (mirror * scale * aspect)[:, None]
        y_axis = torch.stack([-angle.sin(), angle.cos()], 1) * (scale / aspect)[:, None]

        grey, hue = torch.full((3, 3), 1 / 3), normal(0.3)[:, None, None]
        about_grey = torch.tensor([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)
        chroma = hue.cos() * (torch.eye(3) - grey) + hue.sin() * about_grey
        saturation, contrast = normal(0.3).exp()[:, None, None], normal(0.2).exp()[:, None, None]
        brightness = normal(0.08)[:, None, None].expand(-1, 3, 1)
        colour = torch.cat([(grey + chroma * saturation) * contrast, brightness], 2)
        parts = torch.stack([x_axis, y_axis, shift], 2), colour
        return Views(*(part.to(self.probability.device, non_blocking=True) for part in parts))
