"""Working out a bundle's preprocessing from a user's transform, by what it does to a few made-up images.

No library's classes are read, so torchvision's, timm's, Hugging Face's and a plain function are all alike.
"""

import contextlib
import functools
import itertools
import math
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.bundles.manifest import LUMA, Interpolation, Preprocessing
from alterscope_services.core.imaging.fit import fit

type Shape = tuple[int, int]  # height and width
type Prepare = Callable[[Image.Image], Tensor]

TRIAL_SHAPES = ((360, 480), (500, 300), (333, 333))
ROUNDING = 0.5  # the mean error, in levels of 255, that rounding at other points of the same steps can cause
COLOUR_ROUNDING = 0.005  # of a channel, in 0..1
REPEATS = 12  # a step that acts on half of the images goes unseen once in 2,000 times
ENLARGEMENT = 1.6  # a sample must be shrunk, for antialiasing to show
GRAIN = 5  # pixels; fine enough that filters differ by more than rounding


class _Unlike(Exception):
    """Says in what the transform is unlike any preprocessing that a bundle can hold."""


def preparer(transform: Any, mode: str) -> Prepare:
    """The transform as a function from an image, given to it in this PIL mode, to float [C, H, W]."""

    def prepare(image: Image.Image) -> Tensor:
        image = image.convert(mode)
        if hasattr(transform, "model_input_names"):  # a Hugging Face processor
            result = transform(images=image, return_tensors="pt")
        else:
            result = transform(image)
        if isinstance(result, Mapping):
            result = result["pixel_values" if "pixel_values" in result else "image"]
        if not isinstance(result, Tensor | np.ndarray):
            raise TypeError(f"it returned {type(result).__name__} and not a tensor; is ToTensor missing?")
        tensor = torch.as_tensor(result).detach().as_subclass(Tensor).cpu().float()
        if tensor.dim() not in (3, 4) or tensor.shape[:-2].numel() not in (1, 3):
            raise TypeError(f"it returned {list(tensor.shape)} and not [1 or 3, height, width]")
        return tensor.reshape(-1, *tensor.shape[-2:])

    return prepare


def read_transform(transform: Any, mode: str, usual: Shape | None) -> Preprocessing:
    """`usual` is the shape of the model's images, which is needed only if the transform fixes none."""
    try:
        return _infer(preparer(transform, mode), usual)
    except _Unlike as unlike:
        raise AlterscopeError(
            Reason.UNSUPPORTED_BY_MODEL,
            f"{_find_culprit(transform, mode, usual)} {unlike}. A bundle can resize, crop the centre, drop "
            "colour and scale each channel; leave out what only augments, and move the rest into the module",
        ) from None


def sample_images(how: Preprocessing) -> list[Image.Image]:
    """Coloured blobs, in shapes that the preprocessing accepts and that tell its roundings apart."""
    height, width = how.shape
    if how.accepts != "any":
        scale = 1 if how.accepts == "size" else 2
        return [_blobs((scale * height, scale * width), seed) for seed in range(2)]
    short = round(ENLARGEMENT * max(how.shape) / (how.crop or 1))
    longs = [round(1.3 * short + ENLARGEMENT * step) for step in range(4)]  # each resizes to one pixel more
    return [_blobs((short, long) if seed % 2 else (long, short), seed) for seed, long in enumerate(longs)]


def _infer(prepare: Prepare, usual: Shape | None) -> Preprocessing:
    sizing = _infer_sizing(prepare, usual)
    image = sample_images(sizing)[0]
    first = prepare(image)
    if not all(torch.equal(first.nan_to_num(), prepare(image).nan_to_num()) for _ in range(REPEATS)):
        raise _Unlike("is random")
    colours = _infer_colours(prepare, sizing, image.size)

    def error(how: Preprocessing) -> float:
        errors = [0.0]
        for sample, theirs in pairs:
            ours = fit(sample, how).pixels[:, :, :: -1 if how.bgr else 1].transpose(2, 0, 1)
            errors.append(np.abs(ours[: how.channels] - theirs).mean())
            if not errors[-1] <= ROUNDING:
                return math.inf
        return sum(errors)

    crop = _measure_crop(prepare, colours, image.size)
    samples = sample_images(colours.model_copy(update={"crop": crop}))
    pairs = [(sample, 255 * _levels(prepare(sample), colours)) for sample in samples]
    best = min(_geometries(colours, crop), key=error)
    if error(best) == math.inf:
        raise _Unlike("gives other pixels than any resizing and cropping of the whole picture")
    return best


def _infer_sizing(prepare: Prepare, usual: Shape | None) -> Preprocessing:
    results = [prepare(_blobs(shape, 0)).shape for shape in TRIAL_SHAPES]
    channels, height, width = results[0]
    accepts = "any"
    if len(set(results)) > 1:  # the network's input follows the image, and a bundle's has one shape
        accepts = "size" if [result[1:] for result in results] == list(TRIAL_SHAPES) else "proportions"
        if accepts == "size" and not usual:
            raise AlterscopeError(
                Reason.INVALID_ARGUMENT,
                "the transform doesn't resize, so the input's size is unknown; pass size=, or examples=",
            )
        _, height, width = prepare(_blobs(usual or TRIAL_SHAPES[-1], 0)).shape
    sizes = {"size": height, "width": None if width == height else width}
    return Preprocessing.model_validate(sizes | {"channels": channels, "accepts": accepts})


def _infer_colours(prepare: Prepare, how: Preprocessing, size: tuple[int, int]) -> Preprocessing:
    black, white, *primaries = (
        prepare(Image.new("RGB", size, colour)).double().mean((1, 2)).expand(3).numpy()
        for colour in ("black", "white", "red", "lime", "blue")
    )
    if not (white > black).all() or not np.isfinite(white - black).all():
        raise _Unlike("scales each image by its own values, or inverts it")
    mixing = (np.array(primaries) - black) / (white - black)  # [the image's channel, the network's]
    std = 1 / (white - black)
    fields: dict[str, Any] = {"mean": _rounded(-black * std), "std": _rounded(std)}
    if _is_close(mixing, mixing[:, :1]):
        shares = mixing[:, 0] / mixing[:, 0].sum()
        fields["grey"] = True
        fields["grey_shares"] = LUMA if _is_close(shares, np.array(LUMA)) else _rounded(shares)
    elif _is_close(mixing, np.eye(3)[::-1]):
        fields["bgr"] = True
    elif not _is_close(mixing, np.eye(3)):
        raise _Unlike("mixes the colours")
    return how.model_copy(update=fields)


def _measure_crop(prepare: Prepare, how: Preprocessing, size: tuple[int, int]) -> float:
    """About the larger of the shares of an image's width and height that are seen, from two ramps."""
    shares = []
    for axis, length in enumerate(size[::-1]):
        ramp = np.expand_dims((np.arange(length) + 0.5) / length * 255, 1 - axis) * np.ones(size[::-1])
        seen = _levels(prepare(Image.fromarray(ramp.round().astype(np.uint8))), how)[0].mean(1 - axis)
        shares.append(np.polyfit(np.arange(len(seen)) / len(seen), np.nan_to_num(seen), 1)[0])
    return float(np.clip(max(shares), 0.1, 1))


def _geometries(how: Preprocessing, crop: float) -> Iterator[Preprocessing]:
    """The simplest come first, and so win a tie."""
    choices: list[dict[str, Any]] = [{}]
    nearest = round(how.size / crop)
    for resized in range(max(how.size, nearest - 1), nearest + 2) if how.accepts == "any" else ():
        share = how.size / resized
        if int(how.size / share) < resized:
            share = math.nextafter(share, 0)
        for stretch, floors in itertools.product((False, True), repeat=2):
            choices.append({"crop": share, "stretch": stretch, "floors": floors})
    for choice, interpolation in itertools.product(choices, typing.get_args(Interpolation)):
        yield how.model_copy(update=choice | {"interpolation": interpolation})


def _find_culprit(transform: Any, mode: str, usual: Shape | None) -> str:
    """The step without which the transform could be followed."""
    steps = list(transform if isinstance(transform, nn.Sequential) else getattr(transform, "transforms", ()))
    for position, step in enumerate(steps):
        rest = functools.partial(_chain, steps[:position] + steps[position + 1 :])
        with contextlib.suppress(Exception):  # the other steps may need this one
            _infer(preparer(rest, mode), usual or TRIAL_SHAPES[-1])
            return f"step {position + 1} of the transform, {_name(step)},"
    return f"the transform ({', '.join(map(_name, steps or [transform]))})"


def _chain(steps: Sequence[Callable[[Any], Any]], image: Any) -> Any:
    return functools.reduce(lambda value, step: step(value), steps, image)


def _name(step: object) -> str:
    return str(getattr(step, "__name__", type(step).__name__))


def _levels(tensor: Tensor, how: Preprocessing) -> np.ndarray:
    """A transform's result with its scaling undone, in 0..1."""
    mean, std = (np.reshape(values[: how.channels], (-1, 1, 1)) for values in (how.mean, how.std))
    return tensor.numpy() * std + mean


def _blobs(shape: Shape, seed: int) -> Image.Image:
    """Coarse and fine ones, clear of black and white, where a sharp filter would be clipped."""
    rng, size = np.random.default_rng(seed), shape[::-1]
    coarse, fine = (
        Image.fromarray(rng.integers(48, 208, (*cells, 3), np.uint8)).resize(size, Image.Resampling.BICUBIC)
        for cells in ((6, 6), [max(2, side // GRAIN) for side in shape])
    )
    return Image.blend(coarse, fine, 0.5)


def _is_close(values: np.ndarray, wanted: np.ndarray) -> bool:
    return bool(np.abs(values - wanted).max() <= COLOUR_ROUNDING)


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    """To the digits that single precision holds."""
    return tuple(float(f"{value:.6g}") + 0.0 for value in values)
