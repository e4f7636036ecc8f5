"""Writing the graph of every network that a bundle's calls use by default."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from alterscope.errors import AlterscopeError, Reason
from alterscope.v1.explainer_pb2 import AttributeRequest
from alterscope.wire import pack
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.core.engines.cache import EXPORTER
from alterscope_services.core.engines.engine import Engines
from alterscope_services.core.engines.export import EXPORT_TOLERANCE
from alterscope_services.core.engines.graphs import write_graph
from alterscope_services.core.engines.network import ExportError, Network
from alterscope_services.core.engines.onnx_runtime import open_graph
from alterscope_services.core.engines.parity import difference, probe_inputs
from alterscope_services.core.engines.pytorch import open_module
from alterscope_services.core.settings import Settings
from alterscope_services.explainer.methods import METHODS
from alterscope_services.orchestrator.embedded import embedded_backends

EAGER = Settings.model_construct(engine="torch", cache=Path())


def default_networks(bundle: Bundle) -> list[Network]:
    """Found by making each call on PyTorch, and seeing what it asks for."""
    engines = Engines(EAGER)
    backends = embedded_backends(Catalog.of(bundle), engines)
    for service in vars(backends).values():
        service.warm(bundle)
    networks = engines.networks()
    if bundle.manifest.classifier and bundle.classifier.has_gradients:
        image = pack(np.zeros((*bundle.shape, 3), np.uint8))
        for method in METHODS:
            request = AttributeRequest(
                model=bundle.version, image=image, method=method, samples=2, allow_out_of_domain=True
            )
            list(backends.explainer.Attribute(request))
            networks += engines.networks()
    return [network for network in dict.fromkeys(networks) if not network.stored]


def export_graphs(bundle: Bundle, folder: Path) -> Iterator[tuple[Path, float]]:
    """Yields each network's file, and how far it is from PyTorch."""
    for network in default_networks(bundle):
        try:
            path = write_graph(network, EXPORTER(network, False), folder)
            gap = graph_error(network, path)
        except ExportError:
            raise AlterscopeError(
                Reason.UNSUPPORTED_BY_MODEL, f"the {network.kind} has an operator that ONNX lacks"
            ) from None
        if not gap <= EXPORT_TOLERANCE:
            path.unlink()
            raise AlterscopeError(
                Reason.UNSUPPORTED_BY_MODEL, f"the exported {network.kind} differs from PyTorch by {gap:.2g}"
            )
        yield path, gap


def graph_error(network: Network, path: Path) -> float:
    engine = open_graph(path, network, EAGER)
    return difference(open_module(network, EAGER), engine, probe_inputs(engine.shapes, count=1))
