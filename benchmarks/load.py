"""Classification under load, and five processes beside one: make benchmark NAME=load."""

import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np
import psutil
import typer

import alterscope
from samples import encode
from support import serve

CALLS = {1: 600, 8: 1400, 64: 8000}  # by the number of callers
REPEATS = {"classify": 200, "explain": 9, "counterfactual": 5}


def main(tiny: bool = False) -> None:
    with serve() as server, alterscope.connect(server.address) as client, ExitStack() as stack:
        tile, process = (
            encode(client.generate("colon", seed=5).image, "JPEG"),
            psutil.Process(server.process.pid),
        )
        print("| callers | p50, ms | p99, ms | calls a second | MB at each quarter |")
        for callers, count in ({2: 4} if tiny else CALLS).items():
            times, memory, start = [], [], time.perf_counter()
            with ThreadPoolExecutor(callers) as pool:
                for _ in range(4):
                    times += pool.map(
                        lambda _: timeit.timeit(lambda: client.classify(tile, "colon"), number=1),
                        range(count // 4),
                    )
                    memory.append(round(process.memory_info().rss / 1e6))
            rate = count / (time.perf_counter() - start)
            middle, tail = 1000 * np.quantile(times, [0.5, 0.99])
            print(f"| {callers} | {middle:.0f} | {tail:.0f} | {rate:.0f} | {memory} |")

        names = ("classifier", "explainer", "generator", "encoder")
        behind = {
            f"ALTERSCOPE_{name.upper()}_ADDRESS": stack.enter_context(serve(name)).address for name in names
        }
        split = alterscope.connect(stack.enter_context(serve("orchestrator", **behind)).address)
        print("| call | one process, ms | five, ms | added |")
        for feature, repeats in ({"classify": 1} if tiny else REPEATS).items():
            calls = [partial(getattr(c, feature), tile, "colon") for c in (client, split)]
            one, five = 1000 * np.median(
                [[timeit.timeit(call, number=1) for call in calls] for _ in range(repeats)], 0
            )
            print(f"| {feature} | {one:.1f} | {five:.1f} | {five / one - 1:+.0%} |")


if __name__ == "__main__":
    typer.run(main)
