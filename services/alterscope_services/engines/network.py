"""Naming one of a bundle's networks."""

import pkgutil
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING

from alterscope_services.bundles.bundle import Bundle

if TYPE_CHECKING:
    from torch import nn

# The networks that `alterscope export` writes, by the part of the manifest that each needs.
EXPORTED = {
    "classifier.network:build_classifier": "classifier",
    "encoder.network:build_encoder": "encoder",
    "generator.network:build_mapping": "generator",
    "generator.network:build_synthesis": "generator",
    "generator.prior:build_prior": "prior",
}

# Tracing a network patches torch for the whole process, so nothing else may use torch meanwhile.
TORCH_LOCK = threading.RLock()


class ExportError(Exception):
    """The network has an operator that ONNX lacks, or its export can't be loaded."""


@dataclass(frozen=True)
class Network:
    """It is named, not built, so that a cached export needs no torch."""

    bundle: Bundle
    builder: str  # "module:function" within this package
    arguments: tuple[str, ...] = ()

    @property
    def kind(self) -> str:
        return self.builder.partition(":build_")[2]

    @property
    def is_gradient(self) -> bool:
        """Gradients are traced for one item, and stay in full precision."""
        return self.builder.startswith("explainer")

    @property
    def stored(self) -> str:
        """The bundle's ONNX file of it, if it came as one; then there is nothing to build."""
        is_onnx = self.kind == "classifier" and self.bundle.classifier.library == "onnx"
        return self.bundle.classifier.file if is_onnx else ""

    @property
    def export_name(self) -> str:
        """Its name among exports, or empty. The hash keeps a stale export from being served."""
        exported = self.builder in EXPORTED and not self.arguments and not self.stored
        return f"{self.kind}-{self.bundle.hash[:16]}" if exported else ""

    def build(self) -> tuple["nn.Module", list[tuple[int, ...]]]:
        """The frozen network, and the shape of each input without its batch axis."""
        return pkgutil.resolve_name(f"alterscope_services.{self.builder}")(self.bundle, *self.arguments)


def exported_networks(bundle: Bundle) -> list[Network]:
    networks = [
        Network(bundle, builder) for builder, part in EXPORTED.items() if getattr(bundle.manifest, part)
    ]
    return [network for network in networks if network.export_name]
