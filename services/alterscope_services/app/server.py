"""Assembling services into a gRPC server."""

import functools
import importlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from alterscope.wire import MAX_MESSAGE_BYTES
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.core.engines.engine import Engines
from alterscope_services.core.serving.memory import MemoryBudget
from alterscope_services.core.serving.probes import listen
from alterscope_services.core.serving.security import (
    TokenCheck,
    check_tokens,
    find_owner,
    require_protection,
    server_credentials,
    token_owner,
)
from alterscope_services.core.settings import LOOPBACK, PORTS, Settings
from alterscope_services.orchestrator.backends import Backends
from alterscope_services.orchestrator.embedded import embedded_backends
from alterscope_services.orchestrator.servicer import OrchestratorService

OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),  # or a second server could bind the same port, and take half of the calls
    # Callers reconnect now and then, and so find new replicas and certificates. Calls under way go on.
    ("grpc.max_connection_age_ms", 120_000),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
)


class Server:
    """One service, or all five. It holds its port from the start, and takes calls after `start`."""

    def __init__(
        self,
        service: str | None,
        catalog: Catalog,
        settings: Settings,
        port: int,
        host: str = LOOPBACK,
        owner_of: Callable[[str], str | None] | None = None,
    ) -> None:
        require_protection(host, settings)
        if settings.caller_tokens:
            check_tokens(settings.caller_tokens)
            owner_of = functools.partial(token_owner, settings.caller_tokens)
        embedded = embedded_backends(catalog, Engines(settings))
        backends = Backends.connect(settings) if service == "orchestrator" else embedded
        orchestrator = OrchestratorService(catalog, backends, MemoryBudget(settings.image_megabytes * 2**20))
        servicers = {"orchestrator": orchestrator, **vars(embedded)}
        self._catalog = catalog
        self._servicers = {name: servicers[name] for name in ([service] if service else PORTS)}
        self._server = grpc.server(
            ThreadPoolExecutor(settings.max_calls),
            interceptors=[TokenCheck(owner_of)] if owner_of else None,
            options=OPTIONS,
            maximum_concurrent_rpcs=settings.max_calls,
        )
        names = [_register(self._server, name, servicer) for name, servicer in self._servicers.items()]
        self._health = _add_health_and_reflection(self._server, names)
        self.port = listen(
            self._server, host, port, server_credentials(settings) if settings.tls_certificate else None
        )

    @classmethod
    def private(cls, catalog: Catalog, settings: Settings, token: str) -> Self:
        """All five on a free port of loopback, for the one caller who has the token."""
        unset = dict.fromkeys(("tls_certificate", "caller_authority", "caller_tokens"))
        owner_of = functools.partial(find_owner, {token: "parent"})
        return cls(None, catalog, settings.model_copy(update=unset), 0, owner_of=owner_of)

    def warm(self) -> None:
        """Load, and if need be export, what the default calls use."""
        for servicer in self._servicers.values():
            for bundle in self._catalog:
                servicer.warm(bundle)

    def start(self) -> None:
        self._server.start()

    def stop(self, grace: float) -> None:
        """Refuse new calls, and give those under way `grace` seconds to finish."""
        self._health.enter_graceful_shutdown()
        self._server.stop(grace).wait()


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
