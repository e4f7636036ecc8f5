"""An audit's time and memory: make benchmark NAME=audit_speed ARGS=COLON_DATA."""

import itertools
import sys
import time
from pathlib import Path

import psutil

import alterscope
from alterscope.files import find_images


def peak_gigabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 2**20


def main(folder, sizes=(200, 2000)):
    paths = find_images(folder / "train")
    paths = [
        path for pair in zip(paths, reversed(paths), strict=True) for path in pair
    ]  # of both classes in turn
    print("| images | kind | seconds | the server's peak GB |")
    for count, quick in [(sizes[0], True), (sizes[0], False), (sizes[1], True)]:
        with alterscope.local() as client:
            client.classify(paths[0], "colon")
            start = time.perf_counter()
            client.audit(list(itertools.islice(itertools.cycle(paths), count)), "colon", quick=quick)
            seconds = time.perf_counter() - start
            peak = max(map(peak_gigabytes, psutil.Process().children()))
        print(f"| {count} | {'quick' if quick else 'full'} | {seconds:.0f} | {peak:.2f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
