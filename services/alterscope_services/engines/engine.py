"""Engines: the one way to run a network."""

import logging
import pkgutil
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from alterscope_services.bundles.bundle import Bundle
from alterscope_services.settings import Settings

if TYPE_CHECKING:
    from torch import nn

# Takes and returns float32 arrays whose first axis is the batch.
Engine = Callable[..., list[np.ndarray]]

# Tracing a network patches torch for the whole process, so nothing else may use torch meanwhile.
TORCH_LOCK = threading.RLock()


class ExportError(Exception):
    """The network has an operator that ONNX lacks, or its export can't be loaded."""


@dataclass(frozen=True)
class Network:
    """One of a bundle's networks. It is named, not built, so that a cached export needs no torch."""

    bundle: Bundle
    builder: str  # "module:function" within this package
    arguments: tuple[str, ...] = ()
    stored: str = ""  # the bundle's ONNX file of it, if it came as one; then there is nothing to build

    def build(self) -> tuple["nn.Module", list[tuple[int, ...]]]:
        """The frozen network, and the shape of each input without its batch axis."""
        return pkgutil.resolve_name(f"alterscope_services.{self.builder}")(self.bundle, *self.arguments)


class Engines:
    """Makes an engine for each network on first use, and keeps it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._engines: dict[Network, Engine] = {}
        self._making = threading.Lock()

    def __getitem__(self, network: Network) -> Engine:
        if network not in self._engines:
            with self._making:
                if network not in self._engines:
                    self._engines[network] = self._make(network)
        return self._engines[network]

    def _make(self, network: Network) -> Engine:
        if self._settings.engine == "onnx" or network.stored:
            from alterscope_services.engines.onnx_runtime import OnnxEngine

            try:
                return OnnxEngine(network, self._settings)
            except ExportError:
                logging.getLogger("alterscope").warning(
                    "%s of %r failed to export or load as ONNX, so it runs on PyTorch",
                    network.builder,
                    network.bundle.name,
                )
        from alterscope_services.engines.pytorch import TorchEngine

        return TorchEngine(network, self._settings)
