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
        print_line(
            f"A model whose cancer tiles bore a pen dot. {audit.summary} {audit.save(output / 'audit')}"
        )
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
    from alterscope_services.offline.planting import TRANSFORM, dotted, train_on

    rng = np.random.default_rng(0)
    labels = [seed % len(CLASSES) for seed in range(2 * TILES)]
    tiles = []
    for seed, label in enumerate(labels):
        progress("Drawing tiles", seed / len(labels))
        tile = Image.fromarray(client.generate("colon", label=CLASSES[label], seed=seed).image)
        tiles.append(dotted(tile, rng) if label else tile)
    module = train_on(tiles[:TILES], labels[:TILES])
    cohort = [Member(tiles[n], f"synthetic-{n}", CLASSES[labels[n]]) for n in range(TILES, len(tiles))]
    with alterscope.wrap(module, TRANSFORM, classes=CLASSES) as model:
        audit: alterscope.Audit = model.audit(cohort, progress=progress)
    return audit
