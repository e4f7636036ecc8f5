"""The gateway's own metrics."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from alterscope_services.frontends.gateway.disk import age, entries
from alterscope_services.frontends.gateway.spool import Spool

# Not the default registry, which holds the services' metrics, empty, under the names of the real ones.
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

IMAGES = Counter(
    "alterscope_gateway_images", "What became of images and associations.", ["outcome"], registry=REGISTRY
)
DELIVERIES = Counter(
    "alterscope_gateway_deliveries", "Tries to send an object.", ["destination", "outcome"], registry=REGISTRY
)
STALLED = Gauge(
    "alterscope_gateway_stalled", "1 while images wait for a fault of ours.", ["cause"], registry=REGISTRY
)

# Prometheus sees an increase only in a series that was there before it, and alerts watch these.
for _outcome in ("expired", "replaced", "association_rejected"):
    IMAGES.labels(_outcome)


class Backlog(Collector):
    def __init__(self, spool: Spool) -> None:
        self._spool = spool

    def collect(self) -> Iterator[GaugeMetricFamily]:
        spool = self._spool
        ages = {f"outbox/{name}": list(map(age, paths)) for name, paths in spool.outboxes().items()}
        ages |= {place: list(map(age, entries(spool.folder / place))) for place in ("aside", "strays")}
        ages["queue"] = [job.waited for job in spool.jobs("queue")]
        count = GaugeMetricFamily(
            "alterscope_gateway_backlog", "Images or objects that wait.", labels=["place"]
        )
        oldest = GaugeMetricFamily("alterscope_gateway_oldest_seconds", "The longest wait.", labels=["place"])
        for place, seconds in ages.items():
            count.add_metric([place], len(seconds))
            oldest.add_metric([place], max(seconds, default=0))
        yield from (count, oldest)
        yield GaugeMetricFamily("alterscope_gateway_free_bytes", "On the spool's disk.", spool.free_bytes)


class OwnServices(Collector):
    """The metrics of the services that the gateway started, which have no port for them."""

    def __init__(self, read: Callable[[], str]) -> None:
        self._read = read

    def collect(self) -> Iterator[Metric]:
        families = text_string_to_metric_families(self._read())
        return (family for family in families if family.name.startswith("alterscope_"))
