"""The gateway's parts, put together."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from prometheus_client import REGISTRY

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.serving.probes import Probes, address
from alterscope_services.core.serving.process import wait_until
from alterscope_services.core.serving.rpc import typed
from alterscope_services.frontends.gateway.analyst import Analyst
from alterscope_services.frontends.gateway.config import Config
from alterscope_services.frontends.gateway.courier import Courier
from alterscope_services.frontends.gateway.metrics import Backlog
from alterscope_services.frontends.gateway.receiver import Receiver
from alterscope_services.frontends.gateway.spool import Spool


def run_gateway(config: Config, stopped: threading.Event, announce: Callable[[str], None]) -> None:
    spool = Spool(config.spool)
    spool.claim()
    _check_outboxes(spool, config)
    couriers = [Courier(config, name, spool.outbox(name), stopped) for name in config.destinations]

    def wake_couriers() -> None:
        for courier in couriers:
            courier.wake.set()

    REGISTRY.register(Backlog(spool))
    probes = Probes(config.host, config.health_port, config.metrics_port)
    analyst = Analyst(config, spool, wake_couriers, stopped)
    with ThreadPoolExecutor(1 + len(couriers)) as threads, contextlib.closing(analyst):
        analyst.check_rules()
        receiver = Receiver(config, spool, analyst.wake.set)
        workers = [threads.submit(analyst.run), *(threads.submit(courier.run) for courier in couriers)]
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
    waiting = {path.parent.name for path in spool.folder.glob("outbox/*/*")}
    waiting |= {name for job in spool.jobs("queue") for name in job.rule.send_to}
    if lost := waiting - set(config.destinations):
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            f"the spool holds work for destination {min(lost)!r}; keep that name in the configuration",
        )
