"""`alterscope view`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from alterscope.cli.commands import Server
from alterscope.cli.output import print_line
from alterscope.errors import AlterscopeError, Reason
from alterscope_services.commands.options import Host, Port

PublicUrl = Annotated[
    str | None, typer.Option(help="The address that users open, such as a proxy's: https://host/path.")
]


def view(
    port: Port = 8050,
    host: Host = "127.0.0.1",
    model: Annotated[
        list[Path] | None, typer.Option(help="A further bundle's folder; repeat for more.")
    ] = None,
    slides: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="A folder of whole slides to look through."),
    ] = None,
    results: Annotated[
        list[Path] | None,
        typer.Option(
            exists=True, file_okay=False, help="A folder of saved scans and audits; repeat for more."
        ),
    ] = None,
    server: Server = None,
    public_url: PublicUrl = None,
) -> None:
    """Explore explanations in a browser."""
    from alterscope_services.core.settings import read_settings
    from alterscope_services.frontends.viewer.app import create_viewer
    from alterscope_services.frontends.viewer.backend import Backend
    from alterscope_services.frontends.viewer.library import Library
    from alterscope_services.frontends.web import WebServer

    if server and model:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, "with --server, give the bundles to that server")
    web = WebServer(host, port, read_settings(), login=True, public_url=public_url)
    with tempfile.TemporaryDirectory() as scratch, Backend(server, model or []) as backend:
        viewer = create_viewer(backend, Library(slides, results or [], Path(scratch)))
        web.run(viewer, lambda: print_line(f"Open {web.url}/"))
