"""An audit's time through each interface, and its memory: make benchmark NAME=audit_speed ARGS=COLON_DATA."""

import itertools
import json
import shutil
import tempfile
from functools import partial
from pathlib import Path

import typer
from timing import measured_command, post, row, seconds, services_peak

import alterscope
from alterscope.files import find_images
from support import daemon, serve


def cohort(folder: Path, count: int) -> list[Path]:
    """Of both classes in turn."""
    paths = find_images(folder / "train")
    mixed = itertools.chain.from_iterable(zip(paths, reversed(paths), strict=True))
    return list(itertools.islice(itertools.cycle(mixed), count))


def interfaces(paths: list[Path]) -> None:
    """The viewer has no quick audit."""
    with tempfile.TemporaryDirectory() as work, serve() as server:
        copies = [shutil.copy(path, f"{work}/{index}{path.suffix}") for index, path in enumerate(paths)]
        with alterscope.connect(server.address) as client:
            remote = seconds(partial(client.audit, copies, "colon"))
        with daemon("view", "--port", 0, "--server", server.address) as viewer:
            listing = json.dumps([[path.name, path.stat().st_size] for path in paths]).encode()
            body = b"".join([listing, b"\n", *(path.read_bytes() for path in paths)])
            page = seconds(partial(post, viewer, "/api/audit?model=colon", body))
        command, _ = measured_command("audit", work, "--model", "colon", "-o", f"{work}/out")
    row("images", "SDK, remote", "viewer", "command")
    row(len(paths), remote, page, command)


def main(folder: Path, tiny: bool = False) -> None:
    row("images", "kind", "seconds", "the server's peak GB")
    for count, quick in [(2, True)] if tiny else [(200, True), (200, False), (2000, True)]:
        with alterscope.local() as client:
            took = seconds(partial(client.audit, cohort(folder, count), "colon", quick=quick))
            row(count, "quick" if quick else "full", took, services_peak())
    interfaces(cohort(folder, 2 if tiny else 20))


if __name__ == "__main__":
    typer.run(main)
