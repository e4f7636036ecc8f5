"""The gateway's own metrics."""

from collections.abc import Iterator

from prometheus_client import Counter
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from alterscope_services.frontends.gateway.spool import Spool, age

IMAGES = Counter("alterscope_gateway_images", "What became of images and associations.", ["outcome"])
DELIVERIES = Counter("alterscope_gateway_deliveries", "Tries to send an object.", ["destination", "outcome"])


class Backlog(Collector):
    def __init__(self, spool: Spool) -> None:
        self._spool = spool

    def collect(self) -> Iterator[GaugeMetricFamily]:
        count = GaugeMetricFamily(
            "alterscope_gateway_backlog", "Images or objects that wait.", labels=["place"]
        )
        oldest = GaugeMetricFamily("alterscope_gateway_oldest_seconds", "The longest wait.", labels=["place"])
        root = self._spool.folder
        for folder in (root / "queue", root / "aside", *(root / "outbox").iterdir()):
            place, ages = [str(folder.relative_to(root))], [age(path) for path in folder.iterdir()]
            count.add_metric(place, len(ages))
            oldest.add_metric(place, max(ages, default=0))
        yield from (count, oldest)
        yield GaugeMetricFamily(
            "alterscope_gateway_free_bytes", "On the spool's disk.", self._spool.free_bytes
        )
