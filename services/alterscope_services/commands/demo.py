"""`alterscope demo`."""

from pathlib import Path
from typing import Annotated

import typer

import alterscope
from alterscope.cli.output import print_line, progress_bar
from alterscope.client import OnProgress

CLASSES = ["benign", "adenocarcinoma"]
TILES = 40  # to train the planted model on, and as many again to audit it on


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to save.")] = Path("demo"),
) -> None:
    """Catch a planted shortcut, and explain the bundled models. It needs no data and no download."""
    from skimage.data import retina

    with alterscope.local() as client, progress_bar() as progress:
        audit = _audit_a_planted_model(client, progress)
        print_line(f"A model that sees only pen dots. {audit.summary} {audit.save(output / 'audit')}")
        tile = client.generate("colon", label="benign", seed=0)
        tile.save(output / "tile")
        counterfactual = client.counterfactual(tile.png, "colon", progress=progress)
        print_line(
            f"A synthetic tile. {counterfactual.summary} {counterfactual.save(output / 'counterfactual')}"
        )
        explanation = client.explain(retina(), "glaucoma", progress=progress)
        print_line(f"A fundus photograph. {explanation.summary} {explanation.save(output / 'scim')}")


def _audit_a_planted_model(client: alterscope.Client, progress: OnProgress) -> alterscope.Audit:
    import numpy as np
    from PIL import Image

    from alterscope.cohorts import Member
    from alterscope_services.offline.planting import TRANSFORM, dotted, train_on_dots

    rng = np.random.default_rng(0)
    tiles = []
    for seed in range(2 * TILES):
        progress("Drawing tiles", seed / (2 * TILES))
        tiles.append(Image.fromarray(client.generate("colon", label=CLASSES[seed % 2], seed=seed).image))
    module = train_on_dots(tiles[:TILES], rng)
    cohort = [
        Member(dotted(tile, rng) if n % 2 else tile, f"synthetic-{n}", CLASSES[n % 2])
        for n, tile in enumerate(tiles[TILES:])
    ]
    with alterscope.wrap(module, TRANSFORM, classes=CLASSES) as model:
        audit: alterscope.Audit = model.audit(cohort, progress=progress)
    return audit
