"""Transfer learning of a classifier."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.transforms.v2.functional import normalize

from alterscope_services.bundles.manifest import Preprocessing
from alterscope_services.classifier.network import sizing
from alterscope_services.training.augment import AUGMENTATIONS, augment, to_tensor
from alterscope_services.training.dataset import Dataset, draw_balanced
from alterscope_services.training.run import Run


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
    preprocessing = Preprocessing(size=recipe.size)

    def draw_batch(count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        examples = draw_balanced(data.train, count, rng)
        images = [to_tensor(example.pixels(preprocessing)) for example in examples]
        views = [augment(image, recipe.window, AUGMENTATIONS[recipe.augmentation], rng) for image in images]
        return torch.stack(views), torch.tensor([example.label for example in examples])

    def step(number: int, rng: np.random.Generator) -> dict[str, float]:
        warm_up, decay = min(1, 10 * number / steps), (1 + math.cos(math.pi * number / (steps + 1))) / 2
        optimizer.param_groups[0]["lr"] = recipe.learning_rate * warm_up * decay
        images, labels = (part.to(device) for part in draw_batch(recipe.batch, rng))
        images = normalize(images, list(preprocessing.mean), list(preprocessing.std))
        logits = model(images.contiguous(memory_format=torch.channels_last))
        loss = F.cross_entropy(logits, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return {"loss": loss.item(), "accuracy": (logits.argmax(1) == labels).float().mean().item()}

    def sheet() -> Tensor:
        return draw_batch(24, np.random.default_rng(0))[0].unflatten(0, (4, 6))

    run = Run(work, "classifier", steps, recipe.seed, f"{recipe} {data.fingerprint}")
    run.loop({"model": model, "optimizer": optimizer}, step, sheet)
    return model.cpu().eval()
