"""What Prometheus scrapes. No label holds anything that a caller sent but the name of a served model."""

import contextlib
from collections.abc import Iterator
from typing import Any

from prometheus_client import Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

REQUESTS = Counter("alterscope_requests", "Finished calls.", ["service", "method", "code"])
LATENCY = Histogram(
    "alterscope_request_duration_seconds",
    "Time from the start of a call to its end.",
    ["service", "method"],
    buckets=SECONDS,
)
STAGE = Histogram(
    "alterscope_stage_duration_seconds", "Time in one stage of a call.", ["stage"], buckets=SECONDS
)
QUEUED = Gauge("alterscope_queue_depth", "Calls that wait for a network, or for memory.", ["queue"])
BATCH = Histogram(
    "alterscope_batch_size", "Items in one run of a network.", ["network"], buckets=(1, 2, 4, 8, 16, 32, 64)
)
COUNTERFACTUALS = Counter("alterscope_counterfactuals", "Finished searches.", ["model", "outcome"])
IMAGES = Counter("alterscope_images", "Images that reached the domain check.", ["model", "domain"])


class GpuMemory(Collector):
    """A GPU that MIG has split is reported by its slices. What the driver won't tell is left out."""

    def collect(self) -> Iterator[GaugeMetricFamily]:
        import pynvml

        used = GaugeMetricFamily("alterscope_gpu_memory_used_bytes", "By all processes.", labels=["gpu"])
        total = GaugeMetricFamily("alterscope_gpu_memory_size_bytes", "Of the device.", labels=["gpu"])
        with contextlib.suppress(pynvml.NVMLError), contextlib.ExitStack() as stack:
            pynvml.nvmlInit()
            stack.callback(pynvml.nvmlShutdown)
            for index in range(pynvml.nvmlDeviceGetCount()):
                for name, memory in _memories(pynvml, index).items():
                    used.add_metric([name], memory.used)
                    total.add_metric([name], memory.total)
        yield from (used, total)


def _memories(nvml: Any, index: int) -> dict[str, Any]:
    gpu = nvml.nvmlDeviceGetHandleByIndex(index)
    with contextlib.suppress(nvml.NVMLError):  # under MIG, a container may not ask about the whole GPU
        return {str(index): nvml.nvmlDeviceGetMemoryInfo(gpu)}
    slices = {}
    for number in range(nvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
        with contextlib.suppress(nvml.NVMLError):  # an empty slot, or another container's
            device = nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, number)
            slices[f"{index}/{number}"] = nvml.nvmlDeviceGetMemoryInfo(device)
    return slices
