"""The networks that a generator's training starts from, and the weights of its losses."""

from dataclasses import dataclass, replace

import torch

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.manifest import EncoderSpec, GeneratorSpec
from alterscope_services.core.bundles.weights import load_weights
from alterscope_services.generator.network import Generator

LAYOUT_STRIDE = 8  # maps this coarse hold the layout
ENCODER_WIDTHS = (1, 2, 3, 6, 8, 8, 8, 8, 8, 8)  # at each halving, in units of the generator's last block


@dataclass(frozen=True)
class Effort:
    """What a training spends beside the generator's own size."""

    transformer_blocks: tuple[int, ...]  # of DINO, each of which gets a head of the discriminator
    windows: bool  # most batches of tissue are parts of images
    least_augmentation: float  # below which ADA's probability doesn't fall


LIGHT = Effort(transformer_blocks=(4,), windows=True, least_augmentation=0)
# The deep blocks know a gland from a texture, if they see whole images; unaugmented, they are easily fooled.
THOROUGH = Effort(transformer_blocks=(2, 5, 8, 11), windows=False, least_augmentation=0.25)


@dataclass(frozen=True)
class Preset:
    channels: tuple[int, ...]  # of each block, coarse to fine; none for the thesis's, which follow the size
    w_dim: int
    effort: Effort


PRESETS = {
    "two-core": Preset((128, 64, 48, 32, 16), 64, LIGHT),
    # Only the coarse blocks are wider, where width is cheap, so that a CPU still serves it quickly.
    "one-gpu": Preset((192, 128, 64, 32, 16), 96, THOROUGH),
    "wide": Preset((384, 192, 144, 96, 48), 192, LIGHT),
    "thesis": Preset((), 512, LIGHT),
}


@dataclass(frozen=True)
class LossWeights:
    reconstruction: float = 8
    sketch: float = 8
    perceptual: float = 2
    adversarial: float = 3
    moments: float = 5
    classifier: float = 0.1
    colour: float = 3
    anatomy: float = 16
    latent: float = 0.3
    variety: float = 3
    power: float = 1


# Muñoz Pinto's weights of the pixel, latent and perceptual losses.
WEIGHTINGS = {
    "balanced": (1, 1, 10),
    "pixel": (10, 0.1, 0.1),
    "perceptual": (0.1, 0.1, 20),
    "latent": (1, 10, 5),
}


def weigh(weighting: str, classifier: float, is_tissue: bool) -> LossWeights:
    """Our losses have other scales than the thesis's, so a weighting applies as its ratio to `balanced`."""
    pixel, latent, perceptual = (
        a / b for a, b in zip(WEIGHTINGS[weighting], WEIGHTINGS["balanced"], strict=True)
    )
    usual = LossWeights()
    return replace(
        usual,
        classifier=classifier,
        anatomy=0 if is_tissue else usual.anatomy,
        reconstruction=usual.reconstruction * pixel,
        sketch=usual.sketch * pixel,
        latent=usual.latent * latent,
        perceptual=usual.perceptual * perceptual,
    )


def specify_generator(name: str, size: int, labels: int) -> GeneratorSpec:
    preset = PRESETS[name]
    if not preset.channels:  # StyleGAN2 with a channel base of 16,384, from a constant of 4 x 4
        if size & (size - 1):
            raise _unfit(size, "a power of two, such as the thesis's 256")
        channels = [min(512, 16384 >> level) for level in range(2, size.bit_length())]
        return GeneratorSpec(
            size=size,
            labels=labels,
            z_dim=512,
            w_dim=preset.w_dim,
            mapping_layers=8,
            channels=channels,
            constant_size=4,
        )
    if size % 16 or size < 64:
        raise _unfit(size, "a multiple of 16 from 64 up")
    return GeneratorSpec(
        size=size,
        labels=labels,
        z_dim=8,
        w_dim=preset.w_dim,
        mapping_layers=2,
        channels=list(preset.channels),
        residual_layers=4,
    )


def specify_encoder(generator: GeneratorSpec) -> EncoderSpec:
    unit = min(max(generator.channels[-1], 16), 48)
    return EncoderSpec(
        channels=[unit * width for width in ENCODER_WIDTHS[: len(generator.channels) - 1]],
        coarse_maps=max(1, sum(stride >= LAYOUT_STRIDE for stride in generator.map_strides)),
        detail_noise=0.4,
    )


def adopt(
    source: Bundle, size: int, classes: list[str], close_ups: bool
) -> tuple[GeneratorSpec, dict[str, torch.Tensor]]:
    """Another bundle's generator, with a fresh condition for each class that it doesn't know by name."""
    old = source.generator
    if old.constant_size > 1 and old.size != size:
        raise _unfit(size, f"{old.size}, as {source.name!r} draws")
    if size % old.stride:  # with a constant of one cell, it draws at any size
        raise _unfit(size, f"a multiple of {old.stride}")
    spec = old.model_copy(
        update={"labels": len(classes), "size": size, "classes": None, "close_ups": close_ups}
    )
    state = load_weights(Generator(old), source, "generator").state_dict()
    fresh = Generator(spec).state_dict()
    if old.labels:
        embedding, is_new = inherit(state["mapping.embed.weight"], source, classes, spec.conditions)
        state["mapping.embed.weight"] = embedding + fresh["mapping.embed.weight"] * is_new
    else:
        state |= {name: fresh[name] for name in ("mapping.embed.weight", "mapping.embed.bias")}
        first = "mapping.layers.0.weight"
        state[first] = torch.cat([state[first][:, : spec.z_dim], fresh[first][:, spec.z_dim :]], 1)
    return spec, state


def inherit(
    columns: torch.Tensor, source: Bundle, classes: list[str], conditions: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The source's weights [D, its conditions] for these conditions, and which of them it never drew.

    Classes pair up by name, in any order or case. A new class begins as the mean of the old ones, and a new
    close-up as its class.
    """
    labels = {name.casefold(): label for label, name in enumerate(source.drawn_classes)}
    labels |= {name: label for label, name in enumerate(source.drawn_classes)}  # the very spelling wins
    inherited, is_new = [], []
    for condition in range(conditions):
        is_close_up, index = divmod(condition, len(classes))
        label = labels.get(classes[index], labels.get(classes[index].casefold()))
        if label is None:
            inherited.append(columns.mean(1))
            is_new.append(True)
        elif is_close_up and source.generator.close_ups:
            inherited.append(columns[:, label + source.generator.labels])
            is_new.append(False)
        else:
            inherited.append(columns[:, label])
            is_new.append(bool(is_close_up))
    return torch.stack(inherited, 1), torch.tensor(is_new)


def _unfit(size: int, wanted: str) -> AlterscopeError:
    return AlterscopeError(
        Reason.UNSUPPORTED_BY_MODEL,
        f"the classifier's size is {size}; for this generator it must be {wanted}",
    )
