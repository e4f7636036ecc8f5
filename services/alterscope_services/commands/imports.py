"""`alterscope import`."""

import ast
import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from alterscope.cli.output import print_line, progress_bar
from alterscope.errors import AlterscopeError, Reason
from alterscope_services.commands.options import (
    About,
    Force,
    Locator,
    MicronsPerPixel,
    Output,
    announce,
    class_names,
    origin,
    pairs,
)

SMALLEST_SIDE, LARGEST_SIDE = 16, 2048

app = typer.Typer(help="Make a bundle of a model that was trained elsewhere.", no_args_is_help=True)


@app.command()
def classifier(
    weights: Annotated[
        Path,
        typer.Argument(
            help="A .safetensors file, a state dict, a .onnx file, or a Hugging Face folder or name."
        ),
    ],
    output: Output,
    background: Annotated[Path, typer.Option(help="A folder of images like those it was trained on.")],
    classes: Annotated[
        str | None, typer.Option(help="In the order of the outputs: A,B. A single logit is B's.")
    ] = None,
    task: Annotated[
        Literal["multiclass", "multilabel", "regression"] | None,
        typer.Option(help="Needed for three or more outputs, unless the file tells."),
    ] = None,
    arch: Annotated[str | None, typer.Option(help="timm's or torchvision's name, for plain weights.")] = None,
    arguments: Annotated[
        list[str] | None, typer.Option("--arg", help="For the constructor, such as init_values=1e-5.")
    ] = None,
    head: Annotated[Path | None, typer.Option(help="A linear layer's weights, to put on a backbone.")] = None,
    features: Annotated[
        Literal["pooled", "cls", "cls+mean"] | None,
        typer.Option(help="Those of a Hugging Face backbone that --head takes."),
    ] = None,
    size: Annotated[
        str | None, typer.Option(help="The input's side, or HEIGHTxWIDTH. Default: the file's, or 224.")
    ] = None,
    crop: Annotated[
        float | None,
        typer.Option(min=0.1, max=1, help="Take this central share of the shorter side. Default: stretch."),
    ] = None,
    interpolation: Annotated[
        Literal["bilinear", "bicubic", "nearest", "lanczos", "box", "hamming", "linear"] | None,
        typer.Option(help="To resize; linear is OpenCV's and TensorFlow's. Default: bilinear."),
    ] = None,
    mean: Annotated[
        str | None, typer.Option(help="Subtracted from pixels in 0..1. Default: ImageNet's.")
    ] = None,
    std: Annotated[str | None, typer.Option(help="Then divides them. Default: ImageNet's.")] = None,
    bgr: Annotated[bool, typer.Option("--bgr", help="The model, --mean and --std have blue first.")] = False,
    locator: Locator = None,
    microns_per_pixel: MicronsPerPixel = None,
    check: Annotated[Path | None, typer.Option(help="A CSV of files and the outputs that you get.")] = None,
    generator: Annotated[str | None, typer.Option(help="A bundle whose generator to attach.")] = None,
    mapping: Annotated[str, typer.Option("--map", help="Your classes to the generator's: A=X,B=Y.")] = "",
    about: About = None,
    force: Force = False,
) -> None:
    """Import a timm, torchvision, Hugging Face or ONNX classifier. For any other, use alterscope.wrap."""
    from alterscope_services.core.bundles.catalog import open_model
    from alterscope_services.core.bundles.manifest import ClassifierSpec, Preprocessing
    from alterscope_services.offline.importing.classifier import Import, import_classifier, is_hugging_face

    is_onnx, from_hub = weights.suffix.lower() == ".onnx", is_hugging_face(weights)
    for misplaced, rule in (
        (mapping and not generator, "--map goes with --generator"),
        (features and not (head and from_hub), "--features goes with --head and a Hugging Face backbone"),
        (arguments and (is_onnx or from_hub), "--arg goes with timm's or torchvision's weights"),
        (head and is_onnx, "an ONNX file takes no --head"),
    ):
        if misplaced:
            raise AlterscopeError(Reason.INVALID_ARGUMENT, rule)
    name = "ONNX" if is_onnx else "transformers" if from_hub else (arch or "").split(".")[0]
    if not name.isidentifier():
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            "pass --arch with the network's name as timm or torchvision spells it, such as resnet50",
        )
    given = {
        **({} if size is None else _size(size)),
        "crop": crop,
        "interpolation": interpolation,
        "mean": None if mean is None else _triple("--mean", mean),
        "std": None if std is None else _triple("--std", std),
        "bgr": bgr,
    }
    spec = ClassifierSpec(
        library="onnx" if is_onnx else "timm",
        arch=name,
        preprocessing=Preprocessing.model_validate({key: value for key, value in given.items() if value}),
        locator=locator,
        microns_per_pixel=microns_per_pixel,
    )
    job = Import(
        weights,
        spec,
        None if classes is None else class_names(classes, fewest=1),
        background,
        check,
        open_model(generator) if generator else None,
        pairs(mapping),
        origin(about),
        task,
        head,
        features,
        dict(map(_argument, arguments or ())),
    )
    with progress_bar() as progress:
        bundle = import_classifier(job, output, force, print_line, progress)
    announce(bundle)


@app.command()
def generator(
    checkpoint: Annotated[Path, typer.Argument(help="An NVlabs .pkl or a rosinality .pt file.")],
    output: Output,
    classes: Annotated[
        str | None, typer.Option(help="Names for its labels, in order. Default: 0,1,...")
    ] = None,
    about: About = None,
    force: Force = False,
) -> None:
    """Import a StyleGAN2 generator, to sample from. No code in the file is run."""
    from alterscope_services.offline.importing.generator import import_generator

    announce(
        import_generator(checkpoint, class_names(classes) if classes else None, origin(about), output, force)
    )


def _size(text: str) -> dict[str, int | None]:
    sides = re.fullmatch(r"\s*(\d+)(?:\s*[x\u00d7,]\s*(\d+))?\s*", text.lower())
    height, width = (int(sides[1]), int(sides[2] or sides[1])) if sides else (0, 0)
    if not SMALLEST_SIDE <= min(height, width) <= max(height, width) <= LARGEST_SIDE:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            f"--size is {text!r}; give a side from {SMALLEST_SIDE} to {LARGEST_SIDE}, or two as in 224x448",
        )
    return {"size": height, "width": None if width == height else width}


def _argument(text: str) -> tuple[str, object]:
    """A value is a Python literal, or else a word."""
    name, is_pair, value = (part.strip() for part in text.partition("="))
    if not is_pair or not name.isidentifier():
        raise AlterscopeError(Reason.INVALID_ARGUMENT, f"--arg is {text!r}; write it as NAME=VALUE")
    try:
        return name, ast.literal_eval(value.title() if value in ("true", "false", "none") else value)
    except ValueError, SyntaxError:
        return name, value


def _triple(option: str, text: str) -> tuple[float, float, float]:
    try:
        numbers = [float(word) for word in text.strip("[]() ").replace(",", " ").split()]
        first, second, third = numbers * 3 if len(numbers) == 1 else numbers
    except ValueError:
        first = second = third = -1
    if not all(0 <= number < 1000 and (number or option == "--mean") for number in (first, second, third)):
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, f"{option} is {text!r}; give one positive number or three"
        )
    return first, second, third
