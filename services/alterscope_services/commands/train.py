"""`alterscope train`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from alterscope.errors import AlterscopeError, Reason

if TYPE_CHECKING:
    from alterscope_services.training.jobs import Job

app = typer.Typer(help="Train a bundle. Repeat a command to resume it.", no_args_is_help=True)

Data = Annotated[Path, typer.Argument(help="A folder of class folders, or one with `train` and `test`.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="The bundle's folder.")]
Force = Annotated[bool, typer.Option("--force", help="Replace the bundle if it exists.")]
About = Annotated[Path | None, typer.Option(help="Markdown on the data and its credit, for the model card.")]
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
    classes: Annotated[str | None, typer.Option(help="Folders to use, in order: A,B. Default: all.")] = None,
    arch: Annotated[str, typer.Option(help="A timm model.")] = "resnet18.tv_in1k",
    size: Annotated[int, typer.Option(min=32, help="The side of the input, in pixels.")] = 224,
    window: Annotated[
        int | None,
        typer.Option(min=32, help="Train on windows of this side: quicker, and fine for textures."),
    ] = None,
    augmentation: Augmentation = "photograph",
    steps: Steps = 400,
    batch: Batch = 24,
    learning_rate: LearningRate = 3e-4,
    pretrained: Pretrained = True,
    device: Device = "cpu",
    seed: Seed = 0,
    about: About = None,
    force: Force = False,
) -> None:
    """Fine-tune a classifier on class folders."""
    from alterscope_services.training.classifier import ClassifierRecipe
    from alterscope_services.training.jobs import train_classifier

    recipe = ClassifierRecipe(
        arch, pretrained, size, window or size, augmentation, batch, learning_rate, seed
    )
    names = [name.strip() for name in classes.split(",")] if classes else None
    bundle = train_classifier(_job(data, output, force, steps, device, about), recipe, names)
    typer.echo(f"Wrote {bundle.folder}; its README.md has the figures.")


@app.command()
def generator(
    data: Data,
    output: Output,
    classifier: Annotated[
        str | None,
        typer.Option(help="The name or folder of the bundle to train against. Default: the output."),
    ] = None,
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
    from alterscope_services.bundles.catalog import open_model
    from alterscope_services.training.generator import GeneratorRecipe
    from alterscope_services.training.jobs import train_generator

    if classifier is None and not output.exists():
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, "pass --classifier BUNDLE; `alterscope train classifier` makes one"
        )
    recipe = GeneratorRecipe(augmentation, batch, learning_rate, pretrained, seed)
    frozen = open_model(classifier or str(output.resolve()))
    bundle = train_generator(_job(data, output, force, steps, device, about), recipe, frozen)
    typer.echo(f"Wrote {bundle.folder}; its README.md has the figures.")


def _job(data: Path, output: Path, force: bool, steps: int, device: str, about: Path | None) -> "Job":
    from alterscope_services.training.card import Origin
    from alterscope_services.training.jobs import Job

    command = shlex.join(["alterscope", *(word for word in sys.argv[1:] if word != "--force")])
    text = about.read_text(encoding="utf-8-sig") if about else ""
    return Job(data, output, force, steps, device, Origin(command, text))
