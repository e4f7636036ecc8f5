"""Running one call over files and folders."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

from alterscope.cli.index import Row, check_index_is_free, has_index, write_index
from alterscope.cli.inputs import Inputs, normal, result_folder
from alterscope.cli.output import print_error, print_line
from alterscope.client import Client, connect
from alterscope.errors import AlterscopeError, Reason
from alterscope.files import is_bundle_path
from alterscope.images import read_image
from alterscope.launch import local
from alterscope.results import Model, Result, read_record
from alterscope.slides import is_slide, require_slide

type Done = tuple[dict[str, Any], str]  # an image's record, and the end of its line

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
        folder = normal(Path(model))
        return local([folder]), folder.name
    return local(), model


def find_model(client: Client, name: str) -> Model:
    models = {model.name: model for model in client.models()}
    if name not in models:
        raise AlterscopeError(
            Reason.UNKNOWN_MODEL, f"there is no model {name!r}; choose from {', '.join(models)}"
        )
    return models[name]


@dataclass(frozen=True)
class Batch:
    call: Callable[..., Result]  # a client's method
    model: Model
    options: dict[str, Any]
    output: Path | None
    suffix: str  # of each result's folder
    as_json: bool
    force: bool

    def run(self, inputs: Inputs, workers: int = 1, **extra: object) -> None:
        """Print a line for each image, in order, and exit with 1 if any failed."""
        indexed = self.output if self.output and (inputs.is_collection or has_index(self.output)) else None
        if indexed and not self.force:
            check_index_is_free(indexed)
        failures = []
        for path, outcome in self._submit(inputs, workers, extra):
            if isinstance(outcome, AlterscopeError):
                failures.append(self._report_failure(path, outcome))
            else:
                record, note = outcome
                print_line(json.dumps(record) if self.as_json else f"{path}: {record['summary']}{note}")
        if indexed:
            write_index(indexed, failures)
        if failures:
            raise typer.Exit(1)

    def _report_failure(self, path: Path, error: AlterscopeError) -> Row:
        print_error(f"{path}: {error}")
        if self.as_json:
            print_line(json.dumps({"source": str(path), "reason": error.reason, "error": str(error)}))
        return {"image": str(path), "analysis": self.suffix, "model": self.model.name, "error": str(error)}

    def _submit(
        self, inputs: Inputs, workers: int, extra: dict[str, object]
    ) -> Iterator[tuple[Path, Done | AlterscopeError]]:
        def attempt(path: Path) -> Done | AlterscopeError:
            try:
                return self._one(path, inputs[path], extra)
            except AlterscopeError as error:
                if error.reason in _FATAL:
                    raise
                return error

        pool = ThreadPoolExecutor(workers)
        try:
            yield from zip(inputs, pool.map(attempt, inputs, buffersize=2 * workers), strict=True)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _one(self, path: Path, relative: Path, extra: dict[str, object]) -> Done:
        content = path if is_slide(path) else read_image(path)
        notes = {"source": str(path), "source_hash": _hash(content), "options": self.options}
        folder = self.output and result_folder(self.output, relative, self.suffix)
        if folder:
            # A relative `source` reads the same in every patient's folder; the way from the result doesn't.
            notes["source_from_here"] = os.path.relpath(path.parent.resolve() / path.name, folder.resolve())
            if not self.force and (record := self._finished(folder, notes)):
                return record, " (already done)"
        result = self.call(content, self.model.name, name=path.name, **self.options, **extra)
        try:
            return result.record | notes, f" {result.save(folder, notes)}" if folder else ""
        except OSError as error:
            raise AlterscopeError(Reason.INVALID_ARGUMENT, f"can't save {folder}: {error.strerror}") from None

    def _finished(self, folder: Path, notes: dict[str, Any]) -> dict[str, Any] | None:
        """The saved record, if it is of this very image, model and options, and all its files are there."""
        record = read_record(folder)
        if record and all(record.get(key) != notes[key] for key in ("source_from_here", "source_hash")):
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
    with require_slide(content) as slide:
        return slide.fingerprint
