"""Two-stage training of a generator and its encoder against a frozen classifier."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from alterscope_services.classifier.network import Plain
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.weights import load_weights
from alterscope_services.offline.datasets.augment import AUGMENTATIONS
from alterscope_services.offline.datasets.dataset import Dataset
from alterscope_services.offline.training.batches import WHOLE_EVERY, Batches
from alterscope_services.offline.training.discriminator import Features
from alterscope_services.offline.training.gan import Autoencoder, Batch, Gan, Phase
from alterscope_services.offline.training.parallel import rank
from alterscope_services.offline.training.presets import (
    PRESETS,
    Effort,
    adopt,
    specify_encoder,
    specify_generator,
    weigh,
)
from alterscope_services.offline.training.run import Run, Stateful
from alterscope_services.offline.training.snapshots import Snapshots

STAGE_ONE = 300  # steps before edits and the classifier come in; at most a tenth of a short run
REALISM = 1500  # steps until the adversarial loss has its full weight; early on it would crowd out the layout
VARIETY_AFTER = 2000  # steps before z is made to matter; by then edits can build glands
HEAD_START = 10  # times sooner that those two come, from another bundle's generator and encoder
DECAY = 0.3  # the share of the steps, at the end, over which the learning rate falls
RATES = (1, 0.2, 1.5)  # of the learning rate: synthesis and encoder, mapping, discriminator
AVERAGED = 150  # steps that the shipped weights average over, within these shares of the run:
AVERAGED_SHARES = (0.03, 0.1)
FID_EVERY = 1000


@dataclass(frozen=True)
class GeneratorRecipe:
    augmentation: str
    batch: int
    learning_rate: float
    pretrained: bool
    seed: int
    preset: str
    weighting: str
    stages: int
    classifier_weight: float
    start: Bundle | None = field(repr=False)  # whose generator to go on from, in place of the preset's
    close_ups: Path | None = None  # images of the same classes at a higher magnification

    @property
    def effort(self) -> Effort:
        return PRESETS[self.preset].effort


def fit_generator(
    data: Dataset, bundle: Bundle, recipe: GeneratorRecipe, steps: int, work: Path, device: torch.device
) -> Snapshots:
    """Train against the bundle's classifier. The snapshots are of the averaged networks."""
    preprocessing, size = bundle.classifier.preprocessing, bundle.size
    torch.manual_seed(recipe.seed)
    model = first_networks(recipe, size, data.classes)
    cell = model.generator_spec.stride * model.generator_spec.constant_size
    is_tissue = AUGMENTATIONS[recipe.augmentation].is_tissue
    # Tissue is alike all over, so a part shows its class; a photograph's subject must be seen whole.
    window = max(cell, size // 2 // cell * cell) if is_tissue and recipe.effort.windows else size
    batches = Batches.of(data, preprocessing, recipe.augmentation, recipe.close_ups)
    previews = Batches(data.validation, preprocessing, recipe.augmentation)

    examples = batches.draw(32, window, np.random.default_rng(recipe.seed)).images
    gan = Gan(
        model,
        Features(recipe.pretrained, examples, recipe.effort.transformer_blocks),
        examples,
        Plain(bundle),
        weigh(recipe.weighting, recipe.classifier_weight, is_tissue),
        recipe.effort.least_augmentation,
    )
    gan = gan.to(device).to(memory_format=torch.channels_last)
    snapshots = Snapshots(gan.average, data, preprocessing, recipe.pretrained)
    drawing = [*gan.model.generator.synthesis.parameters(), *gan.model.encoder.parameters()]
    groups: list[dict[str, Any]] = [{"params": drawing}, {"params": gan.model.generator.mapping.parameters()}]
    optimizers = (
        torch.optim.Adam(groups, betas=(0.5, 0.99), fused=True),
        torch.optim.Adam(gan.discriminator.parameters(), betas=(0.0, 0.99), fused=True),
    )

    takes_windows = _takes(gan.classifier, examples[:1].to(device))
    # A pair that has been trained together holds the layout already, and waits only for the discriminator.
    haste = HEAD_START if recipe.start and recipe.start.manifest.encoder else 1

    def step(number: int, batch: Batch) -> dict[str, float]:
        rate = recipe.learning_rate * min(1, number / 30, 0.05 + (1 - number / steps) / DECAY)
        for group, share in zip(
            [*optimizers[0].param_groups, *optimizers[1].param_groups], RATES, strict=True
        ):
            group["lr"] = rate * share
        phase = Phase(
            edit=recipe.stages == 1 or number > min(STAGE_ONE, steps / 10),
            classify=batch.images.shape[-1] == size or (takes_windows and number % 2 == 0),
            vary=number * haste > VARIETY_AFTER and number % WHOLE_EVERY > 0,
            realism=min(1, 0.1 + number * haste / REALISM),
            averaged=max(1, float(np.clip(AVERAGED, *np.multiply(AVERAGED_SHARES, steps)))),
        )
        figures = gan.step(batch.to(device), phase, optimizers)
        if not rank() and steps > FID_EVERY and (number % FID_EVERY == 0 or number == steps):
            figures["FID"] = snapshots.consider(gan.average, number)
        return figures

    state: dict[str, Stateful] = {
        "model": gan.model,
        "average": gan.average,
        "discriminator": gan.discriminator,
        "ada": gan.ada,
        "moments": gan.moments,
        "snapshots": snapshots,
        "model_optimizer": optimizers[0],
        "discriminator_optimizer": optimizers[1],
    }
    networks = bundle.manifest.files[bundle.classifier.file], recipe.start and recipe.start.hash
    run = Run(work, "generator", steps, recipe.seed, f"{recipe} {networks} {data.fingerprint}", device)
    preview = previews.draw(7, size, np.random.default_rng(0)).to(device)
    draw = partial(batches.for_step, recipe.batch, window)
    run.loop(state, step, lambda: _sheet(gan.average, preview), draw=draw)
    if steps <= FID_EVERY:  # there was nothing to choose among
        snapshots.best.load_state_dict(gan.average.state_dict())
    return snapshots


def _takes(classifier: torch.nn.Module, images: Tensor) -> bool:
    """A transformer, or a network with a dense head, has its size built in."""
    try:
        classifier(images)
    except RuntimeError, AssertionError:
        return False
    return True


def first_networks(recipe: GeneratorRecipe, size: int, classes: list[str]) -> Autoencoder:
    if not recipe.start:
        spec = specify_generator(recipe.preset, size, len(classes))
        spec = spec.model_copy(update={"close_ups": bool(recipe.close_ups)})
        return Autoencoder(spec, specify_encoder(spec))
    spec, state = adopt(recipe.start, size, classes, bool(recipe.close_ups))
    model = Autoencoder(spec, recipe.start.manifest.encoder or specify_encoder(spec))
    model.generator.load_state_dict(state)
    if recipe.start.manifest.encoder:
        load_weights(model.encoder, recipe.start, "encoder").train().requires_grad_(True)
    return model


@torch.no_grad()
def _sheet(model: Autoencoder, batch: Batch) -> Tensor:
    """Rows: validation images, reconstructions, sketches, and edits with their own z and another."""
    z, palette, *maps = model.encoder(batch.images)
    loose, other = model.drop_detail(maps), model.relabel(batch.labels)
    edits = [model.draw(style, other, palette, loose) for style in (z, torch.randn_like(z))]
    own = [model.draw(z, batch.labels, palette, layout) for layout in (maps, loose)]
    return torch.stack([batch.images, *own, *(batch.shade(edit, other) for edit in edits)])
