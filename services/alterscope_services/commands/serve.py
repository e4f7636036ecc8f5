"""`alterscope serve`."""

import signal
import threading
from pathlib import Path
from typing import Annotated, Literal

import typer

from alterscope.errors import AlterscopeError, Reason

GRACE_SECONDS = 25
METRICS_OFFSET = 1000

Service = Literal["orchestrator", "classifier", "explainer", "generator", "encoder"]


def serve(
    service: Annotated[Service | None, typer.Argument(help="Default: all five, in this process.")] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: 50051 to 50055; 0 is any.")
    ] = None,
    metrics_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: the port plus 1000.")
    ] = None,
    model: Annotated[
        list[Path] | None, typer.Option(help="A further bundle's folder; repeat for more.")
    ] = None,
) -> None:
    """Serve on loopback until stopped."""
    from prometheus_client import start_http_server

    from alterscope_services.bundles.catalog import Catalog
    from alterscope_services.serving.server import HOST, start_server
    from alterscope_services.settings import PORTS, read_settings

    stopped = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopped.set())
    port = PORTS[service or "orchestrator"] if port is None else port
    if metrics_port is None:
        metrics_port = port and port + METRICS_OFFSET
    server = start_server(service, Catalog(model or ()), read_settings(), port)
    try:
        try:
            metrics, _ = start_http_server(metrics_port, HOST)
        except (OSError, OverflowError) as error:
            raise AlterscopeError(
                Reason.UNAVAILABLE,
                f"can't serve metrics on port {metrics_port} ({error}); pass --metrics-port",
            ) from None
        where = f"{HOST}:{server.port}, with metrics at http://{HOST}:{metrics.server_port}/metrics"
        typer.echo(f"Serving {service or 'all five services'} on {where}")
        stopped.wait()
    finally:
        server.stop(GRACE_SECONDS)
