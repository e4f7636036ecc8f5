"""Assembling services into a gRPC server."""

import importlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from alterscope.errors import AlterscopeError, Reason
from alterscope.wire import MAX_MESSAGE_BYTES
from alterscope_services.bundles.bundle import Bundle
from alterscope_services.bundles.catalog import Catalog
from alterscope_services.classifier.servicer import ClassifierService
from alterscope_services.encoder.servicer import EncoderService
from alterscope_services.engines.engine import Engines
from alterscope_services.explainer.servicer import ExplainerService
from alterscope_services.generator.servicer import GeneratorService
from alterscope_services.orchestrator.backends import Backends, Model
from alterscope_services.orchestrator.servicer import OrchestratorService
from alterscope_services.settings import PORTS, Settings, read_settings

HOST = "127.0.0.1"
WORKERS = 32


@dataclass(frozen=True)
class Server:
    grpc_server: grpc.Server
    health_servicer: health.HealthServicer
    port: int

    def stop(self, grace: float) -> None:
        """Refuse new calls, and give those under way `grace` seconds to finish."""
        self.health_servicer.enter_graceful_shutdown()
        self.grpc_server.stop(grace).wait()


def embedded_backends(catalog: Catalog, settings: Settings) -> Backends:
    engines = Engines(settings)
    return Backends(
        classifier=ClassifierService(catalog, engines),
        explainer=ExplainerService(catalog, engines),
        generator=GeneratorService(catalog, engines),
        encoder=EncoderService(catalog, engines),
    )


def embedded_model(bundle: Bundle) -> Model:
    """A bundle with its services in this process and no server, for offline work."""
    return Model(bundle, embedded_backends(Catalog([bundle.folder]), read_settings()))


def start_server(service: str | None, catalog: Catalog, settings: Settings, port: int) -> Server:
    """Serve one service, or all five, on loopback. Port 0 takes any free port."""
    embedded = embedded_backends(catalog, settings)
    backends = Backends.connect(settings) if service == "orchestrator" else embedded
    servicers = {"orchestrator": OrchestratorService(catalog, backends), **vars(embedded)}

    # By default a second server could bind the same port, and take half of the calls.
    options = [("grpc.max_receive_message_length", MAX_MESSAGE_BYTES), ("grpc.so_reuseport", 0)]
    server = grpc.server(ThreadPoolExecutor(WORKERS), options=options)
    names = [_register(server, name, servicers[name]) for name in ([service] if service else PORTS)]
    health_servicer = _add_health_and_reflection(server, names)
    try:
        port = server.add_insecure_port(f"{HOST}:{port}")
    except RuntimeError:
        raise AlterscopeError(Reason.UNAVAILABLE, f"can't listen on port {port}; is it in use?") from None
    server.start()
    return Server(server, health_servicer, port)


def _register(server: grpc.Server, name: str, servicer: object) -> str:
    stubs = importlib.import_module(f"alterscope.v1.{name}_pb2_grpc")
    getattr(stubs, f"add_{name.title()}ServiceServicer_to_server")(servicer, server)
    return f"alterscope.v1.{name.title()}Service"


def _add_health_and_reflection(server: grpc.Server, names: Sequence[str]) -> health.HealthServicer:
    servicer = health.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(servicer, server)
    for name in names:
        servicer.set(name, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    return servicer
