"""Each feature through each interface, on a small and a large input: make benchmark NAME=features."""

import http.client
import itertools
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import pydicom
from PIL import Image
from skimage.data import retina
from slides import write_slide

import alterscope
from alterscope.client import METHODS
from alterscope_services.classifier.scoring import run_classifier
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.core.engines.engine import Engines
from alterscope_services.core.settings import Settings
from pacs import Pacs, configure, gateway, send
from samples import dicom_file, dicom_image, encode
from support import COMMAND, Daemon, daemon, eventually, serve

NETWORKS = ("classifier", "encoder", "mapping", "synthesis", "prior", "gradient", "saliency")
DENSENET = """
import timeit, timm, torch
network, image = timm.create_model("densenet121").eval(), torch.rand(1, 3, 224, 224)
with torch.no_grad():
    print(sorted(timeit.repeat(lambda: network(image), number=1, repeat=21))[10])
"""


def seconds(call: Callable[[], object], repeats: int = 1) -> float:
    return median(timeit.repeat(call, number=1, repeat=repeats))


def row(*cells: object) -> None:
    print("|", " | ".join(f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells), "|", flush=True)


def measured_command(*arguments: object) -> tuple[float, float]:
    """The seconds of a command, and the most gigabytes that it and its services held together."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while True:
        try:
            assert process.wait(0.25) == 0
            return time.perf_counter() - start, peak / 1e9
        except psutil.TimeoutExpired:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children())))


def stages(server: Daemon) -> np.ndarray:
    groups = (NETWORKS, ("decode", "locate"))
    return np.array(
        [sum(server.metric("alterscope_stage_duration_seconds_sum", stage=s) for s in g) for g in groups]
    )


def split(server: Daemon, call: Callable[[], object]) -> list[object]:
    """A warm remote call's time; that of its networks, of decoding and the disc search; and the rest."""
    call()
    repeats = round(np.clip(2 / seconds(call), 1, 50))
    before, total = stages(server), timeit.timeit(call, number=repeats) / repeats
    networks, reading = (stages(server) - before) / repeats
    rest = total - networks - reading
    return [total, networks, reading, f"{rest * 1000:.0f} ms, {rest / total:.0%}"]


def single_images(client: alterscope.Client, server: Daemon, files: dict[str, Path]) -> None:
    remote, models = alterscope.connect(server.address), dict.fromkeys(files, "glaucoma") | {"tile": "colon"}
    row("call", "command", "viewer", "embedded", "remote", "networks", "decoding and disc", "the rest")
    with daemon("view", "--port", 0, "--server", server.address) as viewer:
        for feature, (name, path) in itertools.product(
            ("classify", "explain", "counterfactual"), files.items()
        ):
            here, there = (partial(getattr(c, feature), path, models[name]) for c in (client, remote))
            page = partial(post, viewer, f"/api/{feature}?model={models[name]}&method=scim", path)
            here(), page()
            output = ("-o", path.parent / "out", "--force")
            command = measured_command(feature, path, "--model", models[name], *output)[0]
            row(f"{feature}, {name}", command, seconds(page, 3), seconds(here, 5), *split(server, there))
    row("call", "remote", "networks", "decoding and disc", "the rest")
    for name, path in files.items():
        for method in METHODS[1:]:
            row(
                f"{method}, {name}",
                *split(server, partial(remote.explain, path, models[name], method=method)),
            )
        row(f"reconstruct, {name}", *split(server, partial(remote.reconstruct, path, models[name])))
        file = dicom_file(dicom_image(np.asarray(Image.open(path))))
        for feature in ("classify", "explain"):
            call = partial(getattr(remote, feature), file, models[name], dicom=True)
            row(f"{feature} with DICOM in and out, {name}", *split(server, call))
    for feature in ("generate", "mix_styles", "atlas"):
        row(feature, *split(server, partial(getattr(remote, feature), "colon")))


def post(viewer: Daemon, route: str, path: Path) -> None:
    connection = http.client.HTTPConnection(viewer.find(r"//([^/]+)"))
    connection.request("POST", route, path.read_bytes())
    assert b'"result"' in connection.getresponse().read()


def through_the_gateway(server: Daemon, work: Path, side: int, count: int) -> None:
    """The sender and the receiver share the cores, and count against the gateway."""
    pixels, pacs = np.asarray(Image.fromarray(retina()).resize((side, side))), Pacs()
    images = [dicom_image(pixels) for _ in range(count + 1)]
    files = [dicom_file(image) for image in images]
    with alterscope.connect(server.address) as client:
        objects = len(client.explain(files[0], "glaucoma", dicom=True).dicom)
        direct = seconds(lambda: [client.explain(file, "glaucoma", dicom=True) for file in files[1:]])
    rules = [{"model": "glaucoma", "send_to": ["pacs"]}]
    with gateway(configure(work, {"pacs": pacs.port}, rules, orchestrator=server.address)) as door:

        def pass_through(batch: list[pydicom.Dataset], done: int) -> None:
            send(door.address, *batch)
            eventually(lambda: len(pacs.received) == objects * done)

        pass_through(images[:1], 1)
        routed = seconds(lambda: pass_through(images[1:], count + 1))
    pacs.stop()
    row(
        f"SCIM of {count} DICOM photographs of {side} px",
        direct / count,
        routed / count,
        f"{routed / direct - 1:+.1%}",
    )


def in_bulk(tiles: list[np.ndarray], work: Path) -> None:
    bundle, engines, batch = Catalog().named("colon"), Engines(Settings()), np.stack(tiles * 2)
    run_classifier(engines, bundle, batch)
    one = seconds(lambda: run_classifier(engines, bundle, batch), 5) / len(batch)
    row("command", "seconds", "the engine alone", "share of its throughput", "GB")
    for count in (1, 100, 1000):
        (work / str(count)).mkdir()
        for index in range(count):
            (work / f"{count}/{index}.jpg").write_bytes(encode(tiles[index % len(tiles)], "JPEG", quality=95))
        took, memory = measured_command("classify", work / str(count), "--model", "colon")
        row(f"classify, {count} tiles", took, count * one, f"{count * one / took:.0%}", memory)
    for side in (15_811, 50_000):
        write_slide(work / "slide.tif", side, tiles)
        options = ("--model", "colon", "--model-mpp", 1, "--top", 0, "--force", "-o", work / "scan")
        took, memory = measured_command("scan", work / "slide.tif", *options)
        count = len((work / "scan/tiles.csv").read_text().splitlines()) - 1
        row(f"scan, {side} px square, {count} tiles", took, count * one, f"{count * one / took:.0%}", memory)


def main(work: Path, parts: list[str]) -> None:
    files = {"tile": work / "tile.png", "2 megapixels": work / "eye.jpg", "50 megapixels": work / "large.jpg"}
    Image.fromarray(retina()).save(files["2 megapixels"], quality=95)
    Image.fromarray(retina()).resize((7072, 7072)).save(files["50 megapixels"], quality=95)
    with alterscope.local() as client, serve() as server:
        labels = ("benign", "adenocarcinoma") * 8
        tiles = [
            client.generate("colon", label=label, seed=seed).image for seed, label in enumerate(labels, 100)
        ]
        Image.fromarray(tiles[0]).save(files["tile"])
        if "calls" in parts:
            row(
                "one eager DenseNet121 pass", float(subprocess.check_output([sys.executable, "-c", DENSENET]))
            )
            row(
                "import alterscope",
                seconds(lambda: subprocess.run([sys.executable, "-c", "import alterscope"]), 5),
            )
            row(
                "alterscope --help",
                seconds(lambda: subprocess.run([COMMAND, "--help"], capture_output=True), 5),
            )
            single_images(client, server, files)
            for model, image in (("colon", tiles[0]), ("glaucoma", retina())):
                for method in METHODS:
                    client.explain(image, model, method=method, samples=4)
            row(
                "GB of the embedded server after every method",
                psutil.Process().children()[0].memory_info().rss / 1e9,
            )
        if "gateway" in parts:
            row("seconds for each image", "SDK", "gateway", "added")
            through_the_gateway(server, work, 1411, 30)
            through_the_gateway(server, work, 7072, 3)
    if "bulk" in parts:
        in_bulk(tiles, work)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:] or ["calls", "gateway", "bulk"])
