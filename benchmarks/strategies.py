"""The three searches on the same tiles and networks: make benchmark NAME=strategies ARGS=COLON_DATA."""

import time
from pathlib import Path

import numpy as np
import typer

import alterscope
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.core.imaging.change import ssim
from alterscope_services.core.imaging.jpeg import disturb
from alterscope_services.offline.datasets.dataset import at_most, read_dataset
from alterscope_services.offline.evaluation.observers import Judge

TILES = 20
JUDGE_TILES = 240


def main(folder: Path, tiny: bool = False) -> None:
    bundle = Catalog().named("colon")
    data, how = read_dataset(folder, bundle.classes), bundle.classifier.preprocessing
    tiles = at_most(1 if tiny else TILES, data.test)
    fitting = at_most(4 if tiny else JUDGE_TILES, data.train)
    judge = Judge((example.pixels(how) for example in fitting), [example.label for example in fitting])
    brief = {"samples": 1, "frames": 2, "alternatives": 0} if tiny else {}
    print("| strategy | turns | after JPEG and a turn | the judge agrees | SSIM | seconds |")
    with alterscope.local() as client:
        client.counterfactual(data.train[0].path, "colon", **brief)
        for strategy in ("minimal", "sample", "eigenfind"):
            start = time.perf_counter()
            results = [client.counterfactual(e.path, "colon", strategy=strategy, **brief) for e in tiles]
            seconds = (time.perf_counter() - start) / len(tiles)
            rows = [
                (
                    r.found,
                    client.classify(disturb(r.image), "colon", allow_out_of_domain=True).label == r.target,
                    bundle.classes[judge(r.image)] == r.target,
                    ssim(r.original, r.image),
                )
                for r in results
            ]
            turns, holds, agrees, similarity = np.mean(rows, 0)
            print(
                f"| {strategy} | {turns:.0%} | {holds:.0%} | {agrees:.0%} | {similarity:.2f} | {seconds:.2f}"
            )


if __name__ == "__main__":
    typer.run(main)
