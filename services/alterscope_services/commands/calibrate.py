"""`alterscope calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from alterscope.cli.output import print_line
from alterscope_services.commands.options import About, BundleName, Data, Force, announce, origin
from alterscope_services.commands.train import read_weights


def calibrate(
    bundle: BundleName,
    data: Data,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The new bundle's folder. Default: NAME-calibrated.")
    ] = None,
    class_weights: Annotated[
        str, typer.Option(help="How common each class will be: A=9,B=1. Default: equally.")
    ] = "",
    about: About = None,
    force: Force = False,
) -> None:
    """Fit a bundle's thresholds, temperature and domain to a few dozen of your own labelled images."""
    from alterscope_services.core.bundles.catalog import open_model
    from alterscope_services.offline.datasets.dataset import order_weights
    from alterscope_services.offline.packaging.site import calibrate_bundle

    source = open_model(bundle)
    weights = order_weights(read_weights(class_weights), source.classes, source.classifier.task)
    output = output or Path(f"{source.name}-calibrated")
    written, figures = calibrate_bundle(source, data, weights, origin(about), output, force)
    for line in figures.splitlines():
        print_line(line)
    announce(written)
