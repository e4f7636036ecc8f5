"""Deciding which of the queue's jobs run now."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from alterscope import AlterscopeError, Reason
from alterscope_services.core.serving.process import LOG, log_failure
from alterscope_services.frontends.gateway.analyst import SUSPICIOUS, Analyst
from alterscope_services.frontends.gateway.backoff import Backoff
from alterscope_services.frontends.gateway.config import Config
from alterscope_services.frontends.gateway.disk import DAY, entries
from alterscope_services.frontends.gateway.metrics import IMAGES, STALLED
from alterscope_services.frontends.gateway.routing import requeue_retries
from alterscope_services.frontends.gateway.series import Assembler
from alterscope_services.frontends.gateway.spool import Job, Spool

LONGEST_DELAY = 30  # seconds, before a job that failed is tried again
SWEEP_SECONDS = 3600
FIRST_SWEEP_SECONDS = 120  # by then Prometheus has seen the count of expiries at 0, and will see it rise
RESULT_BYTES = 8 * 2**20  # about what one job adds to an outbox
DISK_LOW = "DISK_LOW"


class Dispatcher:
    """Several jobs run at once. One that was under way in a crash runs alone, so that the next is its own."""

    def __init__(
        self,
        config: Config,
        read_config: Callable[[], Config],
        spool: Spool,
        analyst: Analyst,
        on_results: Callable[[], None],
        stopped: threading.Event,
    ) -> None:
        self._config = config
        self._read_config = read_config
        self._spool = spool
        self._analyst = analyst
        self._on_results = on_results
        self._stopped = stopped
        self._assembler = Assembler(config, spool)
        self._running: dict[Job, Future[None]] = {}
        self._is_alone = False  # the running job is a suspect
        self._must_restart = False
        self._job_delays = Backoff(LONGEST_DELAY)
        self._task_delays = Backoff(1)  # or an outage would be met by every job of the queue in turn
        self._troubles: dict[Job, str] = {}  # why each waits
        self._causes: set[str] = set()
        self._next_sweep = time.monotonic() + min(FIRST_SWEEP_SECONDS, config.keep_days * DAY)
        self.wake = threading.Event()

    def run(self) -> None:
        with ThreadPoolExecutor(self._config.workers) as pool:
            while not self._stopped.is_set():
                self.wake.clear()
                for job in [job for job, work in self._running.items() if work.done()]:
                    self._conclude(job, self._running.pop(job).exception())
                try:
                    self._keep_house()
                    self._dispatch(pool)
                    self._report(set(self._troubles.values()))
                except OSError as error:
                    self._report({_cause(error)})
                self.wake.wait(1)

    def _keep_house(self) -> None:
        if self._must_restart and not self._running:
            self._analyst.restart_own_services()
            self._must_restart = False
        if time.monotonic() > self._next_sweep:
            seconds = self._config.keep_days * DAY
            self._spool.tidy()
            IMAGES.labels("expired").inc(self._spool.expire(seconds))
            self._spool.expire_memories(self._config.history_days * DAY)
            self._next_sweep = time.monotonic() + min(SWEEP_SECONDS, seconds)
        if self._spool.jobs("retry"):
            self._spool.tidy()
            today = self._read_config()
            self._analyst.adopt(today.rules)
            requeue_retries(today, self._spool)
        self._assembler.settle()

    def _dispatch(self, pool: ThreadPoolExecutor) -> None:
        if self._is_full:
            return
        jobs = self._spool.jobs("queue")
        self._troubles = {job: self._troubles[job] for job in jobs if job in self._troubles}
        for job in jobs:
            if job in self._running or not self._job_delays.is_due(job):
                continue
            if not job.is_whole:
                self._spool.set_stray_aside(job.folder)
            elif not self._task_delays.is_due(job.rule.task):
                continue
            elif not self._has_room(job):
                self._troubles[job] = DISK_LOW
                self._task_delays.fail(job.rule.task)
            elif job.attempts and self._running:
                return
            else:
                self._start(pool, job)
            if self._is_full:
                return

    @property
    def _is_full(self) -> bool:
        limit = 1 if self._is_alone or self._must_restart else self._config.workers
        return len(self._running) >= limit

    def _has_room(self, job: Job) -> bool:
        """Within the reserve, a job runs only if its results can leave at once: that frees its image."""
        free = self._spool.free_bytes - RESULT_BYTES * len(job.rule.send_to) * (len(self._running) + 1)
        if free >= self._config.reserve_bytes:
            return True
        is_backed_up = any(entries(self._spool.outbox(name)) for name in job.rule.send_to)
        return free >= 0 and not self._running and not is_backed_up

    def _start(self, pool: ThreadPoolExecutor, job: Job) -> None:
        self._is_alone = bool(job.attempts)
        self._running[job] = pool.submit(self._analyst.process, job)
        self._running[job].add_done_callback(lambda _: self.wake.set())

    def _conclude(self, job: Job, error: BaseException | None) -> None:
        if error is None:
            self._troubles.pop(job, None)
            self._job_delays.forget(job)
            return self._on_results()
        if not isinstance(error, AlterscopeError | OSError):
            log_failure(error, "the gateway's analysis")
        self._troubles[job] = _cause(error)
        self._job_delays.fail(job)
        self._task_delays.fail(job.rule.task)
        if self._troubles[job] in SUSPICIOUS and not self._config.orchestrator:
            self._must_restart = True

    def _report(self, causes: set[str]) -> None:
        for cause in causes - self._causes:
            LOG.warning("The queue waits: %s", cause)
            STALLED.labels(cause).set(1)
        for cause in self._causes - causes:
            LOG.info("The queue no longer waits for %s", cause)
            STALLED.labels(cause).set(0)
        self._causes = causes


def _cause(error: BaseException) -> str:
    if isinstance(error, OSError):
        return str(error.strerror)
    return error.reason if isinstance(error, AlterscopeError) else Reason.INTERNAL
