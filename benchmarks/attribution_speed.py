"""Each method through the SDK, beside its peer, on bundles kept in a work folder."""

import subprocess
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Annotated

import numpy as np
import safetensors.torch
import timm
import typer
from peers import CAMS, Peers
from PIL import Image
from skimage.data import retina
from timing import services_peak

import alterscope
from alterscope_services.core.bundles.bundle import Bundle

ARCHITECTURES = ["densenet121.ra_in1k", "resnet50.a1_in1k", "vgg16.tv_in1k"]
METHODS = ("cam", "gradients", "shap", "scim")  # between them they use every network
EQUAL_SAMPLES = {"smoothgrad": 12, "shap": 24, "integrated_gradients": 12, "occlusion": 36}


def crop(index: int) -> np.ndarray:
    return np.array(Image.fromarray(retina()[460 + 8 * index : 860 + 8 * index, 30:430]).resize((224, 224)))


def prepare(name: str, work: Path) -> Bundle:
    """Import ImageNet weights under a fresh two-class head."""
    folder, weights = work / name.split(".")[0], work / "weights.safetensors"
    if not folder.exists():
        (work / "background").mkdir(parents=True, exist_ok=True)
        for index in range(1, 11):
            Image.fromarray(crop(index)).save(work / f"background/{index}.png")
        safetensors.torch.save_model(
            timm.create_model(name, pretrained=name in ARCHITECTURES, num_classes=2), str(weights)
        )
        command = [
            Path(sys.executable).with_name("alterscope"),
            "import",
            "classifier",
            weights,
            "--arch",
            name,
        ]
        subprocess.run(
            [*command, "--classes", "a,b", "--background", work / "background", "-o", folder], check=True
        )
    return Bundle.open(folder)


def in_turn(peer: Callable[[], object], ours: Callable[[], object], repeats: int) -> tuple[float, float]:
    pairs = [(timeit.timeit(peer, number=1), timeit.timeit(ours, number=1)) for _ in range(repeats)]
    return median(pair[0] for pair in pairs), median(pair[1] for pair in pairs)


def compare(bundle: Bundle, slow: bool, tiny: bool) -> None:
    peers, image = Peers(bundle), crop(0)
    with alterscope.local(bundle.folder) as client:

        def ours(method: str, samples: int | None = None) -> Callable[[], object]:
            options = {"method": method, "samples": samples, "allow_out_of_domain": True}
            return lambda: client.explain(image, bundle.name, target=bundle.classes[1], **options).overlay

        for method in METHODS:
            ours(method, 2)()
        peers.gradcam(image, 1)
        rows = {
            "CAM": (partial(peers.gradcam, image, 1), ours("cam"), 21),
            **{name: (partial(peers.gradcam, image, 1, name), ours(name), 21) for name in CAMS},
            "gradients": (partial(peers.gradients, image, 1), ours("gradients"), 21),
        }
        for method, samples in (dict.fromkeys(EQUAL_SAMPLES, 4) if tiny else EQUAL_SAMPLES).items():
            rows[f"{method}, {samples} samples"] = (
                partial(getattr(peers, method), image, 1, samples),
                ours(method, samples),
                3,
            )
        if slow:
            rows["SCIM"] = (lambda: (peers.shap(image, 1, 200), peers.gradcam(image, 1)), ours("scim"), 1)
            rows["LIME"] = (partial(peers.lime, image, 1), ours("lime"), 1)
        for name, (peer, own, repeats) in rows.items():
            theirs, mine = in_turn(peer, own, 1 if tiny else repeats)
            print(
                f"| {bundle.name} | {name} | {theirs:.3f} s | {mine:.3f} s | {theirs / mine:.2f}x |",
                flush=True,
            )
        before, many = services_peak(), 4 if tiny else 200
        ours("shap", many)()
        print(
            f"{bundle.name}: peak {before:.2f} GB, and {services_peak():.2f} after {many} samples", flush=True
        )


def main(
    work: Path,
    arch: list[str] = ARCHITECTURES,
    slow: Annotated[bool, typer.Option(help="Include SCIM and LIME, whose peers take minutes.")] = True,
    tiny: bool = False,
) -> None:
    if tiny:
        arch, slow = ["test_resnet"], False
    for bundle in [prepare(name, work) for name in arch]:
        compare(bundle, slow, tiny)


if __name__ == "__main__":
    typer.run(main)
