"""The gateway beside the SDK, and with more replicas: make benchmark NAME=gateway_speed.

The sender and the PACS share the cores, and count against the gateway.
"""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pydicom
import typer
from PIL import Image
from skimage.data import retina
from timing import drawn_tiles, row, seconds

import alterscope
from pacs import Pacs, configure, gateway, held, send
from samples import dicom_file, dicom_image
from slide_samples import dicom_slide
from support import eventually, serve


def photographs(side: int, count: int) -> list[pydicom.Dataset]:
    pixels = np.asarray(Image.fromarray(retina()).resize((side, side)))
    return [dicom_image(pixels) for _ in range(count)]


def routed(address: str, rule: dict, instances: list[pydicom.Dataset], warming: int = 1) -> float:
    """The seconds for each instance after the first few, until the PACS has all its results."""
    pacs, rules = Pacs(), [rule | {"send_to": ["pacs"]}]
    with (
        tempfile.TemporaryDirectory() as work,
        gateway(
            configure(Path(work), {"pacs": pacs.port}, rules, orchestrator=address, series_quiet_seconds=0.1)
        ) as door,
    ):

        def pass_through(start: int, end: int) -> None:
            send(door.address, *instances[start:end])
            eventually(lambda: len(pacs.received) >= end and not held(Path(work)), 600)

        pass_through(0, warming)
        took = seconds(lambda: pass_through(warming, len(instances)))
    pacs.stop()
    return took / (len(instances) - warming)


def beside_the_sdk(address: str, side: int, count: int) -> None:
    images = photographs(side, count + 1)
    files = [dicom_file(image) for image in images]
    with alterscope.connect(address) as client:
        client.explain(files[0], "glaucoma", dicom=True)
        direct = seconds(lambda: [client.explain(file, "glaucoma", dicom=True) for file in files[1:]]) / count
    row(f"SCIM of {count} photographs of {side} px", direct, routed(address, {"model": "glaucoma"}, images))


def slides(address: str, across: int) -> None:
    with alterscope.connect(address) as client:
        pixels = np.tile(np.hstack(drawn_tiles(client, 2)), (across, across // 2, 1))
    instances = [dicom_slide(pixels, 1, (1,))[0] for _ in range(2)]
    rule = {"model": "colon", "pipeline": "scan", "model_mpp": 1, "top": 0}
    row(f"a slide of {across**2} tiles", "", routed(address, rule, instances))


def replicas(count: int, images: int) -> None:
    with ExitStack() as stack:
        cores, addresses = os.sched_getaffinity(0), []
        for core in sorted(cores)[:count]:
            os.sched_setaffinity(0, {core})  # which the replica inherits; else a lone one fills every core
            addresses.append(stack.enter_context(serve(ALTERSCOPE_THREADS=1)).address)
        os.sched_setaffinity(0, cores)
        instances = photographs(1411, count + images)
        row(count, 60 / routed(f"ipv4:{','.join(addresses)}", {"model": "glaucoma"}, instances, count))


def main(tiny: bool = False) -> None:
    row("seconds for each", "SDK", "gateway")
    with serve() as server:
        for side, count in [(700, 1)] if tiny else [(1411, 20), (7072, 3)]:
            beside_the_sdk(server.address, side, count)
        for across in [2] if tiny else [8, 26]:
            slides(server.address, across)
    row("replicas of one core", "photographs a minute")
    for count in [1] if tiny else range(1, min(4, os.process_cpu_count() or 1) + 1):
        replicas(count, 1 if tiny else 24)


if __name__ == "__main__":
    typer.run(main)
