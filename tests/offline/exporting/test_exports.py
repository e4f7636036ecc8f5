import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch

import alterscope
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.core.engines.engine import SUFFIXES, Engines
from alterscope_services.core.engines.export import to_half
from alterscope_services.core.engines.network import Network
from alterscope_services.core.engines.onnx_runtime import OnnxEngine
from alterscope_services.core.engines.parity import HALF_TOLERANCE, difference, half_if_close, probe_inputs
from alterscope_services.core.engines.tensorrt import build_plan
from alterscope_services.core.settings import Settings
from alterscope_services.generator.blueprints import MAPPING, SYNTHESIS
from alterscope_services.offline.exporting.formats import exported_networks
from alterscope_services.offline.exporting.plugins import export_with_plugins
from support import ROOT, SERVERS, background, fails, free_port, missing, program, run, run_here

COLON = Catalog().named("colon")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

# Triton's wheel has only the Python backend, which runs the exported file in place of ONNX Runtime's.
PYTHON_BACKEND = """
import os, onnxruntime, triton_python_backend_utils as triton
class TritonPythonModel:
    def initialize(self, arguments):
        self.session = onnxruntime.InferenceSession(os.path.join(os.path.dirname(__file__), "model.onnx"))
    def execute(self, requests):
        return [self.answer(request) for request in requests]
    def answer(self, request):
        outputs = self.session.run(None, {tensor.name(): tensor.as_numpy() for tensor in request.inputs()})
        names = [output.name for output in self.session.get_outputs()]
        return triton.InferenceResponse(list(map(triton.Tensor, names, outputs)))
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    assert run_here("export", "colon", "--format", "triton", "-o", folder).count("Wrote") == 5
    return folder


@pytest.fixture(scope="module")
def usual(client, tile):
    return client.counterfactual(tile, "colon", alternatives=1, frames=3)


def assert_serves_like_the_default(usual, tile, monkeypatch, **settings):
    for name, value in settings.items():
        monkeypatch.setenv(f"ALTERSCOPE_{name.upper()}", str(value))
    with alterscope.local() as other:
        ours = other.counterfactual(tile, "colon", alternatives=1, frames=3)
        assert ours.found
        assert np.abs(ours.image.astype(int) - usual.image).mean() < 1
        with fails(
            "BACKEND_UNAVAILABLE" if settings["engine"] == "triton" else "UNSUPPORTED_BY_MODEL", "classifier-"
        ):
            other.classify(tile, "glaucoma", region=(0, 0, 9, 9))


def test_torchscript_is_served(usual, tile, tmp_path, monkeypatch):
    run_here("export", "colon", "--format", "torchscript", "-o", tmp_path)
    assert_serves_like_the_default(usual, tile, monkeypatch, engine="torchscript", exports=tmp_path)
    for network in exported_networks(COLON):  # like a GPU, the meta device won't mix with the CPU
        script = torch.jit._serialization.load(tmp_path / f"{network.export_name}{SUFFIXES['torchscript']}")
        for module in script.modules():
            for name, weight in [
                *module.named_parameters(recurse=False),
                *module.named_buffers(recurse=False),
            ]:
                setattr(module, name, weight.to("meta"))
        assert 'value="cpu"' not in str(script.inlined_graph)
        outputs = script(*(torch.empty(2, *shape, device="meta") for shape in network.build()[1]))
        assert outputs[0].is_meta


def test_onnx_files_are_served(usual, tile, repository, tmp_path, monkeypatch):
    for model in repository.iterdir():
        shutil.copy(model / "1/model.onnx", tmp_path / f"{model.name}.onnx")
    assert_serves_like_the_default(usual, tile, monkeypatch, engine="onnx", exports=tmp_path)


def test_a_real_triton_server_runs_the_counterfactual_pipeline(
    usual, tile, repository, tmp_path, monkeypatch
):
    server, port = program("tritonserver"), free_port()
    for model in shutil.copytree(repository, tmp_path / "models").iterdir():
        (model / "1/model.py").write_text(PYTHON_BACKEND)
        (model / "config.pbtxt").write_text(
            (model / "config.pbtxt").read_text().replace("onnxruntime", "python")
        )
    environment = os.environ | {"PATH": f"{SERVERS}/triton/bin:/usr/bin", "PYTHONPATH": ""}
    places = [
        f"--model-repository={tmp_path}/models",
        f"--backend-directory={SERVERS}/triton/server/backends",
    ]
    ports = ["--allow-http=false", "--allow-metrics=false", "--grpc-address=127.0.0.1", f"--grpc-port={port}"]
    with background(server, *places, *ports, env=environment) as process:
        assert_serves_like_the_default(
            usual, tile, monkeypatch, engine="triton", triton_address=f"127.0.0.1:{port}"
        )
        process.terminate()  # it removes its shared memory
        process.wait(60)


def test_half_precision_is_used_only_within_its_tolerance(repository):
    (path,) = repository.glob("classifier-*/1/model.onnx")
    full, half = (OnnxEngine(model, Settings()) for model in (path, to_half(path.read_bytes())))
    assert 0 < difference(full, half, probe_inputs(full.shapes)) < HALF_TOLERANCE
    assert half_if_close(full, half, full.shapes) is half
    assert half_if_close(full, lambda x: [output * np.nan for output in full(x)], full.shapes) is full


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
@pytest.mark.parametrize("engine", ["onnx", "torch"])
def test_asking_for_a_gpu_that_is_not_there_is_an_error(engine):
    with fails("NOT_INSTALLED", "finds no GPU"):
        Engines(Settings(engine=engine, device="cuda"))[Network(COLON, MAPPING)]


def test_tensorrt_rtx_builds_the_standard_graphs(repository):
    try:
        import tensorrt_rtx_libs  # noqa: F401, I001
        import tensorrt_rtx_bindings as trt
    except ImportError:
        missing("no TensorRT-RTX")
    for path in repository.glob("*/1/model.onnx"):
        assert len(build_plan(trt, path.read_bytes(), 32)) > 1000


def test_the_plugin_graph_has_a_node_for_each_special_operation():
    nodes = [
        node
        for node in onnx.load_from_string(export_with_plugins(*Network(COLON, SYNTHESIS).build())).graph.node
        if node.domain
    ]
    assert sorted(node.op_type for node in nodes) == ["bias_activate"] * 13 + ["resample"] * 8
    assert all(onnx.helper.get_node_attr_value(node, "plugin_namespace") == b"alterscope" for node in nodes)
    steps = {tuple(onnx.helper.get_node_attr_value(n, "steps")) for n in nodes if n.op_type == "resample"}
    assert steps == {(1, 1, 1), (2, 1, 2)}


def test_the_gpu_kernels_match_their_references():
    """With no GPU they run in Triton's interpreter, which must be chosen before they are imported."""
    environment = os.environ | {"TRITON_INTERPRET": str(int(not torch.cuda.is_available()))}
    subprocess.run([sys.executable, ROOT / "tests/generator/check_kernels.py"], check=True, env=environment)


@needs_gpu
@pytest.mark.parametrize("engine", ["onnx", "torch"])
def test_the_gpu_agrees_with_the_cpu(engine):
    for network in exported_networks(COLON):
        on_cpu, on_gpu = (
            Engines(Settings(engine=engine, device=device))[network] for device in ("cpu", "cuda")
        )
        assert difference(on_cpu, on_gpu, probe_inputs(network.build()[1], 5)) < 2 * HALF_TOLERANCE


@needs_gpu
@pytest.mark.parametrize("options", [[], ["--plugins"]])
def test_tensorrt_is_served(client, tile, tmp_path, monkeypatch, options):
    pytest.importorskip("tensorrt")
    run("export", "colon", "--format", "tensorrt", "-o", tmp_path, *options)
    monkeypatch.setenv("ALTERSCOPE_ENGINE", "tensorrt")
    monkeypatch.setenv("ALTERSCOPE_EXPORTS", str(tmp_path))
    with alterscope.local() as other:
        result = other.counterfactual(tile, "colon")
    assert client.classify(result.image, "colon").label == result.target
