"""Transfer learning of a classifier."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import timm
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.transforms.v2.functional import normalize

from alterscope_services.classifier.network import Normalise, sizing
from alterscope_services.core.bundles.manifest import Preprocessing
from alterscope_services.offline.datasets.augment import AUGMENTATIONS, augment, borrow_colours, to_tensor
from alterscope_services.offline.datasets.dataset import Dataset, Drawer, Example, at_most
from alterscope_services.offline.training.parallel import mixed_precision, synchronised
from alterscope_services.offline.training.run import Run

CALIBRATION_IMAGES = 2000


@dataclass(frozen=True)
class ClassifierRecipe:
    arch: str
    pretrained: bool
    size: int
    window: int
    augmentation: str
    batch: int
    learning_rate: float
    seed: int
    class_weights: tuple[float, ...] = ()  # each class's share of a batch; default: equal


def fit_classifier(
    data: Dataset, recipe: ClassifierRecipe, steps: int, work: Path, device: torch.device
) -> nn.Module:
    """Fine-tune a timm model on class-balanced, augmented batches."""
    torch.manual_seed(recipe.seed)
    model = timm.create_model(
        recipe.arch, recipe.pretrained, num_classes=len(data.classes), **sizing(recipe.arch, recipe.size)
    )
    model = model.to(device).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    preprocessing, draw = Preprocessing(size=recipe.size), Drawer(data.train, recipe.class_weights)
    forward = synchronised(model, model)

    def draw_batch(count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        examples, how = draw(count, rng), AUGMENTATIONS[recipe.augmentation]
        images = [to_tensor(example.pixels(preprocessing)) for example in examples]
        images = [
            borrow_colours(image, donor) if rng.random() < how.borrowed else image
            for image, donor in zip(images, images[1:] + images[:1], strict=True)
        ]
        views = [augment(image, recipe.window, how, rng) for image in images]
        return torch.stack(views), torch.tensor([example.label for example in examples])

    def step(number: int, rng: np.random.Generator) -> dict[str, float]:
        warm_up, decay = min(1, 10 * number / steps), (1 + math.cos(math.pi * number / (steps + 1))) / 2
        optimizer.param_groups[0]["lr"] = recipe.learning_rate * warm_up * decay
        images, labels = (part.to(device) for part in draw_batch(recipe.batch, rng))
        images = normalize(images, list(preprocessing.mean), list(preprocessing.std))
        with mixed_precision(device):
            logits = forward(images.contiguous(memory_format=torch.channels_last))
            loss = F.cross_entropy(logits, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return {"loss": loss.item(), "accuracy": (logits.argmax(1) == labels).float().mean().item()}

    def sheet() -> Tensor:
        return draw_batch(24, np.random.default_rng(0))[0].unflatten(0, (4, 6))

    run = Run(work, "classifier", steps, recipe.seed, f"{recipe} {data.fingerprint}")
    run.loop({"model": model, "optimizer": optimizer}, step, sheet)
    calibrate(model.cpu().eval(), at_most(CALIBRATION_IMAGES, data.validation), preprocessing)
    return model


@torch.no_grad()
def predict(model: nn.Module, examples: Sequence[Example], preprocessing: Preprocessing) -> Tensor:
    network = nn.Sequential(Normalise(preprocessing), model)
    return torch.cat([network(to_tensor(example.pixels(preprocessing))[None]) for example in examples])


@torch.no_grad()
def calibrate(model: nn.Module, examples: Sequence[Example], preprocessing: Preprocessing) -> None:
    """Fit a temperature to held-out images, and fold it into the last layer. No decision changes.

    The targets are Platt's, a little short of certainty: with no held-out mistake, hard ones would drive the
    temperature to zero.
    """
    logits, labels = predict(model, examples, preprocessing), torch.tensor([e.label for e in examples])
    doubt = 2 / (len(examples) + 2)
    fitted = minimize_scalar(
        lambda scale: F.cross_entropy(logits * scale, labels, label_smoothing=doubt).item(), bounds=(0.05, 20)
    )
    for parameter in cast(Any, model).get_classifier().parameters():
        parameter.mul_(fitted.x)
