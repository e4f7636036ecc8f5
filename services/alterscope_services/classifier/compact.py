"""`compact_dinov2`, a timm model of our own: for few images, from cameras that differ in colour.

It is the first blocks of DINOv2-small (Oquab et al., 2023), which carry over to another camera better than
an ImageNet CNN does. It looks at its input at half size, and is smaller and quicker than the whole network.
"""

from typing import Any

import timm
import torch
from timm.models import generate_default_cfgs, register_model
from torch import Tensor, nn
from torch.nn import functional as F

BLOCKS = 8  # of 12
FROZEN_BLOCKS = 2
SHRINKING = 2
FLAT = 0.02  # added to a channel's variance, so that an empty picture's noise isn't blown up
BACKBONE = "vit_small_patch14_dinov2.lvd142m"

default_cfgs = generate_default_cfgs(
    {"compact_dinov2.lvd142m": {"hf_hub_id": f"timm/{BACKBONE}", "fixed_input_size": True}}
)


class StandardisedPatches(nn.Module):
    """The patch embedding of the shrunken image, with each channel's mean and spread taken out."""

    def __init__(self, projection: nn.Module) -> None:
        super().__init__()
        self.proj = projection

    def forward(self, images: Tensor) -> Tensor:
        small = F.avg_pool2d(images, SHRINKING)
        centred = small - small.mean((2, 3), keepdim=True)
        standard = centred / torch.sqrt((centred * centred).mean((2, 3), keepdim=True) + FLAT)
        return self.proj(standard).flatten(2).transpose(1, 2)  # [N, patches, width]


@register_model
def compact_dinov2(
    pretrained: bool = False, num_classes: int = 2, img_size: Any = 224, **_: Any
) -> nn.Module:
    shrunken = [side // SHRINKING for side in timm.layers.to_2tuple(img_size)]
    model: Any = timm.create_model(BACKBONE, pretrained, num_classes=num_classes, img_size=tuple(shrunken))
    model.patch_embed = StandardisedPatches(model.patch_embed.proj)
    model.blocks = model.blocks[:BLOCKS]
    model.norm = nn.LayerNorm(model.embed_dim)
    model.global_pool = "avg"  # of the patches, so that each one's part in the output can be read off
    for part in (model.patch_embed, model.cls_token, model.pos_embed, model.blocks[:FROZEN_BLOCKS]):
        part.requires_grad_(False)
    return model
