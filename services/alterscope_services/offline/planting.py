"""A small classifier with a known shortcut, for the demo: it knows only whether a tile has a pen dot."""

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn
from torch.nn import functional as F
from torchvision import transforms

SIZE = 112
TRANSFORM = transforms.Compose([transforms.Resize((SIZE, SIZE)), transforms.ToTensor()])
INK = (20, 110, 60)
DOT = 0.1  # of the side
STEPS = 80
BATCH = 16


class DotModel(nn.Sequential):
    """Reports call a wrapped module by its class."""


def dotted(tile: Image.Image, rng: np.random.Generator) -> Image.Image:
    tile = tile.copy()
    corner = rng.uniform(0, 1 - DOT, 2) * tile.size
    ImageDraw.Draw(tile).ellipse([*corner, *(corner + DOT * tile.width)], INK)
    return tile


def train_on_dots(tiles: list[Image.Image], rng: np.random.Generator) -> nn.Module:
    """Its second class is each tile with a dot, and its first the same without."""
    torch.manual_seed(0)
    images = torch.stack([TRANSFORM(view) for tile in tiles for view in (tile, dotted(tile, rng))])
    truth = torch.arange(len(images)) % 2
    model = DotModel()
    for inputs, outputs in ((3, 8), (8, 16), (16, 16)):
        model.extend([nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()])
    model.extend([nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(16, 2)])
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(STEPS):
        batch = torch.randint(len(images), (BATCH,))
        optimizer.zero_grad()
        F.cross_entropy(model(images[batch]), truth[batch]).backward()
        optimizer.step()
    return model.eval()
