"""What the four services that run networks have in common."""

from alterscope.v1.common_pb2 import ModelVersion
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.core.engines.engine import Engines
from alterscope_services.core.serving.call import current_call

MAX_BATCH = 64


class NetworkService:
    def __init__(self, catalog: Catalog, engines: Engines) -> None:
        self.catalog = catalog
        self.engines = engines

    def open(self, version: ModelVersion) -> Bundle:
        bundle = self.catalog.get(version)
        current_call().model_hash = bundle.hash
        return bundle

    def warm(self, bundle: Bundle) -> None:
        """Load the networks that default calls use, if the bundle has them."""
        raise NotImplementedError
