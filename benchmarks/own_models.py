"""One network through `wrap`, as a saved bundle and as an ONNX file: make benchmark NAME=own_models."""

import tempfile
from functools import partial
from pathlib import Path

import timm
import torch
import typer
from PIL import Image
from skimage.data import retina
from timing import measured_command, row, seconds
from torchvision.transforms import Compose, Normalize, Resize, ToTensor

import alterscope

METHODS = {"gradcam": None, "gradients": None, "integrated_gradients": 12}  # and their samples


def measure(work: Path, tiny: bool) -> None:
    module = timm.create_model("test_resnet" if tiny else "resnet18", num_classes=2).eval()
    transform = Compose([Resize((224, 224)), ToTensor(), Normalize(0.5, 0.5)])
    methods = {"gradients": None} if tiny else METHODS
    images = {side: work / f"{side}.jpg" for side in ([224] if tiny else [224, 7072])}
    for side, path in images.items():
        Image.fromarray(retina()).resize((side, side)).save(path)
    (work / "background").mkdir()
    for turn in range(4):
        Image.fromarray(retina()).resize((224, 224)).rotate(20 * turn).save(work / f"background/{turn}.png")
    torch.onnx.export(
        module, (torch.zeros(1, 3, 224, 224),), work / "m.onnx", external_data=False, verbose=False
    )
    options = ("--classes", "a,b", "--mean", 0.5, "--std", 0.5, "--background", work / "background")
    row(
        "importing it",
        measured_command("import", "classifier", work / "m.onnx", *options, "-o", work / "onnx")[0],
    )

    with alterscope.wrap(module, transform, classes=["a", "b"]) as wrapped:
        wrapped.save(work / "saved")
        with alterscope.local([work / "saved", work / "onnx"]) as client:
            ways = [wrapped.explain, *(partial(client.explain, model=name) for name in ("saved", "onnx"))]
            row("call", "wrap", "its saved bundle", "imported from ONNX")
            for method, samples in methods.items():
                for side, path in images.items():
                    asked = {"method": method, "samples": samples, "allow_out_of_domain": True}
                    calls = [partial(way, path, **asked) for way in ways]
                    for call in reversed(calls):
                        call()
                    wrapped._client.engines.upgrades.wait()
                    row(f"{method}, {side} px", *(seconds(call, 5) for call in calls))


def main(tiny: bool = False) -> None:
    with tempfile.TemporaryDirectory() as work:
        measure(Path(work), tiny)


if __name__ == "__main__":
    typer.run(main)
