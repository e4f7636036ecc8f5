"""Learning the filters that find the optic disc, from one camera's photographs made to look like any's."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.bundles.weights import dump_weights
from alterscope_services.core.imaging.optic_disc import (
    CELL,
    LAYERS,
    SIDE,
    USUAL_RADIUS,
    Disc,
    cut_field,
    relief,
)
from alterscope_services.offline.training.run import Run

WIDTHS = (2, 12, 24, 40, 40, 40, 40, 32, 4)
BATCH = 16
LEARNING_RATE = 4e-3
STORED_SIDE = 240  # so that an enlarged view still has detail
ZOOM = (0.7, 2.0)  # from a field of 45 degrees to those of 60 to 25
DOWN, ACROSS = torch.meshgrid(torch.arange(SIDE) + 0.5, torch.arange(SIDE) + 0.5, indexing="ij")


def fit_locator(discs: Mapping[Path, Disc], steps: int, work: Path) -> bytes:
    """The content of `optic_disc.FILTERS`."""
    torch.manual_seed(0)
    photographs = [_load(path, disc) for path, disc in discs.items()]
    convolutions = [
        nn.Conv2d(WIDTHS[layer], WIDTHS[layer + 1], 3, stride, dilation, dilation)
        for layer, (stride, dilation) in enumerate(LAYERS)
    ]
    hidden = [(conv, nn.BatchNorm2d(conv.out_channels)) for conv in convolutions[:-1]]
    blocks = [nn.Sequential(conv, norm, nn.ReLU()) for conv, norm in hidden]
    model = nn.Sequential(*blocks, convolutions[-1]).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)

    def draw(rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        views = [_view(photographs[index], rng) for index in rng.integers(len(photographs), size=BATCH)]
        return torch.stack([planes for planes, _ in views]), torch.stack([disc for _, disc in views])

    def step(number: int, rng: np.random.Generator) -> dict[str, float]:
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(number / 30, 1 - number / (steps + 1))
        planes, targets = draw(rng)
        place, shape = _losses(model(planes.contiguous(memory_format=torch.channels_last)), targets)
        optimizer.zero_grad()
        (place + shape).backward()
        optimizer.step()
        return {"place": place.item(), "shape": shape.item()}

    def sheet() -> Tensor:
        return (draw(np.random.default_rng(0))[0][:, [0, 1, 1]] / 6 + 0.5).unflatten(0, (2, -1))

    Run(work, "locator", steps, 0, str(len(discs))).loop(
        {"model": model, "optimizer": optimizer}, step, sheet
    )
    fused = [fuse_conv_bn_eval(conv.eval(), norm.eval()) for conv, norm in hidden]
    return dump_weights(nn.Sequential(*fused, convolutions[-1]))


def _losses(outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Of the choice of a cell, or of none; and of the centre and the radius that the nearest cells give."""
    x, y, radius, visible = targets.T[:, :, None, None]
    cells = torch.arange(SIDE // CELL)
    across, down = torch.broadcast_tensors(x / CELL - cells, y / CELL - cells[:, None])
    shares = (1 - across.abs()).relu() * (1 - down.abs()).relu() * visible
    wanted = torch.cat([shares.flatten(1), 1 - shares.sum((1, 2))[:, None]], 1)
    place = F.cross_entropy(F.pad(outputs[:, 0].flatten(1), (0, 1)), wanted)
    errors = (outputs[:, 1] - across).abs() + (outputs[:, 2] - down).abs()
    errors = errors + 4 * (outputs[:, 3] - (radius / USUAL_RADIUS).log()).abs()
    return place, (errors * shares).sum() / len(outputs)


def _load(path: Path, disc: Disc) -> tuple[Tensor, Disc]:
    """Red, green and the field's mask as a square [3, S, S], and the disc as shares of its side."""
    field = cut_field(Image.open(path).convert("RGB"), STORED_SIDE)
    if field is None:
        raise AlterscopeError(Reason.BAD_DATA, f"{path} has no lit field")
    planes = torch.tensor(np.dstack([field.pixels[..., :2] / 255, field.inside])).permute(2, 0, 1).float()
    planes = F.pad(planes, (0, STORED_SIDE - planes.shape[2], 0, STORED_SIDE - planes.shape[1]))
    moved = Disc(disc.x - field.left, disc.y - field.top, disc.radius)
    return planes, moved.enlarged(1 / field.scale / STORED_SIDE)


def _view(photograph: tuple[Tensor, Disc], rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Another camera's view, and in it the disc's x, y and radius, and whether it can be seen."""
    planes, disc = photograph
    zoom = math.exp(rng.uniform(*np.log(ZOOM))) if rng.random() < 0.7 else rng.uniform(0.9, 1.15)
    angle = rng.normal(0, 0.25)
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    matrix = turn * rng.choice([-1, 1], 2) / zoom
    shift = rng.uniform(-1, 1, 2) * (abs(1 - 1 / zoom) + 0.1)
    grid = F.affine_grid(torch.tensor(np.c_[matrix, shift])[None].float(), [1, 3, SIDE, SIDE], False)
    seen = F.grid_sample(planes[None], grid, align_corners=False)[0]
    x, y = (np.linalg.solve(matrix, np.array([disc.x, disc.y]) * 2 - 1 - shift) + 1) * SIDE / 2
    radius = disc.radius * zoom * SIDE

    aperture = SIDE * (0.49 if rng.random() < 0.7 else 1)
    inside = (seen[2] > 0.99) & (torch.hypot(ACROSS - SIDE / 2, DOWN - SIDE / 2) < aperture)
    inside &= (DOWN - SIDE / 2).abs() < SIDE * rng.uniform(0.35, 0.8)  # many sensors cut the field short
    visible = min(x, y) >= 0 and max(x, y) < SIDE and bool(inside[int(y), int(x)])
    light = _spoil(seen[:2], Disc(x, y, radius), rng)
    pixels = light.permute(1, 2, 0).numpy() * 255
    return torch.from_numpy(relief(pixels, inside.numpy())), torch.tensor([x, y, radius, visible]).float()


def _spoil(light: Tensor, disc: Disc, rng: np.random.Generator) -> Tensor:
    """Other colours and exposure, a paler or duller disc, glare, exudates, blur and noise."""

    def spot(x: float, y: float, radius: float, hardness: float) -> Tensor:
        squared = ((ACROSS - x) ** 2 + (DOWN - y) ** 2) / radius**2
        return 1 / (1 + squared**hardness)

    light = light.clamp_min(0.004) ** rng.uniform(0.6, 1.4)
    light = light * (1 + rng.uniform(-0.3, 0.25) * spot(disc.x, disc.y, disc.radius, 2))
    level = light.mean((1, 2), keepdim=True)
    for _ in range(rng.integers(3)):
        glare = spot(rng.uniform(0, SIDE), rng.uniform(0, SIDE), rng.uniform(4, 30), int(rng.integers(2, 4)))
        light = light + glare * level * rng.uniform(-0.4, 1.2) * light.new_tensor([0.6, 1])[:, None, None]
    if rng.random() < 0.4:
        grains = F.interpolate(
            torch.randn(1, 1, *[int(rng.integers(25, 80))] * 2), (SIDE, SIDE), mode="bilinear"
        )
        cluster = spot(rng.uniform(0, SIDE), rng.uniform(0, SIDE), rng.uniform(6, 35), 2)
        exudates = (4 * (grains[0] + 2 * cluster - 2.2)).clamp(0, 1)
        light = light * (1 + exudates * rng.uniform(0.3, 1.2) * light.new_tensor([0.4, 1])[:, None, None])
    blurred = F.avg_pool2d(light, 3, 1, 1, count_include_pad=False)
    light = light.lerp(blurred, rng.uniform(-1.5, 0.8))
    gains = torch.tensor(rng.lognormal(0, 0.35, (2, 1, 1))).float()
    return (light * gains + torch.randn_like(light) * rng.uniform(0, 0.006)).clamp(0, 1)
