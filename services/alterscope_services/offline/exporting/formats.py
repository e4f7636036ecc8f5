"""Each format's files. One is written only if it matches PyTorch at an untraced batch size."""

import io
from collections.abc import Iterator
from pathlib import Path

import onnx
from torch import nn

from alterscope.errors import AlterscopeError, Reason
from alterscope.files import write_atomically
from alterscope_services.classifier.scoring import classifier_network
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.engines.batching import GPU_BATCH, Engine
from alterscope_services.core.engines.engine import SUFFIXES
from alterscope_services.core.engines.export import export_onnx, to_half
from alterscope_services.core.engines.network import ExportError, Network
from alterscope_services.core.engines.onnx_runtime import OnnxEngine
from alterscope_services.core.engines.parity import HALF_TOLERANCE, TOLERANCE, difference, probe_inputs
from alterscope_services.core.engines.pytorch import TorchEngine, open_script
from alterscope_services.core.engines.tensorrt import TensorRtEngine, build_plan, load_tensorrt
from alterscope_services.core.settings import Settings
from alterscope_services.encoder.servicer import ENCODER
from alterscope_services.generator.blueprints import generator_networks
from alterscope_services.offline.exporting.plugins import export_with_plugins
from alterscope_services.offline.exporting.torchscript import export_torchscript

type Shapes = list[tuple[int, ...]]


def exported_networks(bundle: Bundle) -> list[Network]:
    networks = [classifier_network(bundle)] if bundle.manifest.classifier else []
    if bundle.manifest.encoder:
        networks.append(Network(bundle, ENCODER))
    return [network for network in networks + generator_networks(bundle) if network.export_name]


def export_bundle(
    bundle: Bundle, kind: str, folder: Path, plugins: bool, settings: Settings
) -> Iterator[tuple[Path, float]]:
    """Yields each network's file, and how far it is from PyTorch."""
    on_cpu = settings.model_copy(update={"device": "cpu"})
    for network in exported_networks(bundle):
        module, shapes = network.build()
        reference, inputs = TorchEngine(network.build()[0], on_cpu), probe_inputs(shapes)
        try:
            for content, engine, tolerance in _candidates(network, module, shapes, kind, plugins, on_cpu):
                if (gap := difference(reference, engine, inputs)) <= tolerance:
                    yield _write(network.export_name, kind, content, folder), gap
                    break
            else:
                raise AlterscopeError(
                    Reason.UNSUPPORTED_BY_MODEL,
                    f"the exported {network.kind} differs from PyTorch by {gap:.2g}",
                )
        except ExportError:
            raise AlterscopeError(
                Reason.UNSUPPORTED_BY_MODEL, f"the {network.kind} has an operator that ONNX lacks"
            ) from None


def _candidates(
    network: Network, module: nn.Module, shapes: Shapes, kind: str, plugins: bool, settings: Settings
) -> Iterator[tuple[bytes, Engine, float]]:
    """Files to try in turn, each with an engine of it and its tolerance."""
    if kind == "torchscript":
        content = export_torchscript(module, shapes)
        yield content, open_script(io.BytesIO(content), settings), TOLERANCE
    elif kind == "tensorrt":
        trt = load_tensorrt(network.blueprint.plugins)
        custom = plugins and network.blueprint.plugins
        model = export_with_plugins(module, shapes) if custom else export_onnx(module, shapes, dynamic=True)
        for graph in [to_half(model), model] if settings.half and not custom else [model]:
            plan = build_plan(trt, graph, GPU_BATCH)
            yield (
                plan,
                TensorRtEngine(plan, network.blueprint.plugins),
                HALF_TOLERANCE,
            )  # float32 runs as TF32
    else:
        model = export_onnx(module, shapes, dynamic=True)
        yield model, OnnxEngine(model, settings, batched=True), TOLERANCE


def _write(name: str, kind: str, content: bytes, folder: Path) -> Path:
    path = folder / name / "1" / "model.onnx" if kind == "triton" else folder / f"{name}{SUFFIXES[kind]}"
    write_atomically(path, content)
    if kind == "triton":
        write_atomically(folder / name / "config.pbtxt", _triton_config(name, content).encode())
    return path


def _triton_config(name: str, model: bytes) -> str:
    graph = onnx.load_from_string(model).graph
    lines = [
        f'name: "{name}"',
        'backend: "onnxruntime"',
        f"max_batch_size: {GPU_BATCH}",
        "dynamic_batching {}",
    ]
    for role, values in (("input", graph.input), ("output", graph.output)):
        for value in values:
            sides = [side.dim_value or -1 for side in value.type.tensor_type.shape.dim[1:]]
            lines.append(f'{role} {{ name: "{value.name}" data_type: TYPE_FP32 dims: {sides} }}')
    return "\n".join(lines) + "\n"
