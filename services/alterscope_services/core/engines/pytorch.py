"""PyTorch: eager, which is the reference that other engines are tested against, and TorchScript."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor, nn

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.engines.backward import Differentiating
from alterscope_services.core.engines.batching import Engine
from alterscope_services.core.engines.network import TORCH_LOCK, Network
from alterscope_services.core.engines.parity import half_if_close
from alterscope_services.core.settings import Settings


class TorchEngine:
    def __init__(
        self, module: nn.Module, settings: Settings, half: bool = False, channels_last: bool = False
    ) -> None:
        """`channels_last` is the layout that a CPU convolves fastest; the module must take any layout."""
        if settings.device == "cuda" and not torch.cuda.is_available():
            raise AlterscopeError(Reason.NOT_INSTALLED, "ALTERSCOPE_DEVICE is cuda, but PyTorch finds no GPU")
        if settings.threads:
            torch.set_num_threads(settings.threads)
        self._module, self._device, self._half = module.to(settings.device), settings.device, half
        self._channels_last = channels_last
        self._graphs: dict[int, _Graph] = {}

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        count = len(inputs[0])
        with TORCH_LOCK, torch.inference_mode(False), torch.no_grad():
            tensors = [torch.tensor(array, device=self._device) for array in inputs]
            if self._channels_last:
                tensors = [t.to(memory_format=torch.channels_last) if t.dim() == 4 else t for t in tensors]
            if self._device == "cpu":
                outputs = self._forward(*tensors)
            elif isinstance(self._module, Differentiating):
                with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                    outputs = self._forward(*tensors)
            else:
                size = 1 << (count - 1).bit_length()  # a few sizes serve all batches
                if size not in self._graphs:
                    self._graphs[size] = _Graph(
                        self._forward, [t.new_zeros(size, *t.shape[1:]) for t in tensors]
                    )
                outputs = self._graphs[size].replay(tensors)
            return [output[:count].float().cpu().numpy() for output in outputs]

    def _forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        with torch.autocast(self._device, torch.float16, enabled=self._half, cache_enabled=False):
            outputs = self._module(*inputs)
        return outputs if isinstance(outputs, tuple) else (outputs,)


class _Graph:
    """A forward pass recorded as a CUDA graph, which launches all its kernels at once."""

    def __init__(self, forward: Callable[..., tuple[Tensor, ...]], inputs: list[Tensor]) -> None:
        self._inputs, self._graph, stream = inputs, torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):  # libraries choose their kernels, which they can't while it records
                forward(*inputs)
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
            self._outputs = forward(*inputs)

    def replay(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        for recorded, given in zip(self._inputs, inputs, strict=True):
            recorded[: len(given)] = given
        self._graph.replay()
        return self._outputs


def open_module(network: Network, settings: Settings) -> Engine:
    with TORCH_LOCK, torch.inference_mode(False):  # under `wrap`, the caller's modes reach this far
        module, shapes = network.build()
    channels_last = settings.device == "cpu" and network.blueprint.of_classifier
    engine = TorchEngine(module, settings, channels_last=channels_last)
    if settings.device == "cuda" and settings.half and not isinstance(module, Differentiating):
        return half_if_close(engine, TorchEngine(module, settings, half=True), shapes)
    return engine


def open_script(file: Path | IO[bytes], settings: Settings) -> Engine:
    from torch.jit._serialization import load  # PyTorch no longer lists TorchScript in its public API

    with TORCH_LOCK, warnings.catch_warnings(action="ignore"):  # it is deprecated, and says so
        return TorchEngine(load(file, map_location="cpu"), settings)
