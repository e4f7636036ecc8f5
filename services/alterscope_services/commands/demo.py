"""`alterscope demo`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image

import alterscope
from alterscope.cli.output import print_line, progress_bar
from alterscope.client import OnProgress
from alterscope.files import write_atomically

CLASSES = ["benign", "adenocarcinoma"]
TILES = 40  # to train the planted model on, and as many again to audit it on


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to save.")] = Path("demo"),
) -> None:
    """Catch a planted shortcut, explain the bundled models, and write the files of the manual's examples."""
    from alterscope_services.offline.examples import write_eye, write_slide, write_tiles

    with alterscope.local() as client, progress_bar() as progress:
        tiles = []
        for seed in range(2 * TILES):
            progress("Drawing tiles", seed / (2 * TILES))
            tiles.append(Image.fromarray(client.generate("colon", label=CLASSES[seed % 2], seed=seed).image))
        write_tiles({CLASSES[0]: tiles[::2], CLASSES[1]: tiles[1::2]}, output / "tiles")
        if find_spec("torch"):
            audit = _audit_a_planted_model(tiles, progress, output)
            print_line(f"A model that sees only pen dots. {audit.summary} {audit.save(output / 'audit')}")
        else:
            print_line(
                "The model that sees only pen dots is left out, since training it needs the [cpu] extra."
            )
        tile = client.generate("colon", label="benign", seed=0)
        write_atomically(output / "tile.png", tile.png)
        counterfactual = client.counterfactual(tile.png, "colon", progress=progress)
        print_line(
            f"A synthetic tile. {counterfactual.summary} {counterfactual.save(output / 'counterfactual')}"
        )
        write_eye(output)
        explanation = client.explain(output / "eye.jpg", "glaucoma", progress=progress)
        print_line(f"A fundus photograph. {explanation.summary} {explanation.save(output / 'scim')}")
        write_slide(client, output / "slide.tif")
        print_line(f"The manual's examples run in {output}.")


def _audit_a_planted_model(tiles: list[Image.Image], progress: OnProgress, output: Path) -> alterscope.Audit:
    from alterscope_services.offline.examples import write_tiles
    from alterscope_services.offline.planting import TRANSFORM, dotted, train_on_dots

    rng = np.random.default_rng(0)
    module = train_on_dots(tiles[:TILES], rng)
    cancers = [dotted(tile, rng) for tile in tiles[TILES + 1 :: 2]]
    write_tiles({CLASSES[0]: tiles[TILES::2], CLASSES[1]: cancers}, output / "dotted")
    with alterscope.wrap(module, TRANSFORM, classes=CLASSES) as model:
        model.save(output / "dot-model", force=True)
        audit: alterscope.Audit = model.audit(output / "dotted", progress=progress)
    return audit
