"""Running one call over files and folders."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

from alterscope.cli.output import print_error, print_line
from alterscope.client import Client, connect
from alterscope.errors import AlterscopeError, Reason
from alterscope.files import find_images, is_bundle_path
from alterscope.images import read_image
from alterscope.launch import local
from alterscope.prefetch import prefetch
from alterscope.results import Model, Result, read_record
from alterscope.slides import is_slide

# These would fail for every image alike, so the first ends the run.
_FATAL = (
    Reason.UNKNOWN_CLASS,
    Reason.UNSUPPORTED_BY_MODEL,
    Reason.DAMAGED_BUNDLE,
    Reason.UNAVAILABLE,
    Reason.UNAUTHENTICATED,
)


def open_client(model: str, server: str | None, callers: int = 1) -> tuple[Client, str]:
    """A client that serves `--model`, and the model's name there."""
    if server:
        return connect(server), model
    if callers > 1:  # calls at once fill that many cores themselves, and further threads would only contend
        os.environ.setdefault("ALTERSCOPE_THREADS", str(max(1, (os.cpu_count() or 1) - callers + 1)))
    if is_bundle_path(model):
        folder = _normal(Path(model))
        return local([folder]), folder.name
    return local(), model


def find_model(client: Client, name: str) -> Model:
    models = {model.name: model for model in client.models()}
    if name not in models:
        raise AlterscopeError(
            Reason.UNKNOWN_MODEL, f"there is no model {name!r}; choose from {', '.join(models)}"
        )
    return models[name]


def list_inputs(arguments: Sequence[Path], output: Path | None) -> dict[Path, Path]:
    """Each image that the arguments name, and its path below the folder that holds them all."""
    paths = [
        path for given in arguments for path in (_images_in(given, output) if given.is_dir() else [given])
    ]
    root = os.path.commonpath([_normal(given if given.is_dir() else given.parent) for given in arguments])
    return {
        path: normal.relative_to(root) for normal, path in {_normal(path): path for path in paths}.items()
    }


def _images_in(folder: Path, output: Path | None) -> list[Path]:
    """The images under a folder, but for those of results that were saved below it."""
    images = find_images(folder)
    results = {_normal(parent) for parent in {path.parent for path in images} if read_record(parent)}
    if output and _normal(folder) in _normal(output).parents:
        results.add(_normal(output))
    results.discard(_normal(folder))
    if not (images := [path for path in images if results.isdisjoint(_normal(path).parents)]):
        raise AlterscopeError(Reason.UNREADABLE_IMAGE, f"there is no image in {folder}")
    return images


@dataclass(frozen=True)
class Batch:
    call: Callable[..., Result]  # a client's method
    model: Model
    options: dict[str, Any]
    output: Path | None
    suffix: str  # of each result's folder
    as_json: bool
    force: bool

    def run(self, inputs: dict[Path, Path], workers: int = 1, **extra: object) -> None:
        """Print a line for each image, in order, and exit with 1 if any failed."""
        failed = False
        for path, work in self._submit(inputs, workers, extra):
            try:
                record, note = work.result()
                print_line(json.dumps(record) if self.as_json else f"{path}: {record['summary']}{note}")
            except AlterscopeError as error:
                if error.reason in _FATAL:
                    raise
                failed = True
                print_error(f"{path}: {error}")
                if self.as_json:
                    print_line(json.dumps({"source": str(path), "reason": error.reason, "error": str(error)}))
        if failed:
            raise typer.Exit(1)

    def _submit(
        self, inputs: dict[Path, Path], workers: int, extra: dict[str, object]
    ) -> Iterator[tuple[Path, Future[tuple[dict[str, Any], str]]]]:
        pool = ThreadPoolExecutor(workers)
        try:
            futures = prefetch(pool, lambda path: self._one(path, inputs[path], extra), inputs, 2 * workers)
            yield from zip(inputs, futures, strict=True)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _one(self, path: Path, relative: Path, extra: dict[str, object]) -> tuple[dict[str, Any], str]:
        content = path if is_slide(path) else read_image(path)
        notes = {
            "source": str(path),
            "source_hash": _hash(content),
            "options": self.options,
        }
        folder = self.output and self.output / f"{relative}.{self.suffix}"
        if folder and not self.force and (record := self._finished(folder, notes)):
            return record, " (already done)"
        result = self.call(content, self.model.name, **self.options, **extra)
        return result.record | notes, f" {result.save(folder, notes)}" if folder else ""

    def _finished(self, folder: Path, notes: dict[str, Any]) -> dict[str, Any] | None:
        """The saved record, if it is of this very image, model and options, and all its files are there."""
        record = read_record(folder)
        if record and all(record.get(key) != notes[key] for key in ("source", "source_hash")):
            raise AlterscopeError(
                Reason.ALREADY_EXISTS,
                f"{folder} holds another image's result; choose another -o or pass --force",
            )
        wanted = {"source_hash": notes["source_hash"], "options": self.options, "model_hash": self.model.hash}
        if wanted.items() <= record.items() and all((folder / name).is_file() for name in record["files"]):
            return {key: value for key, value in record.items() if key != "files"} | notes
        return None


def _hash(content: bytes | Path) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))
