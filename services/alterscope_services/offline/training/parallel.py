"""Training on several devices under `torchrun`. Without it there is one rank."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any, cast

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from alterscope.errors import AlterscopeError, Reason


def rank() -> int:
    return int(os.environ.get("RANK", 0))


@contextlib.contextmanager
def joined(kind: str) -> Iterator[torch.device]:
    """This rank's device, for as long as the ranks train together."""
    if kind == "cuda" and not torch.cuda.is_available():
        raise AlterscopeError(Reason.INVALID_ARGUMENT, "--device is cuda, but PyTorch finds no GPU")
    device = torch.device(kind)
    if kind == "cuda":
        device = torch.device(kind, int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if "WORLD_SIZE" in os.environ:
        distributed.init_process_group("nccl" if kind == "cuda" else "gloo")
    try:
        yield device
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 for the convolutions, where the hardware has it. Weights and losses stay in float32."""
    if device.type == "cuda":
        return torch.autocast("cuda", torch.bfloat16, enabled=torch.cuda.is_bf16_supported(False))
    return torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported())


def synchronised[Compute: Callable[..., Any]](trained: nn.Module, compute: Compute) -> Compute:
    """`compute`, such that the gradients it leads to in `trained` are averaged over the ranks."""
    if not distributed.is_initialized():
        return compute
    return cast(Compute, DistributedDataParallel(_Computing(trained, compute), find_unused_parameters=True))


def over_ranks(value: Tensor) -> float:
    """The mean of each rank's value."""
    if not distributed.is_initialized():
        return value.item()
    distributed.all_reduce(value)
    return value.item() / distributed.get_world_size()


class _Computing(nn.Module):
    def __init__(self, trained: nn.Module, compute: Callable[..., Any]) -> None:
        super().__init__()
        self.trained, self._compute = trained, [compute]  # in a list, so that it registers no parameters

    def forward(self, *arguments: object) -> Any:
        return self._compute[0](*arguments)
