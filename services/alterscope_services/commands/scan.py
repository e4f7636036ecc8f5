"""`alterscope scan`."""

from pathlib import Path
from typing import Annotated

import typer

from alterscope.cli.batch import find_model, open_client
from alterscope.cli.commands import Allow, ModelName, Server
from alterscope.cli.output import print_error, print_line, progress_bar
from alterscope.errors import AlterscopeError

SERVER_CALLERS = 8  # two for each of four replicas


def scan(
    slide: Annotated[
        Path, typer.Argument(help="A slide's file, a DICOM slide's folder, or a folder of slides.")
    ],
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
        str | None, typer.Option(help="The class of the heat map. Default: the model's last.")
    ] = None,
    top: Annotated[int, typer.Option(min=0, help="How many of the target's highest tiles to explain.")] = 5,
    counterfactuals: Annotated[bool, typer.Option(help="Find a counterfactual for each of those.")] = True,
    dicom: Annotated[
        bool, typer.Option("--dicom", help="Also write DICOM objects for the slide's study.")
    ] = False,
    allow_out_of_domain: Allow = False,
    server: Server = None,
    parallel: Annotated[
        int | None,
        typer.Option(
            min=1, max=64, help=f"Batches under way at once. Default: {SERVER_CALLERS} with --server."
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier scan.")] = False,
) -> None:
    """Map and measure a slide's tissue tile by tile, and explain the most suspicious tiles."""
    from alterscope_services.frontends.scanning.folders import list_slides, scan_folder
    from alterscope_services.frontends.scanning.scan import LOCAL_CALLERS, Scan, scan_slide

    slides = list_slides(slide)
    job = Scan(
        slide,
        output,
        slide_microns=slide_mpp,
        model_microns=model_mpp,
        target=target,
        top=top,
        allow_out_of_domain=allow_out_of_domain,
        counterfactuals=counterfactuals,
        dicom=dicom,
        force=force,
        callers=parallel or (SERVER_CALLERS if server else LOCAL_CALLERS),
    )
    client, name = open_client(model, server, job.callers)
    failed = False
    with client, progress_bar() as progress:
        served = find_model(client, name)
        if slides == [slide]:
            print_line(f"{scan_slide(client, served, job, progress)['summary']} {output / 'report.html'}")
            return
        for one, outcome in scan_folder(client, served, job, slides, progress):
            if isinstance(outcome, AlterscopeError):
                failed = True
                print_error(f"{one.slide}: {outcome}")
            else:
                print_line(f"{one.slide}: {outcome['summary']} {one.output / 'report.html'}")
    if failed:
        raise typer.Exit(1)
