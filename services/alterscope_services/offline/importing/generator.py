"""Converting NVlabs' and rosinality's StyleGAN2 generators. A tensor that isn't understood is an error.

Both store unscaled weights and scale them as they run; ours are stored as they are used.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.manifest import GeneratorSpec, Manifest
from alterscope_services.core.bundles.weights import dump_weights
from alterscope_services.core.bundles.writer import check_destination, write_bundle
from alterscope_services.generator.network import Generator
from alterscope_services.offline.importing.checkpoints import read_checkpoint
from alterscope_services.offline.packaging.card import CARDS, Origin

MAPPING_RATE = 0.01


@dataclass(frozen=True)
class Names:
    """Where one layout keeps each part."""

    mapping: list[str]
    constant: str
    convs: list[tuple[str, str, str, str, str]]  # weight, affine, noise strength, bias, constant noise
    to_rgbs: list[tuple[str, str, str]]  # weight, affine, bias


def import_generator(
    path: Path, classes: list[str] | None, origin: Origin, output: Path, force: bool
) -> Bundle:
    check_destination(output, force)
    tensors, attributes = read_checkpoint(path)
    try:
        spec, state, published = convert(dict(tensors), attributes)
        generator = Generator(spec)
        generator.load_state_dict(state)
    except (LookupError, RuntimeError, ValueError) as error:
        cause = " ".join(str(error).split())[:200]
        raise AlterscopeError(
            Reason.BAD_DATA, f"{path} isn't a standard StyleGAN2 generator: {cause}"
        ) from None
    classes = classes or [str(label) for label in range(spec.labels)]
    if len(classes) != spec.labels:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, f"the generator has {spec.labels} labels, not {len(classes)}"
        )
    files = {
        "generator.safetensors": dump_weights(generator, half=False),
        "published.safetensors": safetensors.torch.save({k: v.float().clone() for k, v in published.items()}),
    }
    card = CARDS.get_template("imported_generator.md").render(spec=spec, classes=classes, origin=origin)
    return write_bundle(output, Manifest(classes=classes, generator=spec), files, lambda _: card, force)


def convert(
    tensors: dict[str, Tensor], attributes: dict[str, Any] | None
) -> tuple[GeneratorSpec, dict[str, Tensor], dict[str, Tensor]]:
    """Our spec and weights, and the checkpoint's own noise maps and mean w. It empties `tensors`."""
    names, take = _nvlabs(tensors) if attributes else _rosinality(tensors), tensors.pop
    state, published = {"synthesis.constant": take(names.constant).squeeze(0)[None]}, {}

    def dense(ours: str, theirs: str, rate: float = 1) -> None:
        weight = take(f"{theirs}.weight")
        state[f"{ours}.weight"] = weight * rate / math.sqrt(weight.shape[1])
        state[f"{ours}.bias"] = take(f"{theirs}.bias") * rate

    for i, layer in enumerate(names.mapping):
        dense(f"mapping.layers.{i}", layer, MAPPING_RATE)
    if "mapping.embed.weight" in tensors:
        dense("mapping.embed", "mapping.embed")
    if "mapping.w_avg" in tensors:
        published["mean_w"] = take("mapping.w_avg")
    for i, (weight, affine, strength, bias, noise) in enumerate(names.convs):
        ours = f"synthesis.convs.{i}"
        dense(f"{ours}.affine", affine)
        state[f"{ours}.weight"] = tensors[weight].reshape(
            take(weight).shape[-4:]
        )  # demodulation undoes any scale
        state[f"{ours}.bias"] = take(bias).view(-1, 1, 1)
        state[f"{ours}.noise_strength"] = take(strength).expand_as(state[f"{ours}.bias"])
        published[f"noise_{i}"] = take(noise).squeeze()
    for i, (weight, affine, bias) in enumerate(names.to_rgbs):
        ours = f"synthesis.to_rgbs.{i}"
        dense(f"{ours}.affine", affine)
        kernel = take(weight).reshape(3, -1, 1, 1)
        state[f"{ours}.weight"], state[f"{ours}.bias"] = (
            kernel / math.sqrt(kernel.shape[1]),
            take(bias).flatten(),
        )
    _check_rest(tensors)
    return _specify(state, names, attributes or {}), state, published


def _nvlabs(tensors: dict[str, Tensor]) -> Names:
    blocks = [f"synthesis.b{2**n}" for n in range(2, 13) if f"synthesis.b{2**n}.conv1.weight" in tensors]
    convs = [f"{block}.conv{i}" for block in blocks for i in (0, 1)][1:]
    return Names(
        [f"mapping.fc{i}" for i in range(32) if f"mapping.fc{i}.weight" in tensors],
        "synthesis.b4.const",
        [
            (f"{c}.weight", f"{c}.affine", f"{c}.noise_strength", f"{c}.bias", f"{c}.noise_const")
            for c in convs
        ],
        [(f"{b}.torgb.weight", f"{b}.torgb.affine", f"{b}.torgb.bias") for b in blocks],
    )


def _rosinality(tensors: dict[str, Tensor]) -> Names:
    tensors.pop("embedding.weight", None)  # it has no effect on the image
    convs = ["conv1", *(f"convs.{i}" for i in range(32) if f"convs.{i}.conv.weight" in tensors)]
    to_rgbs = ["to_rgb1", *(f"to_rgbs.{i}" for i in range(len(convs) // 2))]
    return Names(
        [f"style.{i}" for i in range(32) if f"style.{i}.weight" in tensors],
        "input.input",
        [
            (
                f"{c}.conv.weight",
                f"{c}.conv.modulation",
                f"{c}.noise.weight",
                f"{c}.activate.bias",
                f"noises.noise_{i}",
            )
            for i, c in enumerate(convs)
        ],
        [(f"{r}.conv.weight", f"{r}.conv.modulation", f"{r}.bias") for r in to_rgbs],
    )


def _check_rest(tensors: dict[str, Tensor]) -> None:
    taps = torch.tensor([1.0, 3, 3, 1])
    for name, tensor in tensors.items():
        if not re.search(r"\.(resample_filter|blur\.kernel|upsample\.kernel)$", name):
            raise ValueError(f"{name} is unknown")
        if not torch.allclose(tensor / tensor.sum(), torch.outer(taps, taps) / 64):
            raise ValueError(f"{name} isn't the [1, 3, 3, 1] filter")


def _specify(state: dict[str, Tensor], names: Names, attributes: dict[str, Any]) -> GeneratorSpec:
    for name, value in attributes.items():
        if name.endswith("activation") and value not in ("lrelu", "linear"):
            raise ValueError(f"{name} is {value}")
        if re.fullmatch(r"mapping\.fc\d+\.bias_gain", name) and value != MAPPING_RATE:
            raise ValueError(f"{name} is {value}")
    embed, w_dim = state.get("mapping.embed.weight"), state["synthesis.convs.0.affine.weight"].shape[1]
    return GeneratorSpec(
        size=2 ** (len(names.to_rgbs) + 1),
        labels=0 if embed is None else embed.shape[1],
        z_dim=state["mapping.layers.0.weight"].shape[1] - (0 if embed is None else w_dim),
        w_dim=w_dim,
        mapping_layers=len(names.mapping),
        channels=[len(state[f"synthesis.convs.{i}.weight"]) for i in range(0, len(names.convs), 2)],
        constant_channels=state["synthesis.constant"].shape[1],
        constant_size=4,
        clamp=attributes.get("synthesis.b4.conv1.conv_clamp"),
    )
