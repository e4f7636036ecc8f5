"""`alterscope view`."""

from pathlib import Path
from typing import Annotated

import typer

import alterscope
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
    server: Server = None,
    public_url: PublicUrl = None,
) -> None:
    """Explore explanations in a browser."""
    from alterscope_services.core.settings import read_settings
    from alterscope_services.frontends.viewer.app import create_viewer
    from alterscope_services.frontends.web import WebServer

    if server and model:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, "with --server, give the bundles to that server")
    web = WebServer(host, port, read_settings(), login=True, public_url=public_url)
    with alterscope.connect(server) if server else alterscope.local(model or ()) as client:
        web.run(create_viewer(alterscope.aio.Client(client)), lambda: print_line(f"Open {web.url}/"))
