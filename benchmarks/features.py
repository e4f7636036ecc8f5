"""Each feature through each interface, on a small and a large input: make benchmark NAME=features."""

import itertools
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import typer
from PIL import Image
from skimage.data import retina
from timing import TINY, drawn_tiles, measured_command, post, row, seconds, unit

import alterscope
from alterscope import Client
from alterscope.client import METHODS
from samples import dicom_file, dicom_image
from support import COMMAND, Daemon, daemon, serve

FEATURES = ("classify", "explain", "counterfactual")
NETWORKS = ("classifier", "encoder", "mapping", "synthesis", "prior", "gradient", "saliency")


def stages(server: Daemon) -> np.ndarray:
    groups = (NETWORKS, ("decode", "locate"))
    return np.array(
        [sum(server.metric("alterscope_stage_duration_seconds_sum", stage=s) for s in g) for g in groups]
    )


def split(server: Daemon, call: Callable[[], object]) -> list[object]:
    """A warm remote call's time; that of its networks, of decoding and the disc search; and the rest."""
    repeats = 1 if TINY else round(np.clip(0.5 / seconds(call), 1, 20))
    before, total = stages(server), timeit.timeit(call, number=repeats) / repeats
    networks, reading = (stages(server) - before) / repeats
    rest = total - networks - reading
    if rest < 0:
        return [total, "side by side", reading, ""]
    return [total, networks, reading, f"{rest * 1000:.0f} ms, {rest / total:.0%}"]


def model_of(name: str) -> str:
    return "colon" if name == "tile" else "glaucoma"


def interfaces(
    client: Client, remote: Client, server: Daemon, files: dict[str, Path], features: tuple
) -> None:
    row("call", "command", "viewer", "embedded", "remote", "networks", "decoding and disc", "the rest")
    with daemon("view", "--port", 0, "--server", server.address) as viewer:
        for feature, (name, path) in itertools.product(features, files.items()):
            here, there = (partial(getattr(c, feature), path, model_of(name)) for c in (client, remote))
            page = partial(
                post, viewer, f"/api/{feature}?model={model_of(name)}&method=scim", path.read_bytes()
            )
            here(), page()
            output = ("-o", path.parent / "out", "--force")
            command = measured_command(feature, path, "--model", model_of(name), *output)[0]
            row(f"{feature}, {name}", command, seconds(page), seconds(here, 3), *split(server, there))


def others(remote: Client, server: Daemon, files: dict[str, Path], methods: tuple) -> None:
    row("call", "remote", "networks", "decoding and disc", "the rest")
    for name, path in files.items():
        for method in methods:
            row(
                f"{method}, {name}",
                *split(server, partial(remote.explain, path, model_of(name), method=method)),
            )
        row(f"reconstruct, {name}", *split(server, partial(remote.reconstruct, path, model_of(name))))
        file = dicom_file(dicom_image(np.asarray(Image.open(path))))
        for feature in ("classify", "explain"):
            call = partial(getattr(remote, feature), file, model_of(name), dicom=True)
            row(f"{feature} with DICOM in and out, {name}", *split(server, call))
    for feature in ("generate", "mix_styles"):
        row(feature, *split(server, partial(getattr(remote, feature), "colon")))


def measure(work: Path, tiny: bool) -> None:
    files = {"tile": work / "tile.png"}
    if not tiny:
        files |= {"2 megapixels": work / "eye.jpg", "50 megapixels": work / "large.jpg"}
        Image.fromarray(retina()).save(files["2 megapixels"], quality=95)
        Image.fromarray(retina()).resize((7072, 7072)).save(files["50 megapixels"], quality=95)
    row("one eager DenseNet121 pass", unit(tiny))
    row("import alterscope", seconds(lambda: subprocess.run([sys.executable, "-c", "import alterscope"]), 3))
    row("alterscope --help", seconds(lambda: subprocess.run([COMMAND, "--help"], capture_output=True), 3))
    with alterscope.local() as client, serve() as server, alterscope.connect(server.address) as remote:
        Image.fromarray(drawn_tiles(client, 1)[0]).save(files["tile"])
        interfaces(client, remote, server, files, FEATURES[:1] if tiny else FEATURES)
        others(remote, server, files, METHODS[1:2] if tiny else METHODS[1:])


def main(tiny: bool = False) -> None:
    with tempfile.TemporaryDirectory() as work:
        measure(Path(work), tiny)


if __name__ == "__main__":
    typer.run(main)
