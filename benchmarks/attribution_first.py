"""A new process's first Grad-CAM through `wrap`, beside pytorch-grad-cam's; and later calls."""

import json
import os
import subprocess
import sys
import tempfile

import typer

SETUP = """
import json, statistics, time, timeit
start = time.perf_counter()
import numpy, torchvision
from PIL import Image
module = torchvision.models.get_model("{arch}", num_classes=2).eval()
transform = torchvision.models.get_model_weights("{arch}").DEFAULT.transforms()
image = Image.fromarray(numpy.random.default_rng(0).integers(256, size=(300, 300, 3), dtype="uint8"))
"""
OURS = """
import alterscope
model = alterscope.wrap(module, transform)
explain = lambda: model.explain(image, method="gradcam").overlay
settle = model._client.engines.upgrades.wait
"""
PEER = """
from pytorch_grad_cam import GradCAM
cam = GradCAM(module, [module.get_submodule("{layer}")])
explain = lambda: cam(transform(image)[None], targets=None)
settle = lambda: None
"""
MEASURE = """
explain()
first, first_cpu = time.perf_counter() - start, time.process_time()
settle()
later = statistics.median(timeit.repeat(explain, number=1, repeat=7))
print(json.dumps([first, first_cpu, later]))
"""


def measure(script: str) -> list[float]:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"ALTERSCOPE_CACHE": cache}
        return json.loads(subprocess.check_output([sys.executable, "-c", script], env=environment))


def main(arch: str = "resnet50", layer: str = "layer4", tiny: bool = False) -> None:
    arch = "resnet18" if tiny else arch
    ours, peer = (measure((SETUP + own + MEASURE).format(arch=arch, layer=layer)) for own in (OURS, PEER))
    for name, mine, theirs in zip(("first", "first, in CPU time", "later"), ours, peer, strict=True):
        print(
            f"| {arch} | {name} | ours {mine:.3f} s | peer {theirs:.3f} s | {mine / theirs:.2f} of its time |"
        )


if __name__ == "__main__":
    typer.run(main)
