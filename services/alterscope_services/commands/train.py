"""`alterscope train`."""

import contextlib
import math
from pathlib import Path
from typing import Annotated, Literal

import typer

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.commands.options import (
    About,
    Data,
    Force,
    Locator,
    MicronsPerPixel,
    Output,
    announce,
    class_names,
    origin,
    pairs,
)

app = typer.Typer(help="Train a bundle. Repeat a command to resume it.", no_args_is_help=True)

Augmentation = Annotated[
    Literal["photograph", "histology"],
    typer.Option(help="`histology` adds any rotation, stronger stain changes and close-ups."),
]
Steps = Annotated[int, typer.Option(min=1, help="Optimiser steps. Raise it to train a finished run further.")]
Batch = Annotated[int, typer.Option(min=2, help="Images in a step.")]
LearningRate = Annotated[float, typer.Option(min=0, help="At the peak of the schedule.")]
Pretrained = Annotated[bool, typer.Option(help="Download ImageNet weights from Hugging Face to build on.")]
Device = Annotated[Literal["cpu", "cuda"], typer.Option(help="Where to train.")]
Seed = Annotated[int, typer.Option(min=0, help="Seeds the weights and the batches.")]


@app.command()
def classifier(
    data: Data,
    output: Output,
    classes: Annotated[str | None, typer.Option(help="Those to use, in order: A,B. Default: all.")] = None,
    arch: Annotated[str, typer.Option(help="A timm model.")] = "resnet18.tv_in1k",
    size: Annotated[int, typer.Option(min=32, help="The side of the input, in pixels.")] = 224,
    window: Annotated[
        int | None,
        typer.Option(min=32, help="Train on windows of this side: quicker, and fine for textures."),
    ] = None,
    augmentation: Augmentation = "photograph",
    class_weights: Annotated[
        str, typer.Option(help="Each class's share of a batch: A=1,B=3. Default: equal.")
    ] = "",
    folds: Annotated[
        int | None, typer.Option(min=2, help="Also cross-validate, with a fresh model for each fold.")
    ] = None,
    synthetic: Annotated[str | None, typer.Option(help="A bundle whose fresh images to mix in.")] = None,
    synthetic_ratio: Annotated[
        float, typer.Option(min=0, max=10, help="Of the largest class; the others are filled up to match.")
    ] = 0.3,
    locator: Locator = None,
    microns_per_pixel: MicronsPerPixel = None,
    external: Annotated[
        Path | None, typer.Option(help="Class folders from elsewhere, to report on in the card.")
    ] = None,
    steps: Steps = 400,
    batch: Batch = 24,
    learning_rate: LearningRate = 3e-4,
    pretrained: Pretrained = True,
    device: Device = "cpu",
    seed: Seed = 0,
    about: About = None,
    force: Force = False,
) -> None:
    """Fine-tune a classifier."""
    from alterscope_services.core.bundles.catalog import open_model
    from alterscope_services.offline.training.classifier import ClassifierRecipe
    from alterscope_services.offline.training.jobs import Extras, Job, train_classifier

    recipe = ClassifierRecipe(
        arch, pretrained, size, window or size, augmentation, batch, learning_rate, seed
    )
    names = class_names(classes) if classes else None
    source = open_model(synthetic) if synthetic else None
    extras = Extras(
        names, _weights(class_weights), locator, microns_per_pixel, external, folds, source, synthetic_ratio
    )
    announce(train_classifier(Job(data, output, force, steps, device, origin(about)), recipe, extras))


@app.command()
def generator(
    data: Data,
    output: Output,
    classifier: Annotated[
        str | None,
        typer.Option(help="The name or folder of the bundle to train against. Default: the output."),
    ] = None,
    preset: Annotated[
        Literal["two-core", "wide", "thesis"], typer.Option(help="The size of the networks.")
    ] = "two-core",
    start: Annotated[
        str | None, typer.Option("--from", help="Go on from this bundle's generator, in place of a preset.")
    ] = None,
    weighting: Annotated[
        Literal["balanced", "pixel", "perceptual", "latent"],
        typer.Option(help="Of the reconstruction losses."),
    ] = "balanced",
    stages: Annotated[
        int, typer.Option(min=1, max=2, help="With 1, the classifier takes part from the start.")
    ] = 2,
    classifier_weight: Annotated[
        float, typer.Option(min=0, help="Of the loss that turns the classifier.")
    ] = 0.1,
    augmentation: Augmentation = "photograph",
    steps: Steps = 10_000,
    batch: Batch = 8,
    learning_rate: LearningRate = 1e-3,
    pretrained: Pretrained = True,
    device: Device = "cpu",
    seed: Seed = 0,
    about: About = None,
    force: Force = False,
) -> None:
    """Train a generator and an encoder against a frozen classifier, and bundle the three."""
    from alterscope_services.core.bundles.catalog import open_model
    from alterscope_services.offline.training.generator import GeneratorRecipe
    from alterscope_services.offline.training.jobs import Job, train_generator

    if classifier is None and not output.exists():
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, "pass --classifier BUNDLE; `alterscope train classifier` makes one"
        )
    recipe = GeneratorRecipe(
        augmentation,
        batch,
        learning_rate,
        pretrained,
        seed,
        preset,
        weighting,
        stages,
        classifier_weight,
        open_model(start) if start else None,
    )
    frozen = open_model(classifier or str(output.resolve()))
    bundle = train_generator(Job(data, output, force, steps, device, origin(about)), recipe, frozen)
    announce(bundle)


def _weights(text: str) -> dict[str, float]:
    with contextlib.suppress(ValueError):
        weights = {name: float(value) for name, value in pairs(text).items()}
        if all(0 < weight < math.inf for weight in weights.values()):
            return weights
    raise AlterscopeError(
        Reason.INVALID_ARGUMENT, f"--class-weights is {text!r}; give positive numbers, as in A=1,B=2.5"
    )
