"""`alterscope demo`."""

from pathlib import Path
from typing import Annotated

import typer

import alterscope
from alterscope.cli.output import print_line, progress_bar


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to save.")] = Path("demo"),
) -> None:
    """Run both pipelines on pictures that need no download."""
    from skimage.data import retina

    with alterscope.local() as client, progress_bar() as progress:
        tile = client.generate("colon", label="benign", seed=0)
        tile.save(output / "tile")
        counterfactual = client.counterfactual(tile.png, "colon", progress=progress)
        print_line(
            f"A synthetic tile. {counterfactual.summary} {counterfactual.save(output / 'counterfactual')}"
        )
        explanation = client.explain(retina(), "glaucoma", progress=progress)
        print_line(f"A fundus photograph. {explanation.summary} {explanation.save(output / 'scim')}")
