"""The model's decision on each tile, kept on disk as it comes so that a killed scan can go on."""

import contextlib
import fcntl
import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO, NamedTuple

from alterscope import AlterscopeError, Reason
from alterscope.client import OnProgress
from alterscope.results import Tile
from alterscope_services.frontends.scanning.grid import Place

JOURNAL = ".progress.jsonl"
BATCH = 16


class Decision(NamedTuple):
    labels: list[str]  # the classes that are present
    scores: list[float]  # a probability or a value for each class; none if the tile was refused
    out_of_domain: bool

    @classmethod
    def of(cls, tile: Tile) -> Decision:
        if not (prediction := tile.prediction):
            return cls([], [], tile.out_of_domain)
        scores = prediction.values or prediction.probabilities
        return cls(prediction.labels, list(scores.values()), tile.out_of_domain)


class Journal:
    """A line that says which scan it is, then a line for each batch."""

    def __init__(self, file: BinaryIO, identity: object) -> None:
        self._file = file
        self.decisions: dict[Place, Decision] = {}
        file.seek(0)
        first = _line(identity)
        if file.readline() != first:
            file.truncate(0)
            file.write(first)
            file.flush()
            return
        end = file.tell()
        with contextlib.suppress(ValueError, TypeError):  # a kill may have torn the last line
            for line in file:
                self.decisions |= {(r, c): Decision(*d) for r, c, d in json.loads(line[: line.index(b"\n")])}
                end += len(line)
        file.truncate(end)

    def add(self, batch: dict[Place, Decision]) -> None:
        self._file.write(_line([[*place, decision] for place, decision in batch.items()]))
        self._file.flush()
        self.decisions |= batch


@contextlib.contextmanager
def open_journal(folder: Path, identity: object) -> Iterator[Journal]:
    """It holds the folder against other scans, and is deleted when the scan is complete."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / JOURNAL).open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AlterscopeError(Reason.ALREADY_EXISTS, f"another scan is writing to {folder}") from None
        yield Journal(file, identity)
        (folder / JOURNAL).unlink()


def classify_places(
    places: Sequence[Place],
    classify: Callable[[Sequence[Place]], list[Tile]],
    journal: Journal,
    callers: int,
    progress: OnProgress,
) -> dict[Place, Decision]:
    """Some batches are read while others are classified."""
    left = [place for place in places if place not in journal.decisions]
    batches = [left[start : start + BATCH] for start in range(0, len(left), BATCH)]
    pool = ThreadPoolExecutor(callers)
    try:
        for batch, tiles in zip(batches, pool.map(classify, batches, buffersize=2 * callers), strict=True):
            journal.add(dict(zip(batch, map(Decision.of, tiles), strict=True)))
            progress("Classifying tiles", len(journal.decisions) / len(places))
    finally:
        pool.shutdown(cancel_futures=True)
    return {place: journal.decisions[place] for place in places}


def _line(value: object) -> bytes:
    return json.dumps(value).encode() + b"\n"
