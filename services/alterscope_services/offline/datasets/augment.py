"""Augmentation of training images, so that a network can't live on stain, sharpness or scale."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2 import functional as TF

from alterscope_services.core.imaging.arrays import from_planes
from alterscope_services.core.imaging.jpeg import compress


@dataclass(frozen=True)
class Augmentation:
    degrees: float  # the largest rotation
    shift: float  # the largest shift, as a share of the side
    zoom: tuple[float, float]
    close_ups: float  # the share of the images that imitate a stronger lens
    stain: float  # the deviation of the random mixing of optical densities
    borrowed: float  # the share of the images that take another's colours
    scanned: float  # the share of the images that imitate a slide scanner
    shaded: float = 0  # the share of the images that are lit unevenly, or cut by a camera's aperture
    dense: bool = False  # how pale or dark an image is comes from its class, more than from its stain

    @property
    def is_tissue(self) -> bool:
        """Tissue has no upright and is alike all over, so a part of a tile shows its class."""
        return self.degrees >= 180


CLOSE_UP = (1.5, 4)  # zooms
AUGMENTATIONS = {
    "photograph": Augmentation(
        degrees=20, shift=0.12, zoom=(0.8, 1.3), close_ups=0, stain=0.08, borrowed=0, scanned=0
    ),
    "fundus": Augmentation(
        degrees=15,
        shift=0.06,
        zoom=(0.78, 1.25),
        close_ups=0,
        stain=0.08,
        borrowed=0.6,
        scanned=0,
        shaded=0.5,
    ),
    "histology": Augmentation(
        degrees=180, shift=0.2, zoom=(0.8, 1.25), close_ups=0.45, stain=0.12, borrowed=0.6, scanned=0.4
    ),
    # At one known scale the size of a nucleus tells its kind, and the depth of the stain how many there are.
    "slide": Augmentation(
        degrees=180, shift=0.12, zoom=(0.92, 1.08), close_ups=0, stain=0.07, borrowed=0, scanned=0, dense=True
    ),
}


def to_tensor(image: Image.Image | np.ndarray) -> Tensor:
    """An RGB image as [3, H, W] in 0..1."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255


def augment(image: Tensor, window: int, how: Augmentation, rng: np.random.Generator) -> Tensor:
    """A random view of `image` [3, S, S], as [3, window, window] at about the same magnification."""
    image = (
        _close_up(image, window, how, rng) if rng.random() < how.close_ups else _warp(image, window, how, rng)
    )
    image = _scan(image, rng) if rng.random() < how.scanned else restain(image, how.stain, rng)
    if how.shaded and rng.random() < how.shaded:
        image = _shade(image, rng)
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
        image = to_tensor(compress(from_planes(image[None].numpy())[0], int(rng.integers(50, 96))))
    return image


def reorient(image: Tensor, how: Augmentation, rng: np.random.Generator) -> Tensor:
    """Mirror at random, and turn by quarters where the subject has no upright. No pixel is blurred."""
    image = image.flip(-1) if rng.random() < 0.5 else image
    return image.rot90(int(rng.integers(4)), (1, 2)) if how.is_tissue else image


def restain(image: Tensor, strength: float, rng: np.random.Generator) -> Tensor:
    """Mix and scale optical densities, as another lab's dyes or another camera would."""
    mixing = np.eye(3) * rng.normal(1, 1.5 * strength) + rng.normal(0, strength * 0.6, (3, 3))
    lamp = rng.normal(0, strength) + rng.normal(0, strength / 2, (3, 1, 1))
    density = torch.einsum("ij,jhw->ihw", torch.tensor(mixing).float(), -image.clamp_min(0.02).log())
    return (-density - torch.tensor(lamp).float()).exp().clamp(0, 1)


def borrow_colours(image: Tensor, donor: Tensor) -> Tensor:
    """Give each colour the donor's histogram. With donors of any class, colour tells nothing of the label."""
    own, wanted = (
        picture[:, ::3, ::3].flatten(1).quantile(torch.linspace(0, 1, 33), 1).T for picture in (image, donor)
    )
    return torch.tensor(
        np.stack([np.interp(*channel) for channel in zip(image, own, wanted, strict=True)])
    ).float()


def _scan(image: Tensor, rng: np.random.Generator) -> Tensor:
    """A scanner balances glass to white, and its sections are often paler than a microscope camera's."""
    white = image[:, ::3, ::3].flatten(1).quantile(0.99, 1)[:, None, None].clamp_min(0.02)
    density = -(image / white).clamp(0.02, 1).log()
    green = _log_uniform(0.35, 1.1, rng)  # both dyes absorb it; haematoxylin takes red too
    wanted = torch.tensor([rng.uniform(0.3, 0.9), 1, rng.uniform(0.3, 0.8)]).float()[:, None, None] * green
    density = density.lerp(density.mean(0), rng.uniform(0, 0.7))
    return (-density * wanted / density.mean((1, 2), keepdim=True).clamp_min(0.05)).exp()


def _shade(image: Tensor, rng: np.random.Generator) -> Tensor:
    """Light that fades to one side, or ends. Where a disc lies in the field must tell nothing."""
    ramp, angle = torch.linspace(-1, 1, image.shape[-1]), rng.uniform(0, 2 * math.pi)
    along = ramp * math.cos(angle) + ramp[:, None] * math.sin(angle)
    edge = rng.uniform(0.7, 2)  # mostly beyond the picture
    return (image * (-along * rng.uniform(0, 0.3)).exp() * (40 * (edge - along)).sigmoid()).clamp(0, 1)


def _close_up(image: Tensor, window: int, how: Augmentation, rng: np.random.Generator) -> Tensor:
    """A stronger lens resolves more, while an enlargement is soft; so it gets a meaningless grain."""
    near = _warp(image, window, replace(how, zoom=CLOSE_UP), rng)
    noise = torch.randn(1, window, window)
    grain = TF.gaussian_blur(noise, [7, 7], [rng.uniform(0.6, 1.3)] * 2) - TF.gaussian_blur(
        noise, [9, 9], [2.0] * 2
    )
    return near.clamp_min(0.02) ** (grain / grain.std() * rng.uniform(0, 0.25)).exp()


def _warp(image: Tensor, window: int, how: Augmentation, rng: np.random.Generator) -> Tensor:
    zoom = _log_uniform(*how.zoom, rng)
    angle = math.radians(rng.uniform(-how.degrees, how.degrees))
    scale = window / image.shape[-1] / zoom
    cos, sin, mirror = scale * math.cos(angle), scale * math.sin(angle), rng.choice([-1, 1])
    x, y = rng.uniform(-2 * how.shift, 2 * how.shift, 2)  # the grid spans -1..1
    matrix = torch.tensor([[[mirror * cos, -sin, x], [mirror * sin, cos, y]]]).float()
    grid = F.affine_grid(matrix, [1, 3, window, window], align_corners=False)
    return F.grid_sample(image[None], grid, "bicubic", "reflection", align_corners=False)[0].clamp(0, 1)


def _log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
