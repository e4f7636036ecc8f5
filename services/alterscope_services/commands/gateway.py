"""`alterscope gateway`."""

from pathlib import Path
from typing import Annotated

import typer

from alterscope.cli.output import print_line


def gateway(
    config: Annotated[Path, typer.Option(help="A TOML file.")],
    status: Annotated[bool, typer.Option("--status", help="Print what the spool holds, and exit.")] = False,
    retry: Annotated[
        bool, typer.Option("--retry", help="Queue the images set aside again, and exit.")
    ] = False,
) -> None:
    """Receive images from a PACS, and send the results back into their studies."""
    from alterscope_services.core.configuration import read_configuration
    from alterscope_services.frontends.gateway.config import Config
    from alterscope_services.frontends.gateway.spool import Spool

    checked = read_configuration(config, Config)
    if not (status or retry):
        from alterscope_services.core.serving.process import run_as_daemon
        from alterscope_services.frontends.gateway.daemon import run_gateway

        return run_gateway(checked, run_as_daemon(), print_line)
    spool = Spool(checked.spool)
    aside = spool.jobs("aside")
    print_line(f"{len(spool.jobs('queue'))} queued, {len(aside)} set aside")
    for outbox in sorted(spool.folder.glob("outbox/*")):
        print_line(f"{len(list(outbox.iterdir()))} to deliver to {outbox.name}")
    for job in aside:
        print_line(f"{job.name}{', queued again' * retry}: {job.reason}")
        if retry:
            spool.retry(job)
