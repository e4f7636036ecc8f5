"""Changes that show no other diagnosis: a sound judge rejects them, and a sound edit survives them."""

from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import nn

from alterscope_services.core.imaging.arrays import from_planes, to_planes
from alterscope_services.core.imaging.jpeg import compress

ATTACK_STEPS = 8  # of one grey level each
RESIZING = 0.85


def _resized(image: np.ndarray) -> np.ndarray:
    picture = Image.fromarray(image)
    return np.asarray(
        picture.resize((round(RESIZING * picture.width), round(RESIZING * picture.height))).resize(
            picture.size
        )
    )


# The search selects on none of these.
DISTURBANCES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "JPEG 50": lambda image: np.asarray(compress(image, 50)),
    "a mirror": lambda image: image[:, ::-1].copy(),
    "a resize to 85% and back": _resized,
}


def attack(classifier: nn.Module, image: np.ndarray, target: int) -> np.ndarray:
    """Signed gradient steps on the pixels, until the classifier is 99% sure of the target."""
    planes = torch.from_numpy(to_planes(image[None]))
    for _ in range(ATTACK_STEPS):
        logits = classifier(planes.requires_grad_())[0]
        if logits.softmax(0)[target] > 0.99:
            break
        rival = torch.cat([logits[:target], logits[target + 1 :]]).max()
        (gradient,) = torch.autograd.grad(logits[target] - rival, planes)
        planes = (planes.detach() + gradient.sign() / 255).clamp(0, 1)
    return from_planes(planes.detach().numpy())[0]


def colours(image: np.ndarray) -> np.ndarray:
    return np.stack([image.mean((0, 1)), image.std((0, 1))])


def shift_colours(image: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Give the image the `wanted` mean and deviation of each colour."""
    own = colours(image)
    return np.rint((image - own[0]) / (own[1] + 1e-6) * wanted[1] + wanted[0]).clip(0, 255).astype(np.uint8)
