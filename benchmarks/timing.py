"""What the benchmarks share. Each takes `--tiny`, which only shows that it still runs."""

import http.client
import json
import re
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np
import psutil

import alterscope
from support import COMMAND, Daemon

TINY = "--tiny" in sys.argv
DENSENET = """
import statistics, sys, timeit, timm, torch
network, image = timm.create_model("densenet121").eval(), torch.rand(1, 3, 224, 224)
with torch.no_grad():
    print(statistics.median(timeit.repeat(lambda: network(image), number=1, repeat=int(sys.argv[1]))))
"""


def unit(tiny: bool) -> float:
    """The seconds of one eager DenseNet121 pass."""
    return float(subprocess.check_output([sys.executable, "-c", DENSENET, "1" if tiny else "21"]))


def seconds(call: Callable[[], object], repeats: int = 1) -> float:
    return median(timeit.repeat(call, number=1, repeat=1 if TINY else repeats))


def row(*cells: object) -> None:
    print("|", " | ".join(f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells), "|", flush=True)


def drawn_tiles(client: alterscope.Client, count: int = 16) -> list[np.ndarray]:
    labels = ("benign", "adenocarcinoma")
    return [client.generate("colon", label=labels[n % 2], seed=100 + n).image for n in range(count)]


def measured_command(*arguments: object) -> tuple[float, float]:
    """The seconds of a command, and the most gigabytes that it and its services held together."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while True:
        try:
            assert process.wait(0.25) == 0
            return time.perf_counter() - start, peak / 1e9
        except psutil.TimeoutExpired:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children())))


def services_peak() -> float:
    """The most gigabytes that the services behind `local()` have held."""
    statuses = (Path(f"/proc/{child.pid}/status").read_text() for child in psutil.Process().children())
    return max(int(found[1]) for text in statuses if (found := re.search(r"VmHWM:\s*(\d+)", text))) / 1e6


def updates(viewer: Daemon, route: str, body: bytes) -> Iterator[dict]:
    """What the viewer's page gets, as it comes."""
    connection = http.client.HTTPConnection(viewer.find(r"//([^/]+)"))
    connection.request("POST", route, body)
    yield from map(json.loads, connection.getresponse())


def post(viewer: Daemon, route: str, body: bytes) -> None:
    *_, last = updates(viewer, route, body)
    assert "result" in last, last
