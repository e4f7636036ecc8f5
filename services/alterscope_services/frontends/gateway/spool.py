"""The gateway's memory on disk. Every change of state is one rename, so a kill at any moment loses nothing.

FORMAT                      the format's version
queue/KEY/                  source.dcm, rule.json, a file for each attempt, and at last results/
aside/KEY/                  the same with reason.txt, for an image that wasn't analysed
outbox/DESTINATION/UID.dcm  results that are still to be delivered
done/KEY                    an empty file, by which a repeated image is known
partial/                    what is being written or deleted
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import threading
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.frontends.gateway.config import Rule

FORMAT = "1"
REPEAT_SECONDS = 86_400  # for how long a repeat of a finished image is taken for the sender's retry


@dataclass(frozen=True)
class Job:
    """One image under one rule."""

    folder: Path

    @property
    def name(self) -> str:
        """Names the job in the log. It is a hash, and tells nothing of the patient."""
        return self.folder.name[:12]

    @property
    def image(self) -> bytes:
        return (self.folder / "source.dcm").read_bytes()

    @property
    def rule(self) -> Rule:
        return Rule.model_validate_json((self.folder / "rule.json").read_bytes())

    @property
    def attempts(self) -> list[Path]:
        return list(self.folder.glob("attempt-*"))

    @property
    def is_analysed(self) -> bool:
        return (self.folder / "results").is_dir()

    @property
    def reason(self) -> str:
        return (self.folder / "reason.txt").read_text(encoding="utf-8")

    def attempt(self) -> Path:
        """Leave a mark, which stays unless it is removed: the process may not live to count a failure."""
        mark = self.folder / f"attempt-{uuid.uuid4().hex}"
        mark.touch(0o600)
        return mark


class Spool:
    def __init__(self, folder: Path) -> None:
        self.folder, self._moving = folder, threading.RLock()
        if not (folder / "FORMAT").exists():
            if any(path.name != "lost+found" for path in folder.glob("*")):
                raise AlterscopeError(
                    Reason.ALREADY_EXISTS, f"{folder} holds other files; give the spool its own"
                )
            folder.mkdir(0o700, parents=True, exist_ok=True)
            _write(folder / "FORMAT", FORMAT.encode())
        if (folder / "FORMAT").read_text().strip() not in (FORMAT, ""):
            raise AlterscopeError(
                Reason.BAD_DATA, f"the spool {folder} isn't in format {FORMAT}; upgrade Alterscope"
            )
        folder.chmod(0o700)
        for name in ("queue", "aside", "outbox", "done", "partial"):
            (folder / name).mkdir(0o700, exist_ok=True)
        _sync(folder)

    def claim(self) -> None:
        """Become the spool's one gateway, and clear what a killed one left half written."""
        self._lock = (self.folder / "FORMAT").open("r+")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AlterscopeError(Reason.ALREADY_EXISTS, f"another gateway is using {self.folder}") from None
        for path in (self.folder / "partial").iterdir():
            shutil.rmtree(path)

    @property
    def free_bytes(self) -> int:
        return shutil.disk_usage(self.folder).free

    def jobs(self, state: str) -> list[Job]:
        return [Job(path) for path in oldest_first(self.folder / state)]

    def outbox(self, destination: str) -> Path:
        (self.folder / "outbox" / destination).mkdir(0o700, exist_ok=True)
        return self.folder / "outbox" / destination

    def accept(self, file: bytes, dataset: bytes | memoryview, rule: Rule) -> None:
        """When this returns, the image is safe. A repeat of a queued or finished one changes nothing.

        It is known by its `dataset`, which is the file without its header.
        """
        wanted = rule.model_dump_json().encode()
        key = hashlib.sha256(wanted + hashlib.sha256(dataset).digest()).hexdigest()
        staged = self._stage({"source.dcm": file, "rule.json": wanted})
        with self._moving:
            if (self.folder / "aside" / key).exists():
                self.retry(Job(self.folder / "aside" / key))
            elif not any((self.folder / state / key).exists() for state in ("queue", "done")):
                return _move(staged, self.folder / "queue" / key)
        shutil.rmtree(staged)

    def store_results(self, job: Job, objects: Mapping[str, bytes], reason: str = "") -> None:
        """`objects` are by UID. With a `reason`, the job is to be set aside."""
        if reason:
            _write(job.folder / "reason.txt", reason.encode())
        else:
            (job.folder / "reason.txt").unlink(missing_ok=True)
        files = {f"{to}.{uid}": content for to in job.rule.send_to for uid, content in objects.items()}
        _move(self._stage(files), job.folder / "results")

    def finish(self, job: Job) -> None:
        """Hand the stored results to the outboxes, and delete the image or set it aside."""
        for path in sorted((job.folder / "results").iterdir()):
            destination, _, uid = path.name.partition(".")
            _move(path, self.outbox(destination) / f"{uid}.dcm")
        with self._moving:
            if (job.folder / "reason.txt").exists():
                os.utime(job.folder)
                return _move(job.folder, self.folder / "aside" / job.folder.name)
            (self.folder / "done" / job.folder.name).touch(0o600)
            self._delete(job.folder)

    def retry(self, job: Job) -> None:
        for mark in job.attempts:
            mark.unlink()
        shutil.rmtree(job.folder / "results", ignore_errors=True)
        _move(job.folder, self.folder / "queue" / job.folder.name)

    def expire(self, seconds: float) -> int:
        """Delete the images that were set aside longer ago than this, and return how many."""
        with self._moving:
            for path in (self.folder / "done").iterdir():
                if age(path) > REPEAT_SECONDS:
                    path.unlink()
            old = [job for job in self.jobs("aside") if age(job.folder) > seconds]
            for job in old:
                self._delete(job.folder)
        return len(old)

    def _stage(self, files: Mapping[str, bytes]) -> Path:
        folder = self.folder / "partial" / uuid.uuid4().hex
        folder.mkdir(0o700)
        try:
            for name, content in files.items():
                _write(folder / name, content)
            _sync(folder)
        except OSError:
            shutil.rmtree(folder)
            raise
        return folder

    def _delete(self, folder: Path) -> None:
        shutil.rmtree(folder.rename(self.folder / "partial" / uuid.uuid4().hex))


def age(path: Path) -> float:
    """In seconds; 0 for what has just gone."""
    with contextlib.suppress(FileNotFoundError):
        return time.time() - path.stat().st_mtime
    return 0


def oldest_first(folder: Path) -> list[Path]:
    return sorted(folder.iterdir(), key=age, reverse=True)


def _write(path: Path, content: bytes) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _move(path: Path, target: Path) -> None:
    path.rename(target)
    _sync(target.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
