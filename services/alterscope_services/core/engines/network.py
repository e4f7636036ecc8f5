"""Naming one of a bundle's networks."""

import pkgutil
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING

from alterscope_services.core.bundles.bundle import Bundle

if TYPE_CHECKING:
    from torch import nn

# Tracing a network patches torch for the whole process, so nothing else may use torch meanwhile.
TORCH_LOCK = threading.RLock()


class ExportError(Exception):
    """The network has an operator that ONNX lacks, or its export can't be loaded."""


@dataclass(frozen=True)
class Blueprint:
    """A kind of network. Each service declares its own."""

    kind: str  # names it in metrics, logs and exports
    builder: str  # "module:function", which takes a bundle and a network's arguments
    part: str  # of the bundle, whose weights it holds
    exported: bool = False  # `alterscope export` writes it
    gradient: bool = False  # it is traced for one item, and stays in full precision
    sampled: bool = False  # one call runs it many times, and some of its operators use a single thread
    plugins: str = ""  # the module that registers its TensorRT plugins

    @property
    def of_classifier(self) -> bool:
        return self.part == "classifier"


@dataclass(frozen=True)
class Network:
    """It is named, not built, so that a cached export needs no torch."""

    bundle: Bundle
    blueprint: Blueprint
    arguments: tuple[str, ...] = ()
    stored: str = ""  # the bundle's ONNX file of it, if it came as one; then there is nothing to build
    occasional: bool = False  # a caller chose its layer, so its engine isn't kept for ever

    @property
    def kind(self) -> str:
        return self.blueprint.kind

    @property
    def weights(self) -> str:
        """The bundle's file that holds them."""
        if self.blueprint.of_classifier:
            return self.bundle.classifier.file
        return f"{self.blueprint.part}.safetensors"

    @property
    def export_name(self) -> str:
        """Its name among exports, or empty. The hash keeps a stale export from being served."""
        exported = self.blueprint.exported and not self.arguments and not self.stored
        return f"{self.kind}-{self.bundle.hash[:16]}" if exported else ""

    def build(self) -> tuple[nn.Module, list[tuple[int, ...]]]:
        """The frozen network, and the shape of each input without its batch axis."""
        return pkgutil.resolve_name(self.blueprint.builder)(self.bundle, *self.arguments)
