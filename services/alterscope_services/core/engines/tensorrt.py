"""TensorRT: building a plan from ONNX, and running it. Torch holds the buffers."""

import importlib
from typing import Any

import numpy as np
import torch

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.engines.network import TORCH_LOCK


def load_tensorrt(plugins: str) -> Any:
    """The library, with the plugins of that module registered, if one is named."""
    if not torch.cuda.is_available():
        raise AlterscopeError(Reason.NOT_INSTALLED, "TensorRT needs a GPU, and PyTorch finds none")
    try:
        import tensorrt
    except ModuleNotFoundError:
        raise AlterscopeError(
            Reason.NOT_INSTALLED, "TensorRT is missing: install Alterscope with its [gpu] extra"
        ) from None
    if plugins:
        importlib.import_module(plugins)
    return tensorrt


def build_plan(trt: Any, model: bytes, largest_batch: int) -> bytes:
    """The plan computes in the graph's own types, so half precision is chosen in the ONNX file."""
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(model):
        raise AlterscopeError(Reason.UNSUPPORTED_BY_MODEL, f"TensorRT can't parse it: {parser.get_error(0)}")
    profile, config = builder.create_optimization_profile(), builder.create_builder_config()
    for tensor in map(network.get_input, range(network.num_inputs)):
        profile.set_shape(tensor.name, *((n, *tuple(tensor.shape)[1:]) for n in (1, 4, largest_batch)))
    config.add_optimization_profile(profile)
    if (plan := builder.build_serialized_network(network, config)) is None:
        raise AlterscopeError(Reason.UNSUPPORTED_BY_MODEL, "TensorRT can't build it; its log says why")
    return bytes(plan)


class TensorRtEngine:
    def __init__(self, plan: bytes, plugins: str) -> None:
        trt = load_tensorrt(plugins)
        self._runtime = trt.Runtime(trt.Logger(trt.Logger.ERROR))
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            raise AlterscopeError(
                Reason.UNSUPPORTED_BY_MODEL, "the plan is for another GPU or TensorRT; export it again here"
            )
        self._context, self._stream = self._engine.create_execution_context(), torch.cuda.Stream()
        names = list(map(self._engine.get_tensor_name, range(self._engine.num_io_tensors)))
        self._inputs = [
            name for name in names if self._engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
        ]
        self._outputs = [name for name in names if name not in self._inputs]

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        with TORCH_LOCK, torch.cuda.stream(self._stream):
            buffers = {
                name: torch.tensor(a, device="cuda").contiguous()
                for name, a in zip(self._inputs, inputs, strict=True)
            }
            for name, buffer in buffers.items():
                self._context.set_input_shape(name, tuple(buffer.shape))
            for name in self._outputs:
                buffers[name] = torch.empty(tuple(self._context.get_tensor_shape(name)), device="cuda")
            for name, buffer in buffers.items():
                self._context.set_tensor_address(name, buffer.data_ptr())
            if not self._context.execute_async_v3(self._stream.cuda_stream):
                raise AlterscopeError(Reason.INTERNAL, "TensorRT failed to run; see the server's log")
            return [buffers[name].cpu().numpy() for name in self._outputs]
