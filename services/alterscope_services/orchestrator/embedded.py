"""The four services in the orchestrator's own process."""

from alterscope_services.classifier.servicer import ClassifierService
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.core.engines.engine import Engines
from alterscope_services.core.settings import read_settings
from alterscope_services.encoder.servicer import EncoderService
from alterscope_services.explainer.servicer import ExplainerService
from alterscope_services.generator.servicer import GeneratorService
from alterscope_services.orchestrator.backends import Backends, Model


def embedded_backends(catalog: Catalog, engines: Engines) -> Backends:
    return Backends(
        classifier=ClassifierService(catalog, engines),
        explainer=ExplainerService(catalog, engines),
        generator=GeneratorService(catalog, engines),
        encoder=EncoderService(catalog, engines),
    )


def embedded_model(bundle: Bundle) -> Model:
    """A bundle with its services in this process and no server, for offline work."""
    return Model(bundle, embedded_backends(Catalog([bundle.folder]), Engines(read_settings())))
