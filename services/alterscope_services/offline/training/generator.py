"""Two-stage training of a generator and its encoder against a frozen classifier."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from alterscope_services.classifier.network import Plain
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.manifest import Preprocessing
from alterscope_services.core.bundles.weights import load_weights
from alterscope_services.encoder.network import measure_palette
from alterscope_services.offline.datasets.augment import AUGMENTATIONS, reorient, restain, to_tensor
from alterscope_services.offline.datasets.dataset import Dataset, Drawer, Example, at_most, read_close_ups
from alterscope_services.offline.training.discriminator import Features
from alterscope_services.offline.training.gan import AVERAGING, Autoencoder, Batch, Gan, Phase
from alterscope_services.offline.training.palettes import as_vectors
from alterscope_services.offline.training.parallel import rank
from alterscope_services.offline.training.presets import adopt, specify_encoder, specify_generator, weigh
from alterscope_services.offline.training.run import Run, Stateful
from alterscope_services.offline.training.snapshots import Snapshots

STAGE_ONE = 300  # steps before edits and the classifier come in; at most a tenth of a short run
REALISM = 1500  # steps until the adversarial loss has its full weight; early on it would crowd out the layout
VARIETY_AFTER = 2000  # steps before z is made to matter; by then edits can build glands
HEAD_START = 10  # times sooner that those two come, from another bundle's generator and encoder
DECAY = 0.3  # the share of the steps, at the end, over which the learning rate falls
RATES = (1, 0.2, 1.5)  # of the learning rate: synthesis and encoder, mapping, discriminator
AVERAGED = 0.1  # the most of a run that the shipped weights average over
FID_EVERY = 1000
CLOSE_UP_WEIGHT = 0.35  # beside 1 for the same class at the usual magnification
PALETTE_IMAGES = 1000
WHOLE_EVERY = 4  # among windows, every fourth batch has whole images, as serving will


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


@dataclass(frozen=True)
class Batches:
    """Class-balanced batches of lightly augmented training images."""

    examples: list[Example]
    preprocessing: Preprocessing
    augmentation: str
    device: torch.device
    weights: tuple[float, ...] = ()  # each label's share; default: equal

    @classmethod
    def of(cls, data: Dataset, how: Preprocessing, recipe: GeneratorRecipe, device: torch.device) -> Self:
        """The training images and the recipe's close-ups."""
        classes = len(data.classes)
        near = read_close_ups(recipe.close_ups, data.classes) if recipe.close_ups else []
        examples = data.train + [replace(example, label=example.label + classes) for example in near]
        return cls(examples, how, recipe.augmentation, device, (1,) * classes + (CLOSE_UP_WEIGHT,) * classes)

    def draw(self, count: int, window: int, rng: np.random.Generator) -> Batch:
        return self.load(self._drawer(count, rng), window, rng)

    @cached_property
    def _drawer(self) -> Drawer:
        return Drawer(self.examples, self.weights)

    @cached_property
    def _usual_palettes(self) -> Tensor:
        examples = at_most(PALETTE_IMAGES, self.examples)
        images = (to_tensor(example.pixels(self.preprocessing))[None] for example in examples)
        vectors = torch.cat([as_vectors(measure_palette(image)) for image in images])
        members = F.one_hot(torch.tensor([example.label for example in examples])).float().T
        return (members @ vectors / members.sum(1, keepdim=True).clamp_min(1)).to(self.device)

    def load(self, examples: list[Example], window: int, rng: np.random.Generator) -> Batch:
        how = AUGMENTATIONS[self.augmentation]
        images = [to_tensor(example.pixels(self.preprocessing)) for example in examples]
        whole = torch.stack([restain(reorient(image, how, rng), how.stain / 3, rng) for image in images])
        corners = rng.integers(self.preprocessing.size - window + 1, size=(len(examples), 2))
        windows = [
            image[:, y : y + window, x : x + window] for image, (y, x) in zip(whole, corners, strict=True)
        ]
        return Batch(
            torch.stack(windows).to(self.device, memory_format=torch.channels_last),
            measure_palette(whole).to(self.device),
            self._usual_palettes if how.dense else None,
            torch.tensor([example.label for example in examples], device=self.device),
        )


def fit_generator(
    data: Dataset, bundle: Bundle, recipe: GeneratorRecipe, steps: int, work: Path, device: torch.device
) -> Snapshots:
    """Train against the bundle's classifier. The snapshots are of the averaged networks."""
    preprocessing, size = bundle.classifier.preprocessing, bundle.size
    torch.manual_seed(recipe.seed)
    model = first_networks(recipe, size, data.classes)
    cell = model.generator_spec.stride * model.generator_spec.constant_size
    # Tissue is alike all over, so a part shows its class; a photograph's subject must be seen whole.
    window = max(cell, size // 2 // cell * cell) if AUGMENTATIONS[recipe.augmentation].is_tissue else size
    batches = Batches.of(data, preprocessing, recipe, device)
    previews = Batches(data.validation, preprocessing, recipe.augmentation, device)

    examples = batches.draw(32, window, np.random.default_rng(recipe.seed)).images.cpu()
    gan = Gan(
        model,
        Features(recipe.pretrained, examples),
        examples,
        Plain(bundle),
        weigh(recipe.weighting, recipe.classifier_weight),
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

    def step(number: int, rng: np.random.Generator) -> dict[str, float]:
        rate = recipe.learning_rate * min(1, number / 30, 0.05 + (1 - number / steps) / DECAY)
        for group, share in zip(
            [*optimizers[0].param_groups, *optimizers[1].param_groups], RATES, strict=True
        ):
            group["lr"] = rate * share
        if window < size and number % WHOLE_EVERY == 0:
            batch = batches.draw(max(2, recipe.batch // 4), size, rng)
        else:
            batch = batches.draw(recipe.batch, window, rng)
        phase = Phase(
            edit=recipe.stages == 1 or number > min(STAGE_ONE, steps / 10),
            classify=batch.images.shape[-1] == size or (takes_windows and number % 2 == 0),
            vary=number * haste > VARIETY_AFTER and number % WHOLE_EVERY > 0,
            realism=min(1, 0.1 + number * haste / REALISM),
            averaging=min(AVERAGING, 1 - 1 / max(1, AVERAGED * steps)),
        )
        figures = gan.step(batch, phase, optimizers)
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
    run = Run(work, "generator", steps, recipe.seed, f"{recipe} {networks} {data.fingerprint}")
    run.loop(state, step, lambda: _sheet(gan.average, previews.draw(7, size, np.random.default_rng(0))))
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
