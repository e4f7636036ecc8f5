import os
import shutil
import subprocess
import sys
import weakref
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from alterscope_services.classifier.scoring import (
    CLASSIFIER,
    classifier_network,
    run_classifier,
    usual_layers,
)
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.core.cores import side_by_side
from alterscope_services.core.engines import cache
from alterscope_services.core.engines.cache import SOURCES, code_version
from alterscope_services.core.engines.engine import Engines
from alterscope_services.core.engines.export import export_onnx
from alterscope_services.core.engines.graphs import find_graph
from alterscope_services.core.engines.network import Blueprint, Network
from alterscope_services.core.engines.onnx_runtime import FixedBatches, open_graph, open_network
from alterscope_services.core.engines.parity import probe_inputs
from alterscope_services.core.settings import Settings, read_settings
from alterscope_services.encoder.servicer import ENCODER
from alterscope_services.explainer.network import Gradient
from alterscope_services.explainer.probe import GRADIENT
from alterscope_services.generator.blueprints import MAPPING, PRIOR, SYNTHESIS
from samples import texture
from support import fails

NETWORKS = [
    (CLASSIFIER, ("pixels", "layer2", "layer4")),
    (GRADIENT, ("layer4",)),
    (ENCODER, ()),
    (MAPPING, ()),
    (SYNTHESIS, ()),
    (PRIOR, ()),
]


@pytest.mark.parametrize(("blueprint", "arguments"), NETWORKS)
def test_onnx_runtime_agrees_with_pytorch(blueprint, arguments):
    network, rng = Network(Catalog().named("colon"), blueprint, arguments), np.random.default_rng(0)
    inputs = [rng.random((5, *shape), np.float32) for shape in network.build()[1]]
    ours = open_graph(find_graph(network, Settings()), network, Settings())(*inputs)
    reference = Engines(Settings(engine="torch"))[network](*inputs)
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
        nn.AvgPool2d(3, 1, 1, count_include_pad=False),
        nn.Conv2d(12, 12, 2, padding=1),
        nn.BatchNorm2d(12),
        nn.ReLU(),
        nn.Conv2d(12, 12, 1),
        nn.AvgPool2d(2),
        nn.AvgPool2d(1, stride=()),  # as `F.avg_pool2d` has it by default
        nn.Conv2d(12, 4, 3, stride=2),
        nn.ConvTranspose2d(4, 4, 3, stride=2),
        nn.AvgPool2d(2, ceil_mode=True),
        nn.AvgPool2d(3, 2, 1),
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
    engine = Engines(Settings(engine="onnx"))[
        Network(Catalog().named("colon"), Blueprint("odd", "odd:build_odd", "encoder"))
    ]
    (gradient,) = engine(np.zeros((1, 1, 4, 4), np.float32), np.float32([[4, 0, 0, 0]]))
    assert np.array_equal(gradient[0, 0], np.kron([[1, 0], [0, 0]], np.ones((2, 2))))
    assert "runs on PyTorch" in caplog.text


def test_a_torch_without_the_private_tracer_runs_gradients_eagerly(tiny, tmp_path, monkeypatch, caplog):
    network = Network(Bundle.open(tiny), GRADIENT, ("layer4",))
    inputs = probe_inputs(network.build()[1])
    monkeypatch.delattr("torch._decomp.core_aten_decompositions")
    got, wanted = (Engines(Settings(engine=e, cache=tmp_path))[network](*inputs) for e in ("onnx", "torch"))
    assert np.array_equal(got, wanted)
    assert "runs on PyTorch" in caplog.text


@pytest.mark.parametrize(
    ("edited", "is_stale"),
    [("generator/ops.py", True), ("core/bundles/weights.py", True), ("frontends/web.py", False)],
)
def test_an_edit_to_any_code_that_a_network_imports_changes_its_key(tmp_path, edited, is_stale):
    package, module = "alterscope_services", "alterscope_services.generator.network"
    shutil.copytree(SOURCES / package, tmp_path / package, ignore=shutil.ignore_patterns("shipped"))
    with (tmp_path / package / edited).open("a") as file:
        file.write("EDITED = True\n")
    assert (code_version(module, tmp_path) != code_version(module, SOURCES)) == is_stale


def test_a_server_never_loads_torch_even_to_export(tiny, tmp_path, capfd):
    script = """
import pathlib, sys, time, numpy, psutil
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.orchestrator.embedded import embedded_model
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
    assert capfd.readouterr().err == ""
    assert len(list(tmp_path.glob("onnx/*.onnx"))) == 1


def test_an_export_leaves_no_batch_norm_for_the_runtime(tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    network = nn.Sequential(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8))
    onnxruntime.InferenceSession(export_onnx(network, [(3, 8, 8)]), options)
    assert [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node] == ["Conv"]


def test_gradients_side_by_side_equal_those_one_at_a_time(tiny):
    network = Network(Bundle.open(tiny), GRADIENT, ("pixels",))
    inputs = probe_inputs(network.build()[1], 7)
    alone, together = (Engines(Settings(engine="onnx", threads=n))[network](*inputs)[0] for n in (1, 3))
    assert np.array_equal(alone, together)
    assert not np.array_equal(alone[0], alone[1])


@pytest.mark.parametrize(
    ("model", "blueprint"), [("colon", CLASSIFIER), ("glaucoma", CLASSIFIER), ("colon", SYNTHESIS)]
)
def test_work_side_by_side_gets_half_the_threads_and_the_same_bits(model, blueprint):
    bundle, settings = Catalog().named(model), Settings(threads=2)
    network = Network(bundle, blueprint, usual_layers(bundle) if blueprint is CLASSIFIER else ())
    with mock.patch.object(onnxruntime, "InferenceSession", wraps=onnxruntime.InferenceSession) as sessions:
        engine = open_graph(find_graph(network, settings), network, settings)
        inputs = probe_inputs(engine.shapes, count=1)
        alone = engine(*inputs)
        assert sessions.call_count == 1
        for shared in side_by_side([lambda: engine(*inputs)] * 3):
            assert all(map(np.array_equal, shared, alone, strict=True))
    assert [call.args[1].intra_op_num_threads for call in sessions.call_args_list] == [2, 1]


def test_work_side_by_side_goes_on_when_the_cache_has_been_emptied(tiny, tmp_path):
    settings = Settings(engine="onnx", cache=tmp_path, threads=2)
    engine, inputs = (
        open_network(Network(Bundle.open(tiny), CLASSIFIER), settings),
        probe_inputs([(3, 64, 64)]),
    )
    shutil.rmtree(tmp_path / "onnx")
    for outputs in side_by_side([lambda: engine(*inputs)] * 2):
        assert np.array_equal(outputs[0], engine(*inputs)[0])


def test_a_damaged_export_is_made_again(tiny, tmp_path, caplog):
    network, settings = Network(Bundle.open(tiny), CLASSIFIER), Settings(engine="onnx", cache=tmp_path)
    inputs = probe_inputs([(3, 64, 64)])
    wanted = open_network(network, settings)(*inputs)[0]
    (path,) = tmp_path.glob("onnx/*")
    model = onnx.load(path)
    largest = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    largest.raw_data = bytes(len(largest.raw_data))  # it still loads
    onnx.save(model, path)
    assert np.array_equal(open_network(network, settings)(*inputs)[0], wanted)
    assert "is damaged" in caplog.text


def test_the_cache_drops_the_exports_that_went_unused_longest(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT", 25)
    first, second, third = (Network(Catalog().named("colon"), GRADIENT, (name,)) for name in "abc")
    for age, network in enumerate([first, second]):
        os.utime(cache.cached_export(network, False, tmp_path, lambda *_: bytes(10)), (age, age))
    assert cache.find_export(first, False, tmp_path)
    cache.cached_export(third, False, tmp_path, lambda *_: bytes(10))
    assert [n for n in (first, second, third) if cache.find_export(n, False, tmp_path)] == [first, third]


def test_the_engines_of_layers_that_were_tried_are_freed(tiny):
    engines, bundle, image = Engines(Settings(engine="torch")), Bundle.open(tiny), texture("dots")[None]
    usual = weakref.ref(engines[classifier_network(bundle, usual_layers(bundle))])
    tried = []
    for layer in ("conv1", "maxpool", "layer1", "layer3", "layer1.0.conv1", "layer3.0.conv1"):
        run_classifier(engines, bundle, image, layer)
        tried.append(weakref.ref(engines[classifier_network(bundle, ("pixels", layer))]))
    assert [engine() is not None for engine in tried] == [False] * 2 + [True] * 4
    assert usual()


def test_a_large_classifier_keeps_one_copy_of_its_weights(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("alterscope_services.core.engines.engine.LARGEST_EXPORTED", 1000)
    engines, bundle = Engines(Settings(engine="onnx", cache=tmp_path)), Bundle.open(tiny)
    networks = Network(bundle, CLASSIFIER), Network(bundle, GRADIENT, ("pixels",))
    assert all(engines[network] for network in networks)
    assert not list(tmp_path.iterdir())
    forward, gradient = ({w.data_ptr() for w in network.build()[0].buffers()} for network in networks)
    assert gradient <= forward


def test_each_session_on_a_gpu_sees_one_batch_size():
    seen = []

    def make():
        sizes = set()
        seen.append(sizes)
        return lambda x: sizes.add(len(x)) or [2 * x]

    engine = FixedBatches(make, make())
    for count in range(1, 33):
        x = np.arange(count, dtype=np.float32)[:, None]
        assert np.array_equal(engine(x)[0], 2 * x)
    assert seen == [{1}, {8}, {32}]


@pytest.mark.parametrize(("blueprint", "tf32"), [(GRADIENT, "0"), (CLASSIFIER, "1")])
def test_a_gpu_computes_gradients_without_tf32(blueprint, tf32, monkeypatch):
    session = mock.MagicMock()
    session().get_providers.return_value = ["CUDAExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", session().get_providers)
    monkeypatch.setattr(onnxruntime, "preload_dlls", mock.Mock())
    monkeypatch.setattr("alterscope_services.core.engines.onnx_runtime.cached_export", lambda *_: b"")
    open_network(Network(Catalog().named("colon"), blueprint), Settings(device="cuda", half=False))
    assert session.call_args.kwargs["providers"] == [("CUDAExecutionProvider", {"use_tf32": tf32})]


def test_a_bad_setting_is_named(monkeypatch):
    monkeypatch.setenv("ALTERSCOPE_ENGINE", "abacus")
    with fails("INVALID_ARGUMENT", "ALTERSCOPE_ENGINE is 'abacus'"):
        read_settings()
