"""A backbone under a linear head that was trained apart from it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.offline.importing.state_dicts import USE_WRAP, read_state

type Features = Callable[[Any], Tensor]  # from what the backbone returns

# Of a Hugging Face backbone.
FEATURES: dict[str, Features] = {
    "pooled": lambda result: result.pooler_output.flatten(1),
    "cls": lambda result: result.last_hidden_state[:, 0],
    "cls+mean": lambda result: torch.cat(
        [result.last_hidden_state[:, 0], result.last_hidden_state[:, 1:].mean(1)], 1
    ),
}


class LinearProbe(nn.Module):
    def __init__(self, backbone: nn.Module, head: nn.Linear, features: Features | None = None) -> None:
        super().__init__()
        self.backbone, self.head, self._features = backbone, head, features

    def forward(self, images: Tensor) -> Tensor:
        result = self.backbone(images)
        features = self._features(result) if self._features else result
        if features.shape[1:] != (self.head.in_features,):
            raise AlterscopeError(
                Reason.BAD_DATA,
                f"the head takes {self.head.in_features} features, and the backbone gives "
                f"{list(features.shape[1:])}; choose others with --features, or {USE_WRAP}",
            )
        return self.head(features)


def read_head(path: Path) -> nn.Linear:
    state, _ = read_state(path)
    tensors = {key.rpartition(".")[2]: tensor.float() for key, tensor in state.items()}
    weight, bias = tensors.get("weight", torch.empty(0)), tensors.get("bias")
    is_linear = weight.dim() == 2 and (bias is None or bias.shape == weight.shape[:1])
    if not is_linear or len(state) != (1 if bias is None else 2):
        raise AlterscopeError(
            Reason.BAD_DATA,
            f"--head must hold one linear layer's weight and bias, and {path} holds "
            f"{', '.join(list(state)[:6])}; for another head, {USE_WRAP}",
        )
    head = nn.Linear(weight.shape[1], len(weight), bias is not None)
    head.load_state_dict(tensors)
    return head
