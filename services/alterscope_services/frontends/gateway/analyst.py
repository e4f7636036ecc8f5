"""Analysing one job. Only a fault of the image reaches its study; any other is raised, and the job waits."""

import contextlib
import threading

import alterscope
from alterscope import AlterscopeError, Client, Reason
from alterscope.launch import Services
from alterscope_services.core.dicom.source import Source
from alterscope_services.core.serving.process import LOG, log_failure
from alterscope_services.frontends.gateway.config import Config, Rule
from alterscope_services.frontends.gateway.filing import file_results
from alterscope_services.frontends.gateway.metrics import IMAGES
from alterscope_services.frontends.gateway.pipelines import analyse, not_analysed, try_rule
from alterscope_services.frontends.gateway.slides import (
    analyse_slide,
    check_scan_rule,
    slide_source,
    try_scan_rule,
)
from alterscope_services.frontends.gateway.spool import Job, Spool

CRASHES = 3
# The image, and nothing else, can cause these.
IMAGES_FAULTS = (Reason.UNREADABLE_IMAGE, Reason.LIMIT_EXCEEDED, Reason.OUT_OF_DOMAIN, Reason.NOT_LOCATED)
# The service died or hung with this image in its hands.
SUSPICIOUS = (Reason.UNAVAILABLE, Reason.DEADLINE_EXCEEDED, Reason.INTERNAL, Reason.CANCELLED)


class Analyst:
    """Threads may share it."""

    def __init__(self, config: Config, spool: Spool, stopped: threading.Event) -> None:
        self._config = config
        self._spool = spool
        self._stopped = stopped
        self._services: Services | None = None
        self._client = self._connect()

    def check_rules(self) -> None:
        """Fail now on a model or class that isn't served, if the orchestrator is there to ask."""
        try:
            models = {model.name: model for model in self._client.models()}
        except AlterscopeError as error:
            LOG.warning("Images will wait until the orchestrator can be used: %s", error.message)
            return
        for rule in self._config.rules:
            if rule.model not in models:
                raise AlterscopeError(
                    Reason.UNKNOWN_MODEL,
                    f"a rule names model {rule.model!r}, which isn't served; choose from {', '.join(models)}",
                )
            classes = models[rule.model].classes
            if rule.target not in (None, *classes):
                raise AlterscopeError(
                    Reason.UNKNOWN_MODEL,
                    f"a rule names target {rule.target!r}, but model {rule.model!r} has {', '.join(classes)}",
                )
            if rule.pipeline == "scan":
                check_scan_rule(models[rule.model], rule)

    def adopt(self, rules: list[Rule]) -> None:
        """Today's rules, by which a "Not analysed" picture of a former rule is known."""
        self._config = self._config.model_copy(update={"rules": rules})

    def process(self, job: Job) -> None:
        if job.is_analysed:  # but the disk failed before it was finished
            return self._spool.finish(job)
        self._client.models()  # an orchestrator that is down already is no fault of this image
        if len(job.attempts) >= CRASHES:
            return self._convict(job)
        mark = job.attempt()
        try:
            self._attempt(job)
        except (AlterscopeError, OSError) as error:
            is_suspicious = isinstance(error, AlterscopeError) and error.reason in SUSPICIOUS
            if self._stopped.is_set() or not is_suspicious:
                mark.unlink(missing_ok=True)
            raise

    def restart_own_services(self) -> None:
        """Only while no job is under way."""
        self._client.close()
        with contextlib.suppress(AlterscopeError):  # the next job meets the closed client, and asks again
            self._client = self._connect()

    def own_services_metrics(self) -> str:
        return self._services.metrics() if self._services else ""

    def close(self) -> None:
        self._client.close()

    def _connect(self) -> Client:
        config = self._config
        if config.orchestrator:
            return alterscope.connect(config.orchestrator, config.timeout_seconds)
        self._services = Services(config.models)
        return self._services.connect(config.timeout_seconds)

    def _attempt(self, job: Job) -> None:
        try:
            if job.rule.pipeline == "scan":
                objects = analyse_slide(self._client, job, self._stopped)
            else:
                objects = analyse(self._client, job.image, job.rule)
        except AlterscopeError as error:
            if error.reason == Reason.INVALID_ARGUMENT:  # such as a frame that this image lacks
                self._clear_ourselves(job.rule)
            elif error.reason not in IMAGES_FAULTS:
                raise
            return self._set_aside(job, error.reason, error.message)
        file_results(self._config, self._spool, job, _source(job), objects)
        IMAGES.labels("analysed").inc()

    def _convict(self, job: Job) -> None:
        try:
            self._clear_ourselves(job.rule)
        except AlterscopeError:
            job.acquit()
            raise
        self._set_aside(job, "CRASHED", f"the analysis crashed or hung {CRASHES} times")

    def _clear_ourselves(self, rule: Rule) -> None:
        """Raise, unless the rule works on another image."""
        try:
            (try_scan_rule if rule.pipeline == "scan" else try_rule)(self._client, rule)
        except AlterscopeError as error:
            if error.reason not in IMAGES_FAULTS:
                raise

    def _set_aside(self, job: Job, reason: str, message: str) -> None:
        try:
            source = _source(job)
            picture = not_analysed(source, job.rule, reason, message)
        except Exception as error:  # a header too damaged to name a study
            log_failure(error, "the Not analysed picture")
            self._spool.set_aside(job, f"{reason}: {message}")
        else:
            file_results(self._config, self._spool, job, source, picture, f"{reason}: {message}")
        LOG.warning("Set %s aside: %s", job.name, reason)
        IMAGES.labels("set_aside").inc()


def _source(job: Job) -> Source:
    return slide_source(job) if job.rule.pipeline == "scan" else Source.of_file(job.image)
