"""Gathering a slide's instances, which come in any order, until its series can be scanned.

Nothing in DICOM says that a series has ended. So one is queued when it holds all of its full-resolution level
and has been quiet for a while. One that stays incomplete is queued in the end too, and fails with its reason.
"""

import contextlib
import hashlib
import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from pydicom import Dataset, dcmread

from alterscope import AlterscopeError
from alterscope.slides.dicom import find_levels, is_full_resolution
from alterscope_services.core.imaging.dicom import read_dataset
from alterscope_services.core.serving.process import LOG
from alterscope_services.frontends.gateway.config import Config, Rule
from alterscope_services.frontends.gateway.disk import age, entries, move, sync
from alterscope_services.frontends.gateway.metrics import IMAGES
from alterscope_services.frontends.gateway.spool import Job, Spool


def read_header(path: Path) -> tuple[Dataset, bytes]:
    """An instance without its pixels, parsed and as a file."""
    with path.open("rb") as file:
        header = dcmread(file, stop_before_pixels=True)
        length = file.tell()
        file.seek(0)
        return header, file.read(length)


def instance_name(instance_uid: str, version: str) -> str:
    """`version` is the hash of its data set."""
    return f"{_hash(instance_uid)}-{version}.dcm"


def add_instance(spool: Spool, path: Path, name: str, rule: Rule, called: str, again: bool = False) -> Path:
    """When this returns, the instance is safe in the folder that it returns. The file at `path` stays.

    With `again`, a series that was finished before is scanned anew.
    """
    header, content = read_header(path)
    key = _hash(rule.model_dump_json(), header.get("SeriesInstanceUID") or header.SOPInstanceUID)
    job = Job(spool.folder / "series" / key)
    staged = spool.stage_job(content, rule, called)
    try:
        (staged / job.instances.name).mkdir(0o700)
        _link(path, staged / name)
        with spool.lock:
            earlier = next((spool.folder / "aside").glob(f"{key}-*"), None)
            if earlier and not job.folder.exists():  # this may be the part that it lacked
                _reopen(Job(earlier), job)
            if not job.folder.exists():
                move(staged, job.folder)
                move(job.folder / name, job.instances / name)
            else:
                move(staged / name, job.instances / name)
                move(staged / job.source.name, job.source)
            for version in job.instances.glob(f"{name.partition('-')[0]}-*"):
                if version.name != name:
                    version.unlink()
            for mark in (spool.folder / "done").glob(f"{key}-*") if again else ():
                mark.unlink()
    finally:
        shutil.rmtree(staged, ignore_errors=True)
    return job.folder


class Assembler:
    """It moves series to the queue. There a job's name ends with the hash of what is to be scanned."""

    def __init__(self, config: Config, spool: Spool) -> None:
        self._config = config
        self._spool = spool
        self._started = time.monotonic()
        self._incomplete: dict[Job, list[Path]] = {}  # with the instances that each had when it was judged

    def settle(self) -> None:
        jobs = self._spool.jobs("series")
        self._incomplete = {job: self._incomplete[job] for job in jobs if job in self._incomplete}
        for job in jobs:
            # A sender can't have gone on while the gateway was down.
            idle = min(age(job.folder), time.monotonic() - self._started)
            is_busy = any((self._spool.folder / "queue").glob(f"{job.folder.name}-*"))
            if not job.is_whole:
                self._spool.set_stray_aside(job.folder)
            elif idle >= self._config.series_quiet_seconds and not is_busy:
                self._judge(job, is_overdue=idle >= self._config.series_wait_seconds)

    def _judge(self, job: Job, is_overdue: bool) -> None:
        instances, full = sorted(entries(job.instances)), []
        if self._incomplete.get(job) != instances:
            with contextlib.suppress(AlterscopeError):
                full = sorted(Path(str(instance.source)) for instance in find_levels(instances)[0])
        with self._spool.lock:
            if instances != sorted(entries(job.instances)):
                return
            if full:
                self._queue(job, full)
            elif not is_overdue:
                self._incomplete[job] = instances
            elif instances and not self._has_results(job) and not self._was_set_aside(job):
                self._queue(job, instances)
            elif any(is_full_resolution(read_header(path)[0]) for path in instances):
                LOG.warning("Set %s aside: INCOMPLETE", job.name)
                IMAGES.labels("set_aside").inc()
                reason = "INCOMPLETE: only a part of the slide came again; what was sent for it before stands"
                self._spool.set_aside(self._rename(job, job.folder.parent, instances), reason)
            else:  # a label or a reduced level that came after its slide was scanned
                self._drop(job)

    def _queue(self, job: Job, scanned: Sequence[Path]) -> None:
        if (self._spool.folder / "done" / _job_name(job, scanned)).exists():
            return self._drop(job)
        received = job.received
        staged = self._spool.stage_job(read_header(scanned[0])[1], job.rule, "")
        os.utime(staged / job.source.name, ns=(received, received))
        move(staged / job.source.name, job.source)
        shutil.rmtree(staged)
        self._rename(job, self._spool.folder / "queue", scanned)

    def _rename(self, job: Job, state: Path, scanned: Sequence[Path]) -> Job:
        renamed = Job(state / _job_name(job, scanned))
        move(job.folder, renamed.folder)
        return renamed

    def _drop(self, job: Job) -> None:
        IMAGES.labels("repeat").inc()
        self._spool.delete(job.folder)

    def _was_set_aside(self, job: Job) -> bool:
        return any((self._spool.folder / "aside").glob(f"{job.folder.name}-*"))

    def _has_results(self, job: Job) -> bool:
        uid = read_dataset(job.image, header_only=True).get("SeriesInstanceUID", "")
        sent = self._spool.history(str(uid)).sent.get(job.rule.task)
        return bool(sent and not sent.is_notice and not sent.is_withdrawn)


def _reopen(earlier: Job, job: Job) -> None:
    earlier.acquit()
    for name in ("results", earlier.scan.name):
        shutil.rmtree(earlier.folder / name, ignore_errors=True)
    move(earlier.folder, job.folder)


def _job_name(job: Job, scanned: Sequence[Path]) -> str:
    return f"{job.folder.name}-{_hash(*(path.name for path in scanned))}"


def _link(path: Path, target: Path) -> None:
    """Several rules share one copy, where the file system allows that."""
    try:
        target.hardlink_to(path)
    except OSError:
        shutil.copy(path, target)
        sync(target)


def _hash(*parts: str) -> str:
    return hashlib.sha256(repr([str(part) for part in parts]).encode()).hexdigest()[:32]
