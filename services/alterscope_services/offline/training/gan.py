"""One training step of the generator, the encoder and the discriminator.

A step draws each image in up to two of three ways:

- a *reconstruction*, from all its maps, must equal the image;
- a *sketch*, from the coarse maps, noise and a random z, must look real and resemble the image.
  Sketches make the coarse maps carry the layout alone: without them fine maps pin the old tissue, and no
  gland can be built;
- an *edit*, in stage two, is a sketch with another label. It must look like a real image of that class,
  turn the frozen classifier and keep the image's coarse colours; in an organ, its vessels and edges too.
"""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim.swa_utils import get_ema_multi_avg_fn

from alterscope_services.core.bundles.manifest import EncoderSpec, GeneratorSpec
from alterscope_services.encoder.network import Encoder
from alterscope_services.generator.network import Generator, unit_power
from alterscope_services.offline.training.ada import AdaptiveAugmentation
from alterscope_services.offline.training.discriminator import PERCEPTUAL_LEVELS, Discriminator, Features
from alterscope_services.offline.training.moments import MomentMatching
from alterscope_services.offline.training.palettes import shade
from alterscope_services.offline.training.parallel import mixed_precision, over_ranks, synchronised
from alterscope_services.offline.training.presets import LossWeights

MAX_GRADIENT = 15  # about the usual norm; unclipped, one spike can wreck the generator
VARIETY = 0.06  # how far apart two styles must draw one edit, in 4 x 4 block means
LAYOUT_NOISE = 0.2  # added to the coarse maps, which have unit power, to limit what they can carry


@dataclass(frozen=True)
class Phase:
    edit: bool
    classify: bool
    vary: bool
    realism: float  # the share of the adversarial weight that applies
    averaged: float  # the steps that the shipped weights are a moving average over


@dataclass(frozen=True)
class Batch:
    images: Tensor  # [N, 3, H, W] in 0..1, whole or windows
    palette: Tensor  # [N, 2, 3], of the whole images
    usual: Tensor | None  # [labels, 6]: each label's mean palette, if an edit is to move to its target's
    labels: Tensor  # [N]; a close-up's is its class plus the number of classes

    def to(self, device: torch.device) -> Batch:
        return Batch(
            self.images.to(device, memory_format=torch.channels_last),
            self.palette.to(device),
            None if self.usual is None else self.usual.to(device),
            self.labels.to(device),
        )

    def shade(self, drawn: Tensor, labels: Tensor) -> Tensor:
        """Drawings of these images with these labels, as pale or dark as each label's are."""
        if self.usual is None:
            return drawn
        return shade(drawn, self.palette, self.usual[labels] - self.usual[self.labels])


class Autoencoder(nn.Module):
    def __init__(self, generator: GeneratorSpec, encoder: EncoderSpec) -> None:
        super().__init__()
        self.spec, self.generator_spec, self.conditions = encoder, generator, generator.conditions
        self.generator = Generator(generator)
        self.encoder = Encoder(encoder, generator)

    def draw(self, z: Tensor, labels: Tensor, palette: Tensor, maps: list[Tensor]) -> Tensor:
        return self.generator(z, F.one_hot(labels, self.conditions).float(), palette, *maps)

    def relabel(self, labels: Tensor, step: Tensor | int = 1) -> Tensor:
        """Another class, at the same magnification."""
        classes = self.generator_spec.labels
        return labels - labels % classes + (labels + step) % classes

    def drop_detail(self, maps: list[Tensor], layout_noise: float = 0) -> list[Tensor]:
        coarse, fine = maps[: self.spec.coarse_maps], maps[self.spec.coarse_maps :]
        return [
            *(m + torch.randn_like(m) * layout_noise for m in coarse),
            *(torch.randn_like(m) * self.spec.detail_noise for m in fine),
        ]


class Gan(nn.Module):
    def __init__(
        self,
        model: Autoencoder,
        features: Features,
        examples: Tensor,
        classifier: nn.Module,
        weights: LossWeights,
        least_augmentation: float,
    ) -> None:
        super().__init__()
        self.model = model
        self.average = copy.deepcopy(model).requires_grad_(False)
        self.features = features
        self.classifier = classifier.requires_grad_(False)
        self.discriminator = Discriminator(model.conditions, len(features.blocks))
        self.moments = MomentMatching(model.conditions, features(examples)[1:])
        self.ada = AdaptiveAugmentation(least_augmentation)
        self.weights = weights

    @functools.cached_property
    def _objectives(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """Made at the first step, when the networks are on their device."""
        return synchronised(self.model, self.generator_losses), synchronised(
            self.discriminator, self.discriminator_loss
        )

    def generator_losses(
        self, batch: Batch, phase: Phase
    ) -> tuple[dict[str, Tensor], list[Tensor], list[Tensor], Tensor]:
        """The losses by name, then the real and the drawn features and the labels that were drawn."""
        images, count = batch.images, len(batch.images)
        sketches, whole = (count // 2 if phase.edit else count), max(1, count // 4)
        z, palette, *maps = self.model.encoder(images, batch.palette)
        classes = self.model.generator_spec.labels
        other = self.model.relabel(batch.labels, torch.randint_like(batch.labels, 1, classes))
        labels = torch.cat([batch.labels[:sketches], other[sketches:]])
        # With their own z, sketches could be told from edits, and would teach them nothing.
        styles = unit_power(torch.randn_like(z))
        loose = self.model.drop_detail(maps, LAYOUT_NOISE)
        # The last few are drawn twice more: with all their maps, and in another style.
        twins = max(1, count // 8) if phase.edit and phase.vary else 0
        last = slice(count - twins, count)
        unshaded, rebuilt, restyled = self.model.draw(
            torch.cat([styles, z[-whole:].detach(), torch.randn_like(z[last])]),
            torch.cat([labels, batch.labels[-whole:], labels[last]]),
            torch.cat([palette, palette[-whole:], palette[last]]),
            [torch.cat([a, b[-whole:], a[last]]) for a, b in zip(loose, maps, strict=True)],
        ).split([count, whole, twins])

        drawn = batch.shade(unshaded, labels)

        # Real and drawn images share their augmentations, so the same features give the perceptual loss.
        views = self.ada.draw(count, images.shape[-1])
        with torch.no_grad():
            real = self.features(views(images))
        fake = self.features(views(drawn))
        coarse = maps[: self.model.spec.coarse_maps]
        losses = {
            "reconstruction": F.l1_loss(rebuilt, images[-whole:]),
            "sketch": F.avg_pool2d((unshaded - images)[:sketches], 4).abs().mean(),
            "perceptual": _mean(
                [
                    F.l1_loss(f[:sketches], r[:sketches])
                    for f, r in list(zip(fake, real, strict=True))[PERCEPTUAL_LEVELS]
                ]
            ),
            "adversarial": _mean([F.softplus(-_of(s, labels)).mean() for s in self.discriminator(fake)]),
            "power": _mean([(m.square().mean() - 1).relu() for m in coarse]),
        }
        if phase.edit:
            edits = drawn[sketches:]
            change = F.avg_pool2d((unshaded - images)[sketches:], 4)
            losses["colour"] = F.avg_pool2d(change, 4).abs().mean()
            losses["anatomy"] = F.l1_loss(change, F.avg_pool2d(change, 5, 1, 2, count_include_pad=False))
            of_edits = [level[sketches:] for level in fake[1:]]
            losses["moments"] = self.moments(real[1:], batch.labels, of_edits, labels[sketches:])
            # The encoder and the classifier see a jittered copy, so a faint pattern can't satisfy them.
            jittered = self.ada.draw(len(edits), images.shape[-1], probability=1)(edits)
            recovered = self.model.encoder(jittered + 0.03 * torch.randn_like(jittered))[0]
            losses["latent"] = F.mse_loss(recovered, styles[sketches:])
            if phase.vary:
                # Mode seeking (Mao et al., 2019). Left alone, the generator learns to ignore z.
                apart = F.avg_pool2d(restyled - unshaded[last], 4)
                distances = (apart - apart.mean((2, 3), keepdim=True)).abs().mean((1, 2, 3))
                losses["variety"] = (VARIETY - distances).relu().mean()
            if phase.classify:
                losses["classifier"] = F.cross_entropy(self.classifier(jittered), labels[sketches:] % classes)
        return losses, real, [level.detach() for level in fake], labels

    def discriminator_loss(
        self, real: list[Tensor], real_labels: Tensor, fake: list[Tensor], fake_labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The hinge loss, and the mean sign of the output on real images.

        A real image under a wrong label counts as fake, which teaches the heads what tells classes apart.
        """
        losses, signs = [], []
        wrong = 1 - F.one_hot(real_labels, self.model.conditions)[:, :, None, None]
        for scores in self.discriminator([torch.cat(pair) for pair in zip(real, fake, strict=True)]):
            on_real, on_fake = scores.chunk(2)
            mislabelled = ((1 + on_real).relu() * wrong).sum(1).mean() / (self.model.conditions - 1)
            right, drawn = _of(on_real, real_labels), _of(on_fake, fake_labels)
            losses.append((1 - right).relu().mean() + 0.7 * (1 + drawn).relu().mean() + 0.3 * mislabelled)
            signs.append(right.detach().sign().mean())
        return _mean(losses), _mean(signs)

    def step(
        self, batch: Batch, phase: Phase, optimizers: tuple[torch.optim.Optimizer, ...]
    ) -> dict[str, float]:
        for_model, for_discriminator = optimizers
        generator_losses, discriminator_loss = self._objectives
        self.discriminator.requires_grad_(False)
        with mixed_precision(batch.images.device):
            losses, real, fake, labels = generator_losses(batch, phase)
        weights = vars(self.weights) | {"adversarial": self.weights.adversarial * phase.realism}
        norm = _descend(for_model, torch.stack([weights[name] * loss for name, loss in losses.items()]).sum())

        self.discriminator.requires_grad_(True)
        with mixed_precision(batch.images.device):
            losses["discriminator"], sign = discriminator_loss(real, batch.labels, fake, labels)
        _descend(for_discriminator, losses["discriminator"])
        self.ada.adapt(over_ranks(sign))

        with torch.no_grad():
            follow = get_ema_multi_avg_fn(1 - 1 / phase.averaged)
            follow(list(self.average.parameters()), list(self.model.parameters()), 0)
        figures = losses | {"gradient": norm, "ada": self.ada.probability}
        return dict(zip(figures, torch.stack(list(figures.values())).tolist(), strict=True))


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> Tensor:
    optimizer.zero_grad()
    loss.backward()
    norm = nn.utils.clip_grad_norm_(
        [p for group in optimizer.param_groups for p in group["params"]], MAX_GRADIENT
    )
    optimizer.step()
    return norm


def _of(scores: Tensor, labels: Tensor) -> Tensor:
    """Each image's map for its label: [N, labels, h, w] to [N, h, w]."""
    return scores.take_along_dim(labels[:, None, None, None], 1)[:, 0]


def _mean(values: list[Tensor]) -> Tensor:
    return torch.stack(values).mean()
