"""Putting a job's results in the outboxes, in place of any that its instance had before."""

from collections.abc import Mapping

from pydicom import Dataset

from alterscope_services.core.dicom.changes import (
    PATIENT_SAFETY,
    QUALITY,
    Reference,
    rejection_note,
    revise,
)
from alterscope_services.core.dicom.source import Source, text_of
from alterscope_services.core.imaging.dicom import read_dataset
from alterscope_services.core.serving.process import LOG
from alterscope_services.frontends.gateway.config import Config
from alterscope_services.frontends.gateway.history import History, Sent
from alterscope_services.frontends.gateway.metrics import IMAGES
from alterscope_services.frontends.gateway.spool import Job, Results, Spool

FILING_IDS = ("PatientID", "IssuerOfPatientID", "StudyInstanceUID")


def file_results(
    config: Config, spool: Spool, job: Job, source: Source, objects: Mapping[str, bytes], reason: str = ""
) -> None:
    """`objects` are by UID. With a `reason` they say "Not analysed", and the job is set aside."""
    results = Results()
    subject = source.series_uid if job.rule.pipeline == "scan" else source.instance_uid
    with spool.lock:
        history = spool.history(subject)
        new = _describe(job, source, objects, is_notice=bool(reason))
        rivals = {task: old for task, old in history.sent.items() if _competes(config, job, task, old, new)}
        if any(old.received > new.received and old.source != new.source for old in rivals.values()):
            LOG.warning("Dropped %s: a later version of its image has results", job.name)
            IMAGES.labels("superseded").inc()
            reason = ""
        elif not _would_hide_results(history.sent.get(job.rule.task), new):
            _replace(config, job, history, rivals, new, results)
            results.send(job.rule.send_to, _revise(job, new, objects))
            results.remember(subject, history)
        spool.store_results(job, results, reason)
        spool.finish(job)


def _describe(job: Job, source: Source, objects: Mapping[str, bytes], is_notice: bool) -> Sent:
    headers = [read_dataset(content, header_only=True) for content in objects.values()]
    study = Dataset({tag: headers[0].get(tag, element) for tag, element in source.study.items()})
    return Sent(
        source=source.digest,
        received=job.received,
        study=study.to_json(),
        filed_under=[text_of(study, name) for name in FILING_IDS],
        is_notice=is_notice,
        made=sorted(objects),
        objects=[Reference.to(header) for header in headers],
        replaced=[],
        destinations=job.rule.send_to,
    )


def _competes(config: Config, job: Job, task: str, old: Sent, new: Sent) -> bool:
    """Whether both can't stand. Another rule's results can, unless the image has moved to another record."""
    is_obsolete = old.is_notice and task not in (rule.task for rule in config.rules)
    return task == job.rule.task or old.filed_under != new.filed_under or is_obsolete


def _would_hide_results(old: Sent | None, new: Sent) -> bool:
    """A failure on an image that has been analysed before takes nothing from its study."""
    return bool(
        new.is_notice and old and old.source == new.source and not (old.is_notice or old.is_withdrawn)
    )


def _replace(
    config: Config, job: Job, history: History, rivals: dict[str, Sent], new: Sent, results: Results
) -> None:
    """Make `new` its rule's entry in the history, and withdraw its rivals."""
    own = rivals.pop(job.rule.task, None)
    outdated = [old for old in rivals.values() if not old.is_withdrawn]
    if own and own.made == new.made and not own.is_withdrawn:  # a repeat, which gives the same objects
        new.replaced = own.replaced
        new.destinations = sorted({*own.destinations, *new.destinations})
    else:
        named = [own] if own else outdated
        new.replaced = [reference for old in named for reference in old.objects]
        if own and not own.is_withdrawn:
            outdated.append(own)
    for old in outdated:
        _withdraw(config, old, new, results)
    if outdated:
        LOG.warning("The results of %s replace earlier ones, which are withdrawn", job.name)
        IMAGES.labels("replaced").inc()
    history.sent[job.rule.task] = new


def _withdraw(config: Config, old: Sent, new: Sent, results: Results) -> None:
    reason = QUALITY if old.source == new.source else PATIENT_SAFETY
    note = rejection_note(Dataset.from_json(old.study), old.objects, reason)
    destinations = [name for name in old.destinations if name in config.destinations]
    results.recall(destinations, [reference.instance_uid for reference in old.objects])
    results.send(destinations, {note.sop_instance_uid: note.content})
    old.is_withdrawn = True


def _revise(job: Job, new: Sent, objects: Mapping[str, bytes]) -> Mapping[str, bytes]:
    """The objects as they are to be sent, which `new` then lists."""
    rule = job.rule
    # Only the gateway knows that two results differ by their rules, and so belong in different series.
    series_key = rule.task if rule.target or rule.frame is not None else ""
    if not (new.replaced or series_key):
        return objects
    revised = [revise(content, new.replaced, series_key) for content in objects.values()]
    new.objects = [Reference.to(read_dataset(item.content, header_only=True)) for item in revised]
    return {item.sop_instance_uid: item.content for item in revised}
