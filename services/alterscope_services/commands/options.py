"""What the commands that write bundles share."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from alterscope.cli.output import print_line
from alterscope.errors import AlterscopeError, Reason

if TYPE_CHECKING:
    from alterscope_services.core.bundles.bundle import Bundle
    from alterscope_services.offline.packaging.card import Origin

Data = Annotated[
    Path,
    typer.Argument(
        help="Class folders, a CSV of files and labels, patient folders or PatchCamelyon's files."
    ),
]
BundleName = Annotated[str, typer.Argument(help="A bundled model's name, or a bundle's folder.")]
Host = Annotated[str, typer.Option(help="Beyond loopback it needs TLS.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 is any.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="The bundle's folder.")]
Force = Annotated[bool, typer.Option("--force", help="Replace the bundle if it exists.")]
About = Annotated[Path | None, typer.Option(help="Markdown on the data and its credit, for the model card.")]
Locator = Annotated[
    Literal["optic-disc"] | None, typer.Option(help="How to find the model's subject in a larger image.")
]
MicronsPerPixel = Annotated[
    float | None, typer.Option(min=0.01, help="Of the model's input; slides are read at this scale.")
]


def pairs(text: str) -> dict[str, str]:
    """`A=x, B=y` as a mapping."""
    return {
        name.strip(): value.strip() for name, _, value in (p.partition("=") for p in text.split(",") if p)
    }


def class_names(text: str, fewest: int = 2) -> list[str]:
    names = [name.strip() for name in text.strip(", ").split(",")]
    if len(set(names) - {""}) < max(fewest, len(names)):
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, f"--classes is {text!r}; name {fewest} or more, each once: A,B"
        )
    return names


def origin(about: Path | None) -> Origin:
    from alterscope.text import read_text
    from alterscope_services.offline.packaging.card import Origin

    command = shlex.join(["alterscope", *(word for word in sys.argv[1:] if word != "--force")])
    return Origin(command, read_text(about) if about else "")


def announce(bundle: Bundle | None) -> None:
    if bundle:
        print_line(f"Wrote {bundle.folder}; its README.md is the model card.")
