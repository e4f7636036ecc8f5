import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from alterscope_services.bundles.bundle import Bundle
from alterscope_services.bundles.catalog import Catalog
from alterscope_services.engines.engine import Engines
from alterscope_services.engines.export import export_onnx
from alterscope_services.engines.network import Network
from alterscope_services.engines.parity import probe_inputs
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
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(3, 8, 4, stride=2, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(8, 12, (1, 3), padding=(0, 2), dilation=2, groups=4),
        nn.BatchNorm2d(12),
        nn.Conv2d(12, 12, 1),
        nn.BatchNorm2d(12, affine=False),
        nn.MaxPool2d(2, 1, ceil_mode=True),
        nn.AvgPool2d(3, 1, 1),
        nn.Conv2d(12, 12, 2, padding=1),
        nn.BatchNorm2d(12),
        nn.ReLU(),
        nn.Conv2d(12, 12, 1),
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


def test_a_server_never_loads_torch_even_to_export(tiny, tmp_path):
    script = """
import pathlib, sys, time, numpy, psutil
from alterscope_services.bundles.bundle import Bundle
from alterscope_services.serving.server import embedded_model
model = embedded_model(Bundle.open(pathlib.Path(sys.argv[1])))
print(model.logits(numpy.zeros((1, 64, 64, 3), "uint8")).size)
(helper,) = psutil.Process().children()
while helper.is_running():
    time.sleep(0.1)
print("torch" in sys.modules, "onnxruntime" in sys.modules)
"""
    environment = os.environ | {"ALTERSCOPE_ENGINE": "", "ALTERSCOPE_CACHE": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", script, tiny], env=environment, timeout=300)
    assert printed.split() == [b"2", b"False", b"True"]
    assert len(list(tmp_path.glob("onnx/*.onnx"))) == 1


def test_an_export_leaves_no_batch_norm_for_the_runtime(tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    network = nn.Sequential(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8))
    onnxruntime.InferenceSession(export_onnx(network, [(3, 8, 8)]), options)
    assert [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node] == ["Conv"]


def test_gradients_side_by_side_equal_those_one_at_a_time(tiny):
    network = Network(Bundle.open(tiny), "explainer.network:build_gradient", ("pixels",))
    inputs = probe_inputs(network.build()[1], 7)
    alone, together = (Engines(Settings(engine="onnx", threads=n))[network](*inputs)[0] for n in (1, 3))
    assert np.array_equal(alone, together)
    assert not np.array_equal(alone[0], alone[1])


def test_a_bad_setting_is_named(monkeypatch):
    monkeypatch.setenv("ALTERSCOPE_ENGINE", "abacus")
    with fails("INVALID_ARGUMENT", "ALTERSCOPE_ENGINE is 'abacus'"):
        read_settings()
