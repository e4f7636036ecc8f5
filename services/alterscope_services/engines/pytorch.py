"""Eager PyTorch: the reference that the other engine is tested against."""

import numpy as np
import torch

from alterscope_services.engines.engine import TORCH_LOCK, Network
from alterscope_services.settings import Settings

BATCH = 4  # bounds the memory of a pass


class TorchEngine:
    def __init__(self, network: Network, settings: Settings) -> None:
        if settings.threads:
            torch.set_num_threads(settings.threads)
        with TORCH_LOCK:
            self._module, _ = network.build()

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        results = []
        for start in range(0, len(inputs[0]), BATCH):
            with TORCH_LOCK, torch.no_grad():
                outputs = self._module(*(torch.tensor(array[start : start + BATCH]) for array in inputs))
            results.append(outputs if isinstance(outputs, tuple) else (outputs,))
        return [torch.cat(parts).numpy() for parts in zip(*results, strict=True)]
