"""The two plaintext ports: health for the kubelet, whose gRPC probe has no TLS, and metrics."""

from concurrent.futures import ThreadPoolExecutor

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from prometheus_client import REGISTRY, CollectorRegistry, start_http_server

from alterscope.errors import AlterscopeError, Reason

LIVENESS = "liveness"
Status = health_pb2.HealthCheckResponse


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def listen(
    server: grpc.Server, host: str, port: int, credentials: grpc.ServerCredentials | None = None
) -> int:
    try:
        if credentials:
            return server.add_secure_port(address(host, port), credentials)
        return server.add_insecure_port(address(host, port))
    except RuntimeError:
        raise AlterscopeError(Reason.UNAVAILABLE, f"can't listen on port {port}; is it in use?") from None


class Probes:
    """The service "liveness" is healthy from the start, and "" while calls are taken."""

    def __init__(
        self, host: str, health_port: int, metrics_port: int, registry: CollectorRegistry = REGISTRY
    ) -> None:
        self._health = health.HealthServicer()
        self._health.set(LIVENESS, Status.SERVING)
        self.set_ready(False)
        options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", 1024)]
        self._server = grpc.server(ThreadPoolExecutor(4), options=options)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        health_port = listen(self._server, host, health_port)
        try:
            metrics, _ = start_http_server(metrics_port, host, registry)
        except (OSError, OverflowError) as error:
            raise AlterscopeError(
                Reason.UNAVAILABLE, f"can't serve metrics on port {metrics_port} ({error}); choose another"
            ) from None
        self._server.start()
        self._where = address(host, health_port), address(host, metrics.server_port)

    def set_ready(self, ready: bool) -> None:
        self._health.set("", Status.SERVING if ready else Status.NOT_SERVING)

    def __str__(self) -> str:
        return f"health at {self._where[0]} and metrics at http://{self._where[1]}/metrics"
