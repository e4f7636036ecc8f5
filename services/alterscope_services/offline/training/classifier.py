"""Transfer learning of a classifier."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from alterscope_services.classifier import compact  # noqa: F401  (registers its timm model)
from alterscope_services.classifier.network import Normalise, sizing
from alterscope_services.core.bundles.heads import Head, choose_head
from alterscope_services.core.bundles.manifest import ClassifierSpec, Preprocessing
from alterscope_services.offline.datasets.augment import AUGMENTATIONS, augment, borrow_colours, to_tensor
from alterscope_services.offline.datasets.dataset import Dataset, Drawer, Example, at_most
from alterscope_services.offline.packaging.calibration import fit_temperature, misfit
from alterscope_services.offline.training.parallel import mixed_precision, over_ranks, synchronised
from alterscope_services.offline.training.run import Run, Stateful
from alterscope_services.offline.training.stopping import EarlyStopping

CALIBRATION_IMAGES = 2000
WATCHED_IMAGES = 300  # of the validation set, for early stopping
CHECK_EVERY = (10, 100)  # steps: once for each pass over the training images, within these bounds
CACHED_IMAGES = 1024  # a small set is decoded once, and a large one takes no more memory than this
PREDICTION_BATCH = 16
LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "multiclass": F.cross_entropy,
    "multilabel": F.binary_cross_entropy_with_logits,
    "regression": F.smooth_l1_loss,
}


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
    patience: int = 0  # checks without progress that end the run; with 0 it takes every step
    crop: float | None = None  # as in `Preprocessing`

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(size=self.size, crop=self.crop)

    def specify(self, data: Dataset) -> ClassifierSpec:
        return ClassifierSpec(arch=self.arch.split(".")[0], task=data.task, preprocessing=self.preprocessing)


def fit_classifier(
    data: Dataset, recipe: ClassifierRecipe, steps: int, work: Path, device: torch.device
) -> nn.Module:
    """Fine-tune a timm model on augmented batches, balanced by class and source, and calibrate it."""
    torch.manual_seed(recipe.seed)
    model = timm.create_model(
        recipe.arch, recipe.pretrained, num_classes=len(data.classes), **sizing(recipe.arch, recipe.size)
    )
    head, how = choose_head(recipe.specify(data), data.classes), recipe.preprocessing
    if head.gives_probabilities:
        _descend(model.to(device), head, data, recipe, steps, work)
        held_out = at_most(CALIBRATION_IMAGES, data.validation)
        temperature = fit_temperature(head, predict(model.cpu(), held_out, how), held_out)
        rescale(model, 1 / temperature, 0)
    else:
        # The network learns each value in units of its spread, whatever its own units are.
        values = np.array([example.targets for example in data.train])
        centre, spread = values.mean(0), np.where(values.std(0) > 0, values.std(0), 1)
        train, validation = (
            [replace(e, targets=tuple(((e.targets - centre) / spread).tolist())) for e in examples]
            for examples in (data.train, data.validation)
        )
        _descend(
            model.to(device), head, replace(data, train=train, validation=validation), recipe, steps, work
        )
        rescale(model.cpu(), spread, centre)
    return model.eval()


@torch.no_grad()
def predict(model: nn.Module, examples: Sequence[Example], preprocessing: Preprocessing) -> np.ndarray:
    device = next(model.parameters()).device
    network, outputs = nn.Sequential(Normalise(preprocessing), model).to(device).eval(), []
    for start in range(0, len(examples), PREDICTION_BATCH):
        images = [to_tensor(e.pixels(preprocessing)) for e in examples[start : start + PREDICTION_BATCH]]
        outputs.append(network(torch.stack(images).to(device)).cpu())
    return torch.cat(outputs).numpy()


@torch.no_grad()
def rescale(model: nn.Module, factors: np.ndarray | float, offsets: np.ndarray | float) -> None:
    """Multiply the outputs and add to them, in the weights. A network with two heads gives their mean."""
    heads = cast(Any, model).get_classifier()
    for head in heads if isinstance(heads, tuple) else [heads]:
        last = [layer for layer in head.modules() if isinstance(layer, nn.Linear | nn.Conv2d)][-1]
        last.weight.movedim(0, -1).mul_(torch.as_tensor(factors))
        if last.bias is not None:
            last.bias.mul_(torch.as_tensor(factors)).add_(torch.as_tensor(offsets))


def _descend(
    model: nn.Module, head: Head, data: Dataset, recipe: ClassifierRecipe, steps: int, work: Path
) -> None:
    device = next(model.parameters()).device
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    forward, normalise = synchronised(model, model), Normalise(recipe.preprocessing).to(device)
    views, stopping = _Views(data, recipe), EarlyStopping(model, recipe.patience)
    watched = at_most(WATCHED_IMAGES, data.validation)
    interval = int(np.clip(len(data.train) // recipe.batch, *CHECK_EVERY))
    warm_up = min(steps / 10, 2 * interval)

    def step(number: int, batch: tuple[Tensor, Tensor]) -> dict[str, float]:
        decay = (1 + math.cos(math.pi * number / (steps + 1))) / 2
        optimizer.param_groups[0]["lr"] = recipe.learning_rate * min(1, number / warm_up) * decay
        images, targets = (part.to(device) for part in batch)
        model.train()
        with mixed_precision(device):
            outputs = forward(normalise(images).contiguous(memory_format=torch.channels_last))
            loss = LOSSES[data.task](outputs.float(), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        figures = {"loss": loss.item()}
        if recipe.patience and (number % interval == 0 or number == steps):
            # At its best temperature, or growing confidence alone would pass for a loss.
            logits = predict(model, watched, recipe.preprocessing)
            own = misfit(head, logits / fit_temperature(head, logits, watched), watched)
            figures["validation loss"] = over_ranks(torch.tensor(own, device=device))
            stopping.consider(figures["validation loss"])
        return figures

    def sheet() -> Tensor:
        return views.draw(24, np.random.default_rng(0))[0].unflatten(0, (4, 6))

    run = Run(work, "classifier", steps, recipe.seed, f"{recipe} {data.fingerprint}", device)
    state: dict[str, Stateful] = {"model": model, "optimizer": optimizer, "stopping": stopping}
    run.loop(state, step, sheet, stopping.is_over, views.for_step)
    stopping.restore()


class _Views:
    """Batches of augmented training images, with their targets."""

    def __init__(self, data: Dataset, recipe: ClassifierRecipe) -> None:
        self._recipe, self._drawer = recipe, Drawer(data.train, recipe.class_weights)
        self._decoded: dict[Example, np.ndarray] = {}

    def for_step(self, _: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        return self.draw(self._recipe.batch, rng)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        how, examples = AUGMENTATIONS[self._recipe.augmentation], self._drawer(count, rng)
        images = [to_tensor(self._pixels(example)) for example in examples]
        images = [
            borrow_colours(image, donor) if rng.random() < how.borrowed else image
            for image, donor in zip(images, images[1:] + images[:1], strict=True)
        ]
        views = [augment(image, self._recipe.window, how, rng) for image in images]
        return torch.stack(views), torch.tensor([example.targets or example.label for example in examples])

    def _pixels(self, example: Example) -> np.ndarray:
        if example in self._decoded:
            return self._decoded[example]
        how = self._recipe.preprocessing
        # What a crop cuts off is kept, for shifted and shrunken views to show.
        pixels = example.pixels(Preprocessing(size=round(how.size / how.crop), crop=1) if how.crop else how)
        if len(self._decoded) < CACHED_IMAGES:
            self._decoded[example] = pixels
        return pixels
