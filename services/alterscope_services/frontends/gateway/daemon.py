"""The gateway's parts, put together."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.configuration import read_configuration
from alterscope_services.core.serving.probes import Probes, address
from alterscope_services.core.serving.process import wait_until
from alterscope_services.core.serving.rpc import typed
from alterscope_services.frontends.gateway.analyst import Analyst
from alterscope_services.frontends.gateway.config import Config
from alterscope_services.frontends.gateway.courier import Courier
from alterscope_services.frontends.gateway.dispatcher import Dispatcher
from alterscope_services.frontends.gateway.metrics import REGISTRY, Backlog, OwnServices
from alterscope_services.frontends.gateway.receiver import Receiver
from alterscope_services.frontends.gateway.routing import mark_outdated
from alterscope_services.frontends.gateway.spool import Spool


def run_gateway(path: Path, stopped: threading.Event, announce: Callable[[str], None]) -> None:
    config = read_configuration(path, Config)
    spool = Spool(config.spool)
    spool.claim()
    _check_outboxes(spool, config)
    couriers = [Courier(config, name, spool, stopped) for name in config.destinations]

    def wake_couriers() -> None:
        for courier in couriers:
            courier.wake.set()

    def read_again() -> Config:
        """For `--retry`, which follows a change of the rules sooner than a restart does."""
        try:
            return read_configuration(path, Config)
        except AlterscopeError:
            return config

    REGISTRY.register(Backlog(spool))
    probes = Probes(config.host, config.health_port, config.metrics_port, REGISTRY)
    analyst = Analyst(config, spool, stopped)
    REGISTRY.register(OwnServices(analyst.own_services_metrics))
    dispatcher = Dispatcher(config, read_again, spool, analyst, wake_couriers, stopped)
    with ThreadPoolExecutor(1 + len(couriers)) as threads, contextlib.closing(analyst):
        analyst.check_rules()
        mark_outdated(config, spool)
        receiver = Receiver(config, spool, dispatcher.wake.set)
        workers = [threads.submit(worker.run) for worker in couriers] + [threads.submit(dispatcher.run)]
        for worker in workers:
            worker.add_done_callback(lambda _: stopped.set())  # better to restart than to run on without one
        probes.set_ready(True)
        announce(f"{config.ae_title} is listening on {address(config.host, receiver.port)}, with {probes}")
        wait_until(stopped)
        probes.set_ready(False)
        receiver.stop()
    for error in (worker.exception() for worker in workers):
        if isinstance(error, Exception):
            raise typed(error, "the gateway")


def _check_outboxes(spool: Spool, config: Config) -> None:
    waiting = {name for name, results in spool.outboxes().items() if results}
    if lost := waiting - set(config.destinations):
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            f"the spool holds work for destination {min(lost)!r}; keep that name in the configuration",
        )
