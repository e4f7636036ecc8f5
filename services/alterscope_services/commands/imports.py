"""`alterscope import`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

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

app = typer.Typer(help="Make a bundle of a model that was trained elsewhere.", no_args_is_help=True)


@app.command()
def classifier(
    weights: Annotated[
        Path, typer.Argument(help="A .safetensors file, a PyTorch state dict, or a .onnx file.")
    ],
    output: Output,
    classes: Annotated[str, typer.Option(help="In the order of the outputs: A,B. A single logit is B's.")],
    background: Annotated[Path, typer.Option(help="A folder of images like those it was trained on.")],
    arch: Annotated[str | None, typer.Option(help="timm's or torchvision's name; not for ONNX.")] = None,
    size: Annotated[int, typer.Option(min=16, max=2048, help="The side of the input, in pixels.")] = 224,
    crop: Annotated[
        float | None,
        typer.Option(min=0.1, max=1, help="Take this central share of the shorter side. Default: stretch."),
    ] = None,
    interpolation: Annotated[
        Literal["bilinear", "bicubic", "nearest"], typer.Option(help="To resize.")
    ] = "bilinear",
    mean: Annotated[str, typer.Option(help="Subtracted from pixels in 0..1.")] = "0.485,0.456,0.406",
    std: Annotated[str, typer.Option(help="Then divides them.")] = "0.229,0.224,0.225",
    bgr: Annotated[bool, typer.Option("--bgr", help="The model, --mean and --std have blue first.")] = False,
    locator: Locator = None,
    microns_per_pixel: MicronsPerPixel = None,
    check: Annotated[
        Path | None, typer.Option(help="A CSV of files and the probabilities that you get.")
    ] = None,
    generator: Annotated[str | None, typer.Option(help="A bundle whose generator to attach.")] = None,
    mapping: Annotated[str, typer.Option("--map", help="Your classes to the generator's: A=X,B=Y.")] = "",
    about: About = None,
    force: Force = False,
) -> None:
    """Import a timm, torchvision or ONNX classifier."""
    from alterscope_services.core.bundles.catalog import open_model
    from alterscope_services.core.bundles.manifest import ClassifierSpec, Preprocessing
    from alterscope_services.offline.importing.classifier import Import, import_classifier

    if mapping and not generator:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, "--map goes with --generator")
    is_onnx = weights.suffix.lower() == ".onnx"
    name = "ONNX" if is_onnx else (arch or "").split(".")[0]
    if not name.isidentifier():
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, "pass --arch with the network's name, such as resnet50"
        )
    how = Preprocessing(
        size=size,
        crop=crop,
        interpolation=interpolation,
        mean=_triple("--mean", mean),
        std=_triple("--std", std),
        bgr=bgr,
    )
    spec = ClassifierSpec(
        library="onnx" if is_onnx else "timm",
        arch=name,
        preprocessing=how,
        locator=locator,
        microns_per_pixel=microns_per_pixel,
    )
    attached = open_model(generator) if generator else None
    job = Import(
        weights, spec, class_names(classes), background, check, attached, pairs(mapping), origin(about)
    )
    announce(import_classifier(job, output, force))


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
