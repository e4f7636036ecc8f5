"""Augmentation of training images, so that a network can't live on stain, sharpness or scale."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2 import functional as TF


@dataclass(frozen=True)
class Augmentation:
    degrees: float  # the largest rotation
    shift: float  # the largest shift, as a share of the side
    zoom: tuple[float, float]
    close_up: float  # the largest zoom of the one image in three that imitates a stronger lens
    stain: float  # the deviation of the random mixing of optical densities


AUGMENTATIONS = {
    "photograph": Augmentation(degrees=20, shift=0.12, zoom=(0.8, 1.3), close_up=1.3, stain=0.08),
    "histology": Augmentation(degrees=180, shift=0.2, zoom=(0.8, 1.25), close_up=3.5, stain=0.12),
}


def to_tensor(image: Image.Image | np.ndarray) -> Tensor:
    """An RGB image as [3, H, W] in 0..1."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255


def augment(image: Tensor, window: int, how: Augmentation, rng: np.random.Generator) -> Tensor:
    """A random view of `image` [3, S, S], as [3, window, window] at about the same magnification."""
    image = _warp(image, window, how, rng)
    image = restain(image, how.stain, rng)
    image = TF.adjust_saturation(image, rng.uniform(0.5, 1.3))
    image = TF.adjust_contrast(image, rng.uniform(0.7, 1.3))
    image = TF.adjust_gamma(image, _log_uniform(0.7, 1.4, rng))
    if rng.random() < 0.5:
        image = TF.resize(TF.resize(image, [int(window * rng.uniform(0.4, 1))] * 2), [window] * 2)
    elif rng.random() < 0.5:
        image = TF.adjust_sharpness(image, rng.uniform(1, 3))
    if rng.random() < 0.3:
        image = image + torch.randn_like(image) * rng.uniform(0, 0.02)
    image = image.clamp(0, 1)
    if rng.random() < 0.3:
        image = TF.jpeg((image * 255).round().byte(), int(rng.integers(50, 96))) / 255
    return image


def reorient(image: Tensor, how: Augmentation, rng: np.random.Generator) -> Tensor:
    """Mirror at random, and turn by quarters where the subject has no upright. No pixel is blurred."""
    image = image.flip(-1) if rng.random() < 0.5 else image
    return image.rot90(int(rng.integers(4)), (1, 2)) if how.degrees >= 180 else image


def restain(image: Tensor, strength: float, rng: np.random.Generator) -> Tensor:
    """Mix and scale optical densities, as another lab's dyes or another camera would."""
    mixing = np.eye(3) * rng.normal(1, 1.5 * strength) + rng.normal(0, strength * 0.6, (3, 3))
    lamp = rng.normal(0, strength) + rng.normal(0, strength / 2, (3, 1, 1))
    density = torch.einsum("ij,jhw->ihw", torch.tensor(mixing).float(), -image.clamp_min(0.02).log())
    return (-density - torch.tensor(lamp).float()).exp().clamp(0, 1)


def _warp(image: Tensor, window: int, how: Augmentation, rng: np.random.Generator) -> Tensor:
    zoom = _log_uniform(1, how.close_up, rng) if rng.random() < 1 / 3 else _log_uniform(*how.zoom, rng)
    angle = math.radians(rng.uniform(-how.degrees, how.degrees))
    scale = window / image.shape[-1] / zoom
    cos, sin, mirror = scale * math.cos(angle), scale * math.sin(angle), rng.choice([-1, 1])
    x, y = rng.uniform(-2 * how.shift, 2 * how.shift, 2)  # the grid spans -1..1
    matrix = torch.tensor([[[mirror * cos, -sin, x], [mirror * sin, cos, y]]]).float()
    grid = F.affine_grid(matrix, [1, 3, window, window], align_corners=False)
    return F.grid_sample(image[None], grid, "bicubic", "reflection", align_corners=False)[0].clamp(0, 1)


def _log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
