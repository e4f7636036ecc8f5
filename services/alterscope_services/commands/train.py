"""`alterscope train`."""

import contextlib
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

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

if TYPE_CHECKING:
    from alterscope_services.core.bundles.bundle import Bundle

app = typer.Typer(help="Train a bundle. Repeat a command to resume it.", no_args_is_help=True)

Augmentation = Annotated[
    Literal["photograph", "fundus", "histology", "slide"],
    typer.Option(
        help="`fundus` is for optic discs from any camera, `histology` for tissue at any magnification, "
        "and `slide` for tissue at one known scale."
    ),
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
    task: Annotated[
        Literal["multiclass", "multilabel", "regression"],
        typer.Option(help="One class for each image, any number of findings, or values."),
    ] = "multiclass",
    arch: Annotated[str, typer.Option(help="A timm model, or compact_dinov2.")] = "resnet18.tv_in1k",
    size: Annotated[int, typer.Option(min=32, help="The side of the input, in pixels.")] = 224,
    crop: Annotated[
        float | None,
        typer.Option(min=0.1, max=1, help="Look only at the centre: this share of the shorter edge."),
    ] = None,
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
    leave_out: Annotated[
        bool,
        typer.Option(help="With several sources, also train without each, to report and calibrate on it."),
    ] = True,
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
    patience: Annotated[
        int, typer.Option(min=0, help="Stop after this many checks with no gain on validation. 0: never.")
    ] = 4,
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
        arch, pretrained, size, window or size, augmentation, batch, learning_rate, seed, (), patience, crop
    )
    extras = Extras(
        classes=_output_names(classes, task) if classes else None,
        class_weights=read_weights(class_weights),
        locator=locator,
        microns_per_pixel=microns_per_pixel,
        external=external,
        folds=folds,
        synthetic=open_model(synthetic) if synthetic else None,
        synthetic_ratio=synthetic_ratio,
        task=task,
        leave_out=leave_out,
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
        Literal["two-core", "one-gpu", "wide", "thesis"],
        typer.Option(help="The size of the networks and the discriminator."),
    ] = "two-core",
    start: Annotated[
        str | None,
        typer.Option("--from", help="Go on from this bundle's generator and encoder, not the preset's."),
    ] = None,
    close_ups: Annotated[
        Path | None,
        typer.Option(help="Images of the same classes at two or more times the magnification, to draw too."),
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

    frozen = _open_classifier(classifier, output)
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
        close_ups,
    )
    bundle = train_generator(Job(data, output, force, steps, device, origin(about)), recipe, frozen)
    announce(bundle)


@app.command()
def refusal(
    data: Data,
    output: Output,
    refuse: Annotated[Path, typer.Option(help="Images to refuse: a folder, class folders or a CSV.")],
    classifier: Annotated[
        str | None, typer.Option(help="The name or folder of the bundle to teach. Default: the output.")
    ] = None,
    lenient: Annotated[
        list[str] | None,
        typer.Option(help="A class that does little harm if wrongly given: refuse it less readily."),
    ] = None,
    augmentation: Augmentation = "photograph",
    about: About = None,
    force: Force = False,
) -> None:
    """Teach a bundle's domain check to refuse images like some examples, and to take those like DATA."""
    from alterscope_services.offline.training.refusal import Lesson, train_refusal

    bundle = _open_classifier(classifier, output)
    announce(
        train_refusal(bundle, Lesson(data, refuse, lenient or [], augmentation), origin(about), output, force)
    )


def _open_classifier(name: str | None, output: Path) -> Bundle:
    from alterscope_services.core.bundles.catalog import open_model

    if name is None and not output.exists():
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, "pass --classifier BUNDLE; `alterscope train classifier` makes one"
        )
    return open_model(name or str(output.resolve()))


def _output_names(text: str, task: str) -> list[str]:
    """A model of findings or values may have a single output."""
    return class_names(text) if task == "multiclass" or "," in text.strip(", ") else [text.strip(", ")]


def read_weights(text: str) -> dict[str, float]:
    with contextlib.suppress(ValueError):
        weights = {name: float(value) for name, value in pairs(text).items()}
        if all(0 < weight < math.inf for weight in weights.values()):
            return weights
    raise AlterscopeError(
        Reason.INVALID_ARGUMENT, f"--class-weights is {text!r}; give positive numbers, as in A=1,B=2.5"
    )
