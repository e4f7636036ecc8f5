"""`alterscope serve`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from alterscope.errors import AlterscopeError, Reason

GRACE_SECONDS = 25
METRICS_OFFSET = 1000
HEALTH_OFFSET = 2000

Service = Literal["orchestrator", "classifier", "explainer", "generator", "encoder"]


def serve(
    service: Annotated[Service | None, typer.Argument(help="Default: all five, in this process.")] = None,
    host: Annotated[str, typer.Option(help="Beyond loopback it needs TLS and authentication.")] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: 50051 to 50055; 0 is any.")
    ] = None,
    metrics_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: the port plus 1000.")
    ] = None,
    health_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: the port plus 2000.")
    ] = None,
    model: Annotated[
        list[Path] | None,
        typer.Option(envvar="ALTERSCOPE_MODELS", help="A further bundle's folder; repeat for more."),
    ] = None,
    bundled: Annotated[
        bool, typer.Option(envvar="ALTERSCOPE_BUNDLED", help="Whether to serve the bundled models too.")
    ] = True,
) -> None:
    """Serve until stopped."""
    from prometheus_client import REGISTRY

    from alterscope_services.app.server import Server
    from alterscope_services.core.bundles.catalog import Catalog
    from alterscope_services.core.serving.metrics import GpuMemory
    from alterscope_services.core.serving.probes import Probes, address
    from alterscope_services.core.serving.process import run_as_daemon, wait_until
    from alterscope_services.core.settings import PORTS, read_settings

    def beside(given: int | None, offset: int) -> int:
        return given if given is not None else port + offset if port and port + offset < 2**16 else 0

    stopped, settings = run_as_daemon(), read_settings()
    if not (bundled or model or settings.store):
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, "with --no-bundled there is no model to serve; give one with --model"
        )
    port = PORTS[service or "orchestrator"] if port is None else port
    server = Server(service, Catalog(model or (), settings.store, with_shipped=bundled), settings, port, host)
    probes = Probes(host, beside(health_port, HEALTH_OFFSET), beside(metrics_port, METRICS_OFFSET))
    server.warm()
    if settings.device == "cuda" and service != "orchestrator":
        REGISTRY.register(GpuMemory())
    server.start()
    probes.set_ready(True)
    typer.echo(f"Serving {service or 'all five services'} on {address(host, server.port)}, with {probes}")
    wait_until(stopped)
    probes.set_ready(False)
    server.stop(GRACE_SECONDS)
