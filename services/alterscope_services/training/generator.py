"""Two-stage training of a generator and its encoder against a frozen classifier."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from alterscope_services.bundles.bundle import Bundle
from alterscope_services.bundles.manifest import EncoderSpec, GeneratorSpec, Preprocessing
from alterscope_services.classifier.network import Plain
from alterscope_services.encoder.network import measure_palette
from alterscope_services.training.augment import AUGMENTATIONS, reorient, restain, to_tensor
from alterscope_services.training.dataset import Dataset, Example, draw_balanced
from alterscope_services.training.discriminator import Features
from alterscope_services.training.gan import Autoencoder, Batch, Gan, Phase
from alterscope_services.training.run import Run, Stateful

STAGE_ONE = 300  # steps before edits and the classifier come in; at most a tenth of a short run
REALISM = 1500  # steps until the adversarial loss has its full weight; early on it would crowd out the layout
VARIETY_AFTER = 2336  # steps before z is made to matter; by then edits can build glands
DECAY = 0.3  # the share of the steps, at the end, over which the learning rate falls
RATES = (1, 0.2, 1.5)  # of the learning rate: synthesis and encoder, mapping, discriminator
WHOLE_EVERY = 4  # every fourth batch has whole images, as serving will


@dataclass(frozen=True)
class GeneratorRecipe:
    augmentation: str
    batch: int
    learning_rate: float
    pretrained: bool
    seed: int


def specify(size: int, labels: int) -> tuple[GeneratorSpec, EncoderSpec]:
    """Networks that two CPU cores can train: five blocks, with the layout at 1/16 and 1/8 size."""
    generator = GeneratorSpec(
        size=size,
        labels=labels,
        z_dim=8,
        w_dim=64,
        mapping_layers=2,
        channels=[128, 64, 48, 32, 16],
        residual_layers=4,
    )
    coarse_maps = sum(stride >= 8 for stride in generator.map_strides)
    return generator, EncoderSpec(channels=[16, 32, 48, 96], coarse_maps=coarse_maps, detail_noise=0.4)


@dataclass(frozen=True)
class Batches:
    """Class-balanced batches of lightly augmented training images."""

    examples: list[Example]
    preprocessing: Preprocessing
    augmentation: str
    device: torch.device

    def draw(self, count: int, window: int, rng: np.random.Generator) -> Batch:
        return self.load(draw_balanced(self.examples, count, rng), window, rng)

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
            torch.tensor([example.label for example in examples], device=self.device),
        )


def fit_generator(
    data: Dataset,
    bundle: Bundle,
    recipe: GeneratorRecipe,
    steps: int,
    work: Path,
    device: torch.device,
) -> Autoencoder:
    """Train against the bundle's classifier, and return the averaged networks."""
    preprocessing, size = bundle.classifier.preprocessing, bundle.size
    generator, encoder = specify(size, len(data.classes))
    window = size // 2 // generator.stride * generator.stride
    batches = Batches(data.train, preprocessing, recipe.augmentation, device)
    previews = Batches(data.validation, preprocessing, recipe.augmentation, device)

    torch.manual_seed(recipe.seed)
    examples = batches.draw(16, window, np.random.default_rng(recipe.seed)).images.cpu()
    gan = Gan(Autoencoder(generator, encoder), Features(recipe.pretrained, examples), Plain(bundle))
    gan = gan.to(device).to(memory_format=torch.channels_last)
    drawing = [*gan.model.generator.synthesis.parameters(), *gan.model.encoder.parameters()]
    groups: list[dict[str, Any]] = [{"params": drawing}, {"params": gan.model.generator.mapping.parameters()}]
    optimizers = (
        torch.optim.Adam(groups, betas=(0.5, 0.99), fused=True),
        torch.optim.Adam(gan.discriminator.parameters(), betas=(0.0, 0.99), fused=True),
    )

    def step(number: int, rng: np.random.Generator) -> dict[str, float]:
        rate = recipe.learning_rate * min(1, number / 30, 0.05 + (1 - number / steps) / DECAY)
        for group, share in zip(
            [*optimizers[0].param_groups, *optimizers[1].param_groups], RATES, strict=True
        ):
            group["lr"] = rate * share
        if number % WHOLE_EVERY:
            batch = batches.draw(recipe.batch, window, rng)
        else:
            batch = batches.draw(max(2, recipe.batch // 4), size, rng)
        phase = Phase(
            edit=number > min(STAGE_ONE, steps / 10),
            classify=number % 2 == 0,
            vary=number > VARIETY_AFTER and number % WHOLE_EVERY > 0,
            realism=min(1, 0.1 + number / REALISM),
        )
        return gan.step(batch, phase, optimizers)

    state: dict[str, Stateful] = {
        "model": gan.model,
        "average": gan.average,
        "discriminator": gan.discriminator,
        "ada": gan.ada,
        "model_optimizer": optimizers[0],
        "discriminator_optimizer": optimizers[1],
    }
    classifier = bundle.manifest.files["classifier.safetensors"]
    run = Run(work, "generator", steps, recipe.seed, f"{recipe} {classifier} {data.fingerprint}")
    run.loop(state, step, lambda: _sheet(gan.average, previews.draw(7, size, np.random.default_rng(0))))
    return gan.average.cpu().eval()


@torch.no_grad()
def _sheet(model: Autoencoder, batch: Batch) -> Tensor:
    """Rows: validation images, reconstructions, sketches, and edits with their own z and another's."""
    z, palette, *maps = model.encoder(batch.images)
    loose, other = model.drop_detail(maps), (batch.labels + 1) % model.labels
    rows = [
        batch.images,
        model.draw(z, batch.labels, palette, maps),
        model.draw(z, batch.labels, palette, loose),
        model.draw(z, other, palette, loose),
        model.draw(torch.randn_like(z), other, palette, loose),
    ]
    return torch.stack(rows)
