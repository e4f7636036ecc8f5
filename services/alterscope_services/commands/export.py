"""`alterscope export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from alterscope.cli.output import print_line
from alterscope.errors import AlterscopeError, Reason
from alterscope_services.commands.options import BundleName


def export(
    bundle: BundleName,
    kind: Annotated[
        Literal["onnx", "torchscript", "tensorrt", "triton", "graphs"],
        typer.Option("--format", help="`triton` is a model repository, and `graphs` serve without torch."),
    ] = "onnx",
    output: Annotated[Path, typer.Option("--output", "-o", help="Several bundles may share it.")] = Path(
        "exports"
    ),
    plugins: Annotated[bool, typer.Option("--plugins", help="For tensorrt: use our GPU kernels.")] = False,
) -> None:
    """Write a bundle's networks for another engine, or for a server without torch."""
    from alterscope_services.core.bundles.catalog import open_model
    from alterscope_services.core.settings import read_settings
    from alterscope_services.offline.exporting.formats import export_bundle
    from alterscope_services.offline.exporting.graphs import export_graphs

    if plugins and kind != "tensorrt":
        raise AlterscopeError(Reason.INVALID_ARGUMENT, "--plugins goes with --format tensorrt")
    model = open_model(bundle)
    if model.manifest.classifier and model.classifier.library == "onnx":
        print_line("The classifier came as ONNX, and stays on ONNX Runtime.")
    if kind == "graphs":
        written = export_graphs(model, output)
    else:
        written = export_bundle(model, kind, output, plugins, read_settings())
    for path, gap in written:
        print_line(f"Wrote {path}; it differs from PyTorch by {gap:.1e}.")
