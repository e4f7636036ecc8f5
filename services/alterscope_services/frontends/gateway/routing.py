"""Matching images that the spool already holds against today's rules."""

from alterscope_services.core.imaging.dicom import read_dataset
from alterscope_services.core.serving.process import LOG
from alterscope_services.frontends.gateway.config import Config
from alterscope_services.frontends.gateway.disk import entries
from alterscope_services.frontends.gateway.series import add_instance
from alterscope_services.frontends.gateway.spool import Job, Spool

# After its preamble and prefix, a file's first element holds the length of the header's rest (PS3.10 7.1).
HEADER_LENGTH = slice(140, 144)


def mark_outdated(config: Config, spool: Spool) -> None:
    """For the start: the rules may have changed since the queue's images came."""
    for job in (*spool.jobs("queue"), *spool.jobs("series")):
        if job.is_whole and job.rule not in config.rules:
            spool.retry(job)


def requeue_retries(config: Config, spool: Spool) -> None:
    for job in spool.jobs("retry"):
        if _requeue(config, spool, job):
            spool.delete(job.folder)
        else:
            LOG.warning("Set %s aside: NO_RULE", job.name)
            spool.set_aside(job, "NO_RULE: no rule matches it any more")


def _requeue(config: Config, spool: Spool, job: Job) -> bool:
    file = job.image
    try:
        rules = config.rules_for(job.called, read_dataset(file, header_only=True))
    except Exception:  # pydicom raises many types on a damaged data set
        return False
    dataset = memoryview(file)[HEADER_LENGTH.stop + int.from_bytes(file[HEADER_LENGTH], "little") :]
    for rule in rules:
        if rule.pipeline != "scan":
            spool.accept(file, dataset, rule, job.called or "", job.received)
        for path in entries(job.instances):
            add_instance(spool, path, path.name, rule, job.called or "", again=True)
    return bool(rules)
