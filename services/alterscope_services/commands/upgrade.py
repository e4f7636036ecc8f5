"""`alterscope upgrade`."""

from pathlib import Path
from typing import Annotated

import typer

from alterscope.cli.output import print_line
from alterscope_services.commands.options import announce


def upgrade(
    bundle: Annotated[Path, typer.Argument(help="A bundle's folder.")],
    images: Annotated[
        Path, typer.Argument(help="A folder of images like those it was trained on, of every class.")
    ],
) -> None:
    """Teach a bundle the colours and sharpness of real images, and what it relies on. Its hash changes."""
    from alterscope_services.audit.stored import read_caution
    from alterscope_services.core.bundles.bundle import Bundle
    from alterscope_services.offline.packaging.upgrade import upgrade_bundle

    upgraded = upgrade_bundle(Bundle.open(bundle), images)
    announce(upgraded)
    if caution := read_caution(upgraded):
        print_line(caution)
