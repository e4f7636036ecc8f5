import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from alterscope_services.bundles.catalog import Catalog
from alterscope_services.engines.engine import Engines
from alterscope_services.engines.export import export_onnx
from alterscope_services.engines.network import Network
from alterscope_services.explainer.network import Gradient
from alterscope_services.settings import Settings, read_settings
from support import fails

NETWORKS = [
    ("classifier.network:build_classifier", ("pixels", "layer2", "layer4")),
    ("explainer.network:build_gradient", ("layer4",)),
    ("encoder.network:build_encoder", ()),
    ("generator.network:build_mapping", ()),
    ("generator.network:build_synthesis", ()),
    ("generator.prior:build_prior", ()),
]


@pytest.mark.parametrize(("builder", "arguments"), NETWORKS)
def test_onnx_runtime_agrees_with_pytorch(builder, arguments):
    network, rng = Network(Catalog().named("colon"), builder, arguments), np.random.default_rng(0)
    inputs = [rng.random((5, *shape), np.float32) for shape in network.build()[1]]
    ours, reference = (Engines(Settings(engine=name))[network](*inputs) for name in ("onnx", "torch"))
    for got, wanted in zip(ours, reference, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4 * np.abs(wanted).max())


def test_every_rewritten_backward_operator_agrees_with_autograd():
    import onnxruntime

    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(3, 8, 4, stride=2, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(8, 12, (1, 3), padding=(0, 2), dilation=2, groups=4),
        nn.AvgPool2d(3, 1, 1),
        nn.AvgPool2d(2),
        nn.Conv2d(12, 4, 3, stride=2),
        nn.ConvTranspose2d(4, 4, 3, stride=2),
        nn.Hardswish(),
        nn.GroupNorm(2, 4),
        nn.GELU(),
        nn.SiLU(),
        nn.Flatten(),
        nn.LazyLinear(2),
    )
    x, weights = torch.randn(1, 3, 65, 65), torch.tensor([[0.0, 1]])
    network(x * 3 + 1)  # gives batch norm statistics of its own
    gradient = Gradient(network.eval().requires_grad_(False))
    session = onnxruntime.InferenceSession(export_onnx(gradient, [(3, 65, 65), (2,)]))
    (got,) = session.run(
        None, {i.name: v.numpy() for i, v in zip(session.get_inputs(), (x, weights), strict=True)}
    )
    wanted = gradient(x, weights).numpy()
    np.testing.assert_allclose(got, wanted, atol=1e-4 * np.abs(wanted).max())


def build_unexportable(bundle):
    return Gradient(nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten())), [(1, 4, 4), (4,)]


def test_a_network_that_cannot_be_exported_runs_on_pytorch(monkeypatch, caplog):
    monkeypatch.setattr(Network, "build", build_unexportable)
    engine = Engines(Settings(engine="onnx"))[Network(Catalog().named("colon"), "explainer.odd:build_odd")]
    (gradient,) = engine(np.zeros((1, 1, 4, 4), np.float32), np.float32([[4, 0, 0, 0]]))
    assert np.array_equal(gradient[0, 0], np.kron([[1, 0], [0, 0]], np.ones((2, 2))))
    assert "runs on PyTorch" in caplog.text


def test_with_its_exports_cached_a_server_needs_no_torch(client, tile):
    client.classify(tile, "colon")
    script = """
import sys, numpy
from alterscope_services.bundles.catalog import Catalog
from alterscope_services.serving.server import embedded_model
embedded_model(Catalog().named("colon")).logits(numpy.zeros((1, 224, 224, 3), "uint8"))
print("torch" in sys.modules, "onnxruntime" in sys.modules)
"""
    environment = os.environ | {"ALTERSCOPE_ENGINE": ""}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).split() == [
        b"False",
        b"True",
    ]


def test_a_bad_setting_is_named(monkeypatch):
    monkeypatch.setenv("ALTERSCOPE_ENGINE", "abacus")
    with fails("INVALID_ARGUMENT", "ALTERSCOPE_ENGINE is 'abacus'"):
        read_settings()
