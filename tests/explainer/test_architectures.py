"""Every method on every architecture, and all of them on a mark whose place is known."""

import functools

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch.nn import functional as F

import alterscope
import zoo
from alterscope.client import METHODS
from alterscope_services.classifier.network import Normalise, sizing
from alterscope_services.core.bundles.manifest import Preprocessing
from alterscope_services.core.engines.engine import Engines
from alterscope_services.core.imaging.arrays import to_planes
from marks import count_hits, marked
from samples import bundle_of, every_map, texture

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
# SCIM's two maps, and one at the pixels. Between them they use each kind of network.
EXPORTING = [{"method": "shap", "layer": "inner"}, {"method": "cam"}, {"method": "smoothgrad"}]


@pytest.fixture(autouse=True)
def no_exports(monkeypatch):
    monkeypatch.setenv("ALTERSCOPE_ENGINE", "torch")


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_method_gives_a_map(arch):
    """A head of one logit has evidence for one class or the other at each place, whatever its weights."""
    torch.manual_seed(0)
    size = 224 if arch.startswith("vgg") else SIZE  # VGG's first dense layer needs a 7 x 7 grid
    if arch.startswith("vgg"):  # at an eighth of the width
        widths = [step if step == "M" else step // 8 for step in timm.models.vgg.cfgs[arch]]
        network = timm.models.vgg.VGG(widths, num_classes=1, mlp_ratio=1 / 8)
    else:
        network = timm.create_model(arch, num_classes=1, **sizing(arch, size))
    with alterscope.wrap(network, zoo.T.ToTensor(), size=size, task="multiclass") as model:
        every_map(model.explain, texture("dots", size=size), model.info, METHODS)


@pytest.mark.parametrize("name", zoo.ZOO)
def test_the_default_engine_gives_pytorchs_maps(name, monkeypatch):
    """No network may fall back to PyTorch. Three of them also take the gradient at the pixels."""
    owned, image = zoo.build(name), texture("dots")
    methods = EXPORTING if name in ("timm_vit", "monai_densenet", "inception") else EXPORTING[:2]

    def maps():
        with alterscope.wrap(owned.module, owned.transform, **owned.options) as model:
            explain = functools.partial(model.explain, image, samples=2)
            return [explain(**m, target=t).values for m in methods for t in model.info.classes]

    wanted = np.stack(maps())
    monkeypatch.setenv("ALTERSCOPE_ENGINE", "onnx")
    monkeypatch.setattr(Engines, "answer_eagerly", lambda _: None)
    monkeypatch.delattr("alterscope_services.core.engines.pytorch.open_module")
    assert wanted.any()
    for got, values in zip(maps(), wanted, strict=True):
        np.testing.assert_allclose(got, values, atol=0.01 * np.abs(values).max())


def test_maps_peak_on_a_planted_mark(tmp_path):
    torch.manual_seed(0)
    rng, model = np.random.default_rng(0), timm.create_model("test_resnet", num_classes=2)
    optimizer, labels = torch.optim.Adam(model.parameters(), 2e-3), torch.arange(16) % 2
    for _ in range(120):
        planes = to_planes(np.stack([marked(rng, SIZE, label)[0] for label in labels]))
        optimizer.zero_grad()
        F.cross_entropy(model(Normalise(Preprocessing())(torch.from_numpy(planes))), labels).backward()
        optimizer.step()
    for index in range(24):
        Image.fromarray(marked(rng, SIZE, mark=False)[0]).save(tmp_path / f"{index}.png")
    bundle_of(model, "test_resnet", tmp_path, tmp_path / "marks", SIZE, ["clean", "marked"])

    quick = dict.fromkeys(["cam", "gradcam", "gradcam_plus_plus", "hirescam", "layercam"])
    sampled = {"shap": 16, "lime": 256, "scim": 16, "integrated_gradients": 4, "occlusion": 25}
    with alterscope.local(tmp_path / "marks") as client:
        for method, samples in (quick | sampled).items():
            options = {"model": "marks", "method": method, "samples": samples, "allow_out_of_domain": True}
            assert count_hits(functools.partial(client.explain, **options), SIZE, cell=32) >= 18, method
