"""Every method on every architecture, and all of them on a mark whose place is known."""

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch.nn import functional as F

import alterscope
from alterscope.client import METHODS
from alterscope_services.classifier.network import Normalise, sizing
from alterscope_services.core.bundles.manifest import Preprocessing
from alterscope_services.core.imaging.arrays import to_planes
from samples import bundle_of, texture

SIZE = 112
ARCHITECTURES = [
    "vgg16",
    "vgg19",
    "inception_v3",
    "legacy_xception",
    "densenet121",
    "resnet50",
    "vit_tiny_patch16_224",
]


@pytest.fixture(autouse=True)
def no_exports(monkeypatch):
    monkeypatch.setenv("ALTERSCOPE_ENGINE", "torch")


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_method_gives_a_map(arch, textures, tmp_path):
    """A head of one logit has evidence for one class or the other at each place, whatever its weights."""
    torch.manual_seed(0)
    size = 224 if arch.startswith("vgg") else SIZE  # VGG's first dense layer needs a 7 x 7 grid
    bundle_of(
        timm.create_model(arch, num_classes=1, **sizing(arch, size)),
        arch,
        textures,
        tmp_path / "net",
        size,
        one_logit=True,
    )
    with alterscope.local(tmp_path / "net") as client:
        for method in METHODS:
            options = {"method": method, "samples": 2, "allow_out_of_domain": True}
            results = (
                client.explain(texture("dots", size=size), "net", target=t, **options)
                for t in ("dots", "stripes")
            )
            result = next(result for result in results if result.values.any())
            assert result.values.shape == (size, size)
            assert np.isfinite(result.values).all()
            assert np.ptp(result.values) > 0
    (tmp_path / "net/classifier.safetensors").unlink()


def marked(rng, mark=True):
    image = np.array(Image.fromarray(rng.integers(90, 170, (14, 14, 3), np.uint8)).resize((SIZE, SIZE)))
    y, x = rng.integers(4, SIZE - 20, 2)
    if mark:
        image[y : y + 16, x : x + 16] = (255, 0, 255)
    return image, np.array([y + 7.5, x + 7.5])


def test_maps_peak_on_a_planted_mark(tmp_path):
    torch.manual_seed(0)
    rng, model = np.random.default_rng(0), timm.create_model("test_resnet", num_classes=2)
    optimizer, labels = torch.optim.Adam(model.parameters(), 2e-3), torch.arange(16) % 2
    for _ in range(120):
        planes = to_planes(np.stack([marked(rng, label)[0] for label in labels]))
        optimizer.zero_grad()
        F.cross_entropy(model(Normalise(Preprocessing())(torch.from_numpy(planes))), labels).backward()
        optimizer.step()
    for index in range(24):
        Image.fromarray(marked(rng, mark=False)[0]).save(tmp_path / f"{index}.png")
    bundle_of(model, "test_resnet", tmp_path, tmp_path / "marks", SIZE, ["clean", "marked"])

    cases, cell = [marked(rng) for _ in range(20)], 32
    with alterscope.local(tmp_path / "marks") as client:
        for method, samples in {"cam": None, "gradcam": None, "shap": 16, "lime": 256, "scim": 16}.items():
            hits = 0
            for image, centre in cases:
                result = client.explain(
                    image, "marks", method=method, samples=samples, allow_out_of_domain=True
                )
                peak = np.unravel_index(result.values.argmax(), result.values.shape)
                hits += result.target == "marked" and np.abs(peak - centre).max() <= 8 + cell
            assert hits >= 18, method
