"""`alterscope scan`."""

from pathlib import Path
from typing import Annotated

import typer

from alterscope.cli.batch import find_model, open_client
from alterscope.cli.commands import Allow, ModelName, Server
from alterscope.cli.output import print_line, progress_bar
from alterscope.errors import AlterscopeError, Reason


def scan(
    slide: Annotated[Path, typer.Argument(help="A DICOM whole-slide object, a pyramid TIFF or an SVS file.")],
    model: ModelName,
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to save.")] = Path("scan"),
    slide_mpp: Annotated[
        float | None, typer.Option(min=0.01, help="Microns per level-0 pixel. Default: the slide's own.")
    ] = None,
    model_mpp: Annotated[
        float | None,
        typer.Option(min=0.01, help="Microns per pixel of the model. Default: the bundle's own."),
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="The suspicious class. Default: the model's last.")
    ] = None,
    top: Annotated[int, typer.Option(min=0, help="How many of the most suspicious tiles to explain.")] = 5,
    allow_out_of_domain: Allow = False,
    server: Server = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier scan.")] = False,
) -> None:
    """Classify a slide's tissue tile by tile, and explain the most suspicious tiles."""
    from alterscope_services.frontends.scanning.grid import READERS
    from alterscope_services.frontends.scanning.scan import Scan, scan_slide

    if (output / "report.html").exists() and not force:
        raise AlterscopeError(
            Reason.ALREADY_EXISTS, f"{output} holds a result; choose another -o or pass --force"
        )
    client, name = open_client(model, server, READERS)
    with client, progress_bar() as progress:
        job = Scan(slide, output, slide_mpp, model_mpp, target, top, allow_out_of_domain)
        summary = scan_slide(client, find_model(client, name), job, progress)
    print_line(f"{summary} {output / 'report.html'}")
