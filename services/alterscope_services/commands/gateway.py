"""`alterscope gateway`."""

from pathlib import Path
from typing import Annotated

import typer

from alterscope.cli.output import print_line


def gateway(
    config: Annotated[
        Path, typer.Option(help="The gateway's TOML file: its spool, senders, destinations and rules.")
    ],
    status: Annotated[
        bool, typer.Option("--status", help="Print what waits, and each image that was set aside, and exit.")
    ] = False,
    retry: Annotated[
        bool, typer.Option("--retry", help="Queue the images that were set aside again, and exit.")
    ] = False,
    forget: Annotated[
        bool,
        typer.Option(
            "--forget", help="Forget which images are finished, so that a resent one is analysed, and exit."
        ),
    ] = False,
) -> None:
    """Receive images from a PACS, and send the results back into their studies."""
    if not (status or retry or forget):
        from alterscope_services.core.serving.process import run_as_daemon
        from alterscope_services.frontends.gateway.daemon import run_gateway

        return run_gateway(config, run_as_daemon(), print_line)

    from alterscope_services.core.configuration import read_configuration
    from alterscope_services.frontends.gateway.config import Config
    from alterscope_services.frontends.gateway.spool import Spool
    from alterscope_services.frontends.gateway.status import describe, summarise

    folder = read_configuration(config, Config).spool
    if not folder.exists():  # a new one would hide a mistyped path, and under sudo shut the gateway out
        return print_line(f"0 queued, 0 set aside: no gateway has made the spool {folder} yet")
    spool = Spool(folder)
    for line in summarise(spool):
        print_line(line)
    for job in [job for job in spool.jobs("aside") if job.is_whole]:
        if retry:
            print_line(f"{describe(job)}, queued again: {job.reason}")
            spool.retry(job)
        else:
            print_line(f"{describe(job)}: {job.reason}")
    if forget:
        spool.forget_repeats()
        print_line("An image that is sent again will now be analysed, and its results delivered, again.")
