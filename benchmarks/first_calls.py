"""What a newcomer waits for, and a warm counterfactual: make benchmark NAME=first_calls."""

import os
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import fmean, median

import typer
from PIL import Image
from skimage.data import retina
from timing import drawn_tiles, measured_command, row, seconds, unit, updates

import alterscope
from samples import encode
from support import Daemon, daemon


def first_picture(viewer: Daemon, tile: bytes) -> float:
    start = time.perf_counter()
    lines = updates(viewer, "/api/counterfactual?model=colon", tile)
    return min([time.perf_counter() - start for line in lines if line.keys() & {"preview", "result"}])


def measure(work: Path, tiny: bool) -> None:
    one, repeats = unit(tiny), 1 if tiny else 3
    row("work", "seconds", f"units of {one:.3f} s")

    def report(name: str, took: float) -> None:
        row(name, took, round(took / one))

    with alterscope.local() as client:
        tiles = drawn_tiles(client, 1 if tiny else 12)
        if not tiny:
            client.counterfactual(tiles[0], "colon", seed=1)
        report(
            "warm counterfactual", fmean(seconds(partial(client.counterfactual, t, "colon")) for t in tiles)
        )
    with daemon("view", "--port", 0) as viewer:
        report("its first picture in the viewer", median(first_picture(viewer, encode(t)) for t in tiles))

    images = {"colon": tiles[0]} if tiny else {"colon": tiles[0], "glaucoma": retina()}
    for model, image in images.items():
        Image.fromarray(image).save(work / "image.png")
        for command in ("explain", "counterfactual"):
            arguments = (command, work / "image.png", "--model", model, "-o", work / "out", "--force")
            report(
                f"alterscope {command}, {model}",
                median(measured_command(*arguments)[0] for _ in range(repeats)),
            )
    with alterscope.local() as client:
        report(
            "a process's first atlas", seconds(lambda: client.atlas("colon", samples=20 if tiny else None))
        )
    assert not any((work / "cache").rglob("*.onnx")), "a later call found what an earlier one exported"


def main(tiny: bool = False) -> None:
    with tempfile.TemporaryDirectory() as work:
        os.environ["ALTERSCOPE_CACHE"] = f"{work}/cache"
        measure(Path(work), tiny)


if __name__ == "__main__":
    typer.run(main)
