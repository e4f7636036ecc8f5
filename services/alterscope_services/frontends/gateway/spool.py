"""The gateway's memory on disk. Every change of state is one rename, so a kill at any moment loses nothing.

FORMAT                      the format's version
queue/KEY/                  source.dcm, rule.json, called.txt, a file for each attempt, and at last results/
series/KEY/                 a slide that is still arriving: the same, with only a header in source.dcm, and
                            instances/. In the other states its KEY is longer, and it gains scan/.
aside/KEY/                  the same with reason.txt, for an image that wasn't analysed
retry/KEY/                  one of those that waits to be matched against the rules again
outbox/DESTINATION/UID.dcm  results that are still to be delivered
refused/DESTINATION.UID.dcm an empty file, made when that result was first refused
done/KEY                    an empty file, by which a repeated image is known
done/NAME.history           what was sent for an instance; see history.py
strays/                     what was found damaged or out of place
partial/                    what is being written or deleted

Format 1 is this without called.txt, series/, retry/, refused/, strays/ and the histories, so it opens as is.
"""

import contextlib
import fcntl
import functools
import hashlib
import os
import shutil
import threading
import time
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.serving.process import LOG
from alterscope_services.frontends.gateway.config import Rule
from alterscope_services.frontends.gateway.disk import DAY, age, entries, move, oldest_first, sync, write
from alterscope_services.frontends.gateway.history import SUFFIX, History

FORMAT = "2"
READABLE = ("1", FORMAT, "")  # empty, if a kill came as the spool was made
STATES = ("queue", "aside", "retry")
REPEAT_SECONDS = DAY  # for how long a repeat of a finished image is taken for the sender's retry
# In a job's results/, a file is DESTINATION.UID. These prefixes mark the two other kinds.
RECALL = "~"  # that object is to leave the outbox undelivered
HISTORY = "@"


@dataclass(frozen=True)
class Job:
    """One image under one rule."""

    folder: Path

    @property
    def name(self) -> str:
        """Names the job in the log. It is a hash, and tells nothing of the patient."""
        return self.folder.name[:12]

    @property
    def source(self) -> Path:
        return self.folder / "source.dcm"

    @property
    def image(self) -> bytes:
        return self.source.read_bytes()

    @property
    def instances(self) -> Path:
        """The folder of a slide's files."""
        return self.folder / "instances"

    @property
    def scan(self) -> Path:
        """The folder in which a slide's scan works."""
        return self.folder / "scan"

    @property
    def received(self) -> int:
        """When the image last arrived, in nanoseconds since 1970."""
        return self.source.stat().st_mtime_ns

    @property
    def waited(self) -> float:
        """In seconds. The folder's own time changes with each attempt."""
        return age(self.folder / "rule.json")

    @functools.cached_property
    def rule(self) -> Rule:
        return Rule.model_validate_json((self.folder / "rule.json").read_bytes())

    @property
    def called(self) -> str | None:
        """The AE title that the sender called, if it is known."""
        path = self.folder / "called.txt"
        return (path.read_text() if path.exists() else "") or self.rule.called_ae_title

    @property
    def is_whole(self) -> bool:
        try:
            return bool(self.rule and self.source.stat().st_size)
        except FileNotFoundError, NotADirectoryError, ValueError:
            return False

    @property
    def attempts(self) -> list[Path]:
        return list(self.folder.glob("attempt-*"))

    @property
    def is_analysed(self) -> bool:
        return (self.folder / "results").is_dir()

    @property
    def reason(self) -> str:
        path = self.folder / "reason.txt"
        return path.read_text(encoding="utf-8") if path.exists() else ""

    def attempt(self) -> Path:
        """Leave a mark, which stays unless it is removed: the process may not live to count a failure."""
        mark = self.folder / f"attempt-{uuid.uuid4().hex}"
        mark.touch(0o600)
        return mark

    def acquit(self) -> None:
        for mark in self.attempts:
            mark.unlink()


@dataclass
class Results:
    """What a finished job changes, all at once."""

    files: dict[str, bytes] = field(default_factory=dict)

    def send(self, destinations: Iterable[str], objects: Mapping[str, bytes]) -> None:
        self.files |= {f"{to}.{uid}": content for to in destinations for uid, content in objects.items()}

    def recall(self, destinations: Iterable[str], uids: list[str]) -> None:
        self.files |= {f"{RECALL}{to}.{uid}": b"" for to in destinations for uid in uids}

    def remember(self, instance_uid: str, history: History) -> None:
        self.files[HISTORY + History.file_name(instance_uid)] = history.encrypt(instance_uid)


class Spool:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lock = threading.RLock()  # held to move a job, and from reading a history to writing it
        if not (folder / "FORMAT").exists():
            if any(path.name != "lost+found" for path in entries(folder)):
                raise AlterscopeError(
                    Reason.ALREADY_EXISTS, f"{folder} holds other files; give the spool its own"
                )
            folder.mkdir(0o700, parents=True, exist_ok=True)
            write(folder / "FORMAT", FORMAT.encode())
        if (folder / "FORMAT").read_text().strip() not in READABLE:
            raise AlterscopeError(
                Reason.BAD_DATA, f"the spool {folder} isn't in format 1 or {FORMAT}; upgrade Alterscope"
            )
        folder.chmod(0o700)
        owner = folder.stat()
        for name in (*STATES, "series", "outbox", "refused", "done", "strays", "partial"):
            (folder / name).mkdir(0o700, exist_ok=True)
            if os.geteuid() == 0:  # `sudo alterscope gateway --status` mustn't shut the gateway out
                os.chown(folder / name, owner.st_uid, owner.st_gid)
        sync(folder)

    def claim(self) -> None:
        """Become the spool's one gateway, and complete or clear what a killed one left."""
        self._claim = (self.folder / "FORMAT").open("r+b", buffering=0)
        try:
            fcntl.flock(self._claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AlterscopeError(Reason.ALREADY_EXISTS, f"another gateway is using {self.folder}") from None
        self._claim.write(FORMAT.encode())
        self.tidy()
        for path in entries(self.folder / "partial"):
            _remove(path)
        for job in self.jobs("queue"):
            if job.is_analysed:
                self.finish(job)

    @property
    def free_bytes(self) -> int:
        return shutil.disk_usage(self.folder).free

    def jobs(self, state: str) -> list[Job]:
        """Oldest first."""
        jobs = [Job(path) for path in entries(self.folder / state) if path.is_dir()]
        return sorted(jobs, key=lambda job: job.waited, reverse=True)

    def outbox(self, destination: str) -> Path:
        (self.folder / "outbox" / destination).mkdir(0o700, exist_ok=True)
        return self.folder / "outbox" / destination

    def outboxes(self) -> dict[str, list[Path]]:
        """What waits for each destination."""
        folders = sorted(path for path in entries(self.folder / "outbox") if path.is_dir())
        return {folder.name: entries(folder) for folder in folders}

    def waiting_for(self, destination: str) -> list[Path]:
        return oldest_first(entries(self.outbox(destination)))

    def accept(
        self,
        file: bytes,
        dataset: bytes | memoryview,
        rule: Rule,
        called: str = "",
        received: int | None = None,
        again: bool = False,
    ) -> bool:
        """When this returns, the image is safe. It returns False for a repeat of a queued or finished one.

        It is known by its `dataset`, which is the file without its header. With `again`, a finished one
        is analysed anew.
        """
        wanted = rule.model_dump_json().encode()
        key = hashlib.sha256(wanted + hashlib.sha256(dataset).digest()).hexdigest()
        received = received or time.time_ns()
        job = Job(self.folder / "queue" / key)
        staged = self.stage_job(file, rule, called)
        os.utime(staged / "source.dcm", ns=(received, received))
        with self.lock:
            done = self.folder / "done" / key
            if again or age(done) > REPEAT_SECONDS:
                done.unlink(missing_ok=True)
            if job.folder.exists():
                os.utime(job.source, ns=(max(received, job.received),) * 2)
            elif not done.exists():
                move(staged, job.folder)
                with contextlib.suppress(FileNotFoundError):
                    self.delete(self.folder / "aside" / key)
                return True
        shutil.rmtree(staged)
        return False

    def stage_job(self, file: bytes, rule: Rule, called: str) -> Path:
        """A job's folder, ready to be moved into place."""
        wanted = rule.model_dump_json().encode()
        return self._stage({"source.dcm": file, "rule.json": wanted, "called.txt": called.encode()})

    def history(self, instance_uid: str) -> History:
        """It is empty for an instance that is new here."""
        path = self.folder / "done" / History.file_name(instance_uid)
        try:
            return History.decrypt(instance_uid, path.read_bytes())
        except FileNotFoundError:
            return History()
        except ValueError:
            self.set_stray_aside(path)
            return History()

    def remember(self, instance_uid: str, history: History) -> None:
        name = History.file_name(instance_uid)
        staged = self._stage({name: history.encrypt(instance_uid)})
        move(staged / name, self.folder / "done" / name)
        staged.rmdir()

    def store_results(self, job: Job, results: Results, reason: str = "") -> None:
        """With a `reason`, the job is to be set aside."""
        if reason:
            write(job.folder / "reason.txt", reason.encode())
        else:
            (job.folder / "reason.txt").unlink(missing_ok=True)
        move(self._stage(results.files), job.folder / "results")

    def finish(self, job: Job) -> None:
        """Hand the stored results to the outboxes, and delete the image or set it aside."""
        with self.lock:
            for path in sorted(entries(job.folder / "results")):
                self._hand_over(path)
            if job.reason:
                return self.set_aside(job)
            (self.folder / "done" / job.folder.name).touch(0o600)
            self.delete(job.folder)

    def set_aside(self, job: Job, reason: str = "") -> None:
        """Its time in aside/ starts now."""
        if reason:
            write(job.folder / "reason.txt", reason.encode())
        os.utime(job.folder)
        self._transfer(job, "aside")

    def retry(self, job: Job) -> None:
        """Have the gateway match a job's image against the rules again. Another process may ask this."""
        self._transfer(job, "retry")

    def forget_repeats(self) -> None:
        for path in entries(self.folder / "done"):
            if path.suffix != SUFFIX:
                path.unlink(missing_ok=True)

    def refused_for(self, result: Path) -> float:
        """Note a refusal, and return the seconds since the first."""
        if not (mark := self._refusal(result)).exists():
            mark.touch(0o600)
        return age(mark)

    def drop_result(self, result: Path) -> None:
        self._refusal(result).unlink(missing_ok=True)
        result.unlink(missing_ok=True)

    def tidy(self) -> None:
        """Set aside the jobs that aren't whole, and what is neither a job nor an outbox."""
        with self.lock:
            for path in (path for state in STATES for path in entries(self.folder / state)):
                if not Job(path).is_whole:
                    self.set_stray_aside(path)
            for path in entries(self.folder / "outbox"):
                if not path.is_dir():
                    self.set_stray_aside(path)

    def set_stray_aside(self, path: Path) -> None:
        target = self.folder / "strays" / f"{path.parent.name}-{uuid.uuid4().hex[:12]}"
        with contextlib.suppress(FileNotFoundError):  # it has gone by itself
            move(path, target)
            os.utime(target, follow_symlinks=False)
            LOG.warning("Something in the spool is damaged or out of place; it is now strays/%s", target.name)

    def expire(self, seconds: float) -> int:
        """Delete what was set aside longer ago than this, and return how many."""
        with self.lock:
            kept = [*entries(self.folder / "aside"), *entries(self.folder / "strays")]
            old = [path for path in kept if age(path) > seconds]
            for path in old:
                LOG.warning("Deleted %s from %s/ after keep_days", path.name[:12], path.parent.name)
                self.delete(path)
        return len(old)

    def expire_memories(self, history_seconds: float) -> None:
        for path in entries(self.folder / "done"):
            with self.lock:
                if age(path) > (history_seconds if path.suffix == SUFFIX else REPEAT_SECONDS):
                    _remove(path)

    def delete(self, path: Path) -> None:
        _remove(path.rename(self.folder / "partial" / uuid.uuid4().hex))

    def _transfer(self, job: Job, state: str) -> None:
        target = self.folder / state / job.folder.name
        with self.lock:
            if target.exists():  # the same image under the same rule
                self.delete(target)
            move(job.folder, target)

    def _hand_over(self, path: Path) -> None:
        if path.name.startswith(HISTORY):
            return move(path, self.folder / "done" / path.name.removeprefix(HISTORY))
        destination, _, uid = path.name.removeprefix(RECALL).partition(".")
        result = self.outbox(destination) / f"{uid}.dcm"
        if path.name.startswith(RECALL):
            return self.drop_result(result)
        move(path, result)

    def _refusal(self, result: Path) -> Path:
        return self.folder / "refused" / f"{result.parent.name}.{result.name}"

    def _stage(self, files: Mapping[str, bytes]) -> Path:
        folder = self.folder / "partial" / uuid.uuid4().hex
        folder.mkdir(0o700)
        try:
            for name, content in files.items():
                write(folder / name, content)
            sync(folder)
        except OSError:
            _remove(folder)
            raise
        return folder


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)  # NFS keeps a file that is open; the next start clears it
    else:
        path.unlink(missing_ok=True)
