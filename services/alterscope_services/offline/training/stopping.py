"""Ending a training when its validation loss stops falling, and keeping the best weights."""

import copy
import math
from typing import Any

from torch import nn

NOTICEABLE = 0.01  # a smaller change of the loss is noise


class EarlyStopping:
    def __init__(self, model: nn.Module, patience: int) -> None:
        self._model, self._patience = model, patience
        self._state: dict[str, Any] = {"lowest": math.inf, "waited": 0, "weights": None}

    def consider(self, loss: float) -> None:
        """Of weights that are about as good, the later are kept: a few images can't tell them apart."""
        state = self._state
        if loss < state["lowest"] + NOTICEABLE:
            state["weights"] = copy.deepcopy(self._model.state_dict())
        state["waited"] = 0 if loss < state["lowest"] - NOTICEABLE else state["waited"] + 1
        if not state["waited"]:
            state["lowest"] = loss

    def is_over(self) -> bool:
        return 0 < self._patience <= self._state["waited"]

    def restore(self) -> None:
        if self._state["weights"]:
            self._model.load_state_dict(self._state["weights"])

    def state_dict(self) -> dict[str, Any]:
        return self._state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state = state
