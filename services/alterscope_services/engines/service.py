"""What the four services that run networks have in common."""

from alterscope_services.bundles.catalog import Catalog
from alterscope_services.engines.engine import Engines

MAX_BATCH = 64


class NetworkService:
    def __init__(self, catalog: Catalog, engines: Engines) -> None:
        self.catalog = catalog
        self.engines = engines
