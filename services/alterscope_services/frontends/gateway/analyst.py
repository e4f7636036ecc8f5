"""Working through the queue: each image gets its results, or is set aside with the reason."""

import contextlib
import threading
import time
from collections.abc import Callable
from pathlib import Path

import alterscope
from alterscope import AlterscopeError, Client, Reason
from alterscope.results import Result
from alterscope.v1.common_pb2 import ModelVersion
from alterscope_services.core.dicom.captures import capture
from alterscope_services.core.dicom.objects import Analysis
from alterscope_services.core.dicom.source import Source
from alterscope_services.core.imaging.dicom import read_dataset
from alterscope_services.core.serving.process import LOG, log_failure
from alterscope_services.frontends.gateway.config import Config, Rule
from alterscope_services.frontends.gateway.metrics import IMAGES
from alterscope_services.frontends.gateway.spool import Job, Spool

CRASHES = 3
# The service died or hung with this image in its hands.
SUSPICIOUS = (Reason.UNAVAILABLE, Reason.DEADLINE_EXCEEDED, Reason.INTERNAL, Reason.CANCELLED)
# These say nothing about the image.
OUTAGES = (Reason.BACKEND_UNAVAILABLE, Reason.OVERLOADED, Reason.BUNDLE_MISMATCH, Reason.UNAUTHENTICATED)


class Analyst:
    """It takes one image at a time, so a crash is that image's alone."""

    def __init__(
        self, config: Config, spool: Spool, on_results: Callable[[], None], stopped: threading.Event
    ) -> None:
        self._config, self._spool, self._on_results, self._stopped = config, spool, on_results, stopped
        self._client, self._trouble, self._swept = self._connect(), "", -float("inf")
        self.wake = threading.Event()

    def check_rules(self) -> None:
        """Fail now on a model or class that isn't served, if the orchestrator is there to ask."""
        try:
            classes = {model.name: model.classes for model in self._client.models()}
        except AlterscopeError:
            return
        for rule in self._config.rules:
            if rule.model not in classes or rule.target not in (None, *classes[rule.model]):
                raise AlterscopeError(
                    Reason.UNKNOWN_MODEL,
                    f"a rule names model {rule.model!r} or a target that isn't in {classes}",
                )

    def run(self) -> None:
        while not self._stopped.is_set():
            self.wake.clear()
            try:
                self._sweep()
                for job in self._spool.jobs("queue"):
                    if not self._stopped.is_set():
                        self._process(job)
                self.wake.wait(1)
            except (AlterscopeError, OSError) as error:
                self._pause(error)

    def close(self) -> None:
        self._client.close()

    def _connect(self) -> Client:
        config = self._config
        if config.orchestrator:
            return alterscope.connect(config.orchestrator, config.timeout_seconds)
        return alterscope.local(config.models, config.timeout_seconds)

    def _sweep(self) -> None:
        seconds = self._config.keep_days * 86_400
        if time.monotonic() - self._swept > min(600, seconds):
            IMAGES.labels("expired").inc(self._spool.expire(seconds))
            self._swept = time.monotonic()

    def _pause(self, error: AlterscopeError | OSError) -> None:
        trouble = error.reason if isinstance(error, AlterscopeError) else str(error.strerror)
        if trouble != self._trouble:
            LOG.warning("The queue waits: %s", trouble)
        self._trouble = trouble
        if not self._stopped.wait(1) and trouble in SUSPICIOUS and not self._config.orchestrator:
            self._client.close()
            with contextlib.suppress(AlterscopeError):
                self._client = self._connect()

    def _process(self, job: Job) -> None:
        if job.is_analysed:
            pass
        elif len(job.attempts) >= CRASHES:
            self._set_aside(job, "CRASHED", f"the analysis crashed or hung {CRASHES} times")
        else:
            self._client.models()  # an orchestrator that is down already is no fault of this image
            self._attempt(job, job.attempt())
        self._spool.finish(job)
        self._trouble = ""
        self._on_results()

    def _attempt(self, job: Job, mark: Path) -> None:
        try:
            self._spool.store_results(job, _analyse(self._client, job.image, job.rule))
            IMAGES.labels("analysed").inc()
        except (AlterscopeError, OSError) as error:
            if isinstance(error, AlterscopeError) and error.reason not in SUSPICIOUS + OUTAGES:
                return self._set_aside(job, error.reason, error.message)
            if isinstance(error, OSError) or error.reason in OUTAGES or self._stopped.is_set():
                mark.unlink()
            raise

    def _set_aside(self, job: Job, reason: str, message: str) -> None:
        objects = {}
        try:
            dataset = read_dataset(image := job.image)
            source = Source.of(dataset, [dataset.get("PixelData") or image])
            analysis = Analysis(
                source, ModelVersion(name=job.rule.model), "Not analysed", f"{job.rule.pipeline} {reason}"
            )
            picture = capture(
                analysis, 1, ["NOT ANALYSED. This says nothing about the patient.", f"Reason: {message}."], {}
            )
            objects[picture.sop_instance_uid] = picture.content
        except Exception as error:  # a header too damaged to name a study
            log_failure(error, "the Not analysed picture")
        self._spool.store_results(job, objects, f"{reason}: {message}")
        LOG.warning("Set %s aside: %s", job.name, reason)
        IMAGES.labels("set_aside").inc()


def _analyse(client: Client, image: bytes, rule: Rule) -> dict[str, bytes]:
    result: Result
    if rule.pipeline == "classify":
        result = client.classify(image, rule.model, frame=rule.frame, dicom=True)
    elif rule.pipeline == "counterfactual":
        result = client.counterfactual(image, rule.model, target=rule.target, frame=rule.frame, dicom=True)
    else:
        result = client.explain(
            image, rule.model, method=rule.pipeline, target=rule.target, frame=rule.frame, dicom=True
        )
    return {item.sop_instance_uid: item.content for item in result.dicom}
