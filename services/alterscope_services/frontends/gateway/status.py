"""What `alterscope gateway --status` prints. Unlike the log, it names accession numbers."""

import contextlib
import datetime
from collections.abc import Iterator

from alterscope_services.core.dicom.source import text_of
from alterscope_services.core.imaging.dicom import read_dataset
from alterscope_services.frontends.gateway.disk import entries
from alterscope_services.frontends.gateway.spool import Job, Spool


def summarise(spool: Spool) -> Iterator[str]:
    queued = len(spool.jobs("queue")) + len(spool.jobs("retry"))
    yield f"{queued} queued, {len(spool.jobs('aside'))} set aside"
    if arriving := spool.jobs("series"):
        yield f"{len(arriving)} slides still arriving"
    for name, results in spool.outboxes().items():
        yield f"{len(results)} to deliver to {name}"
    if strays := entries(spool.folder / "strays"):
        yield f"{len(strays)} damaged or out of place, in {spool.folder / 'strays'}"


def describe(job: Job) -> str:
    """An image that was set aside, in words by which the PACS's administrator can find it."""
    accession = ""
    with contextlib.suppress(Exception):  # pydicom raises many types on a damaged data set
        accession = text_of(read_dataset(job.image, header_only=True), "AccessionNumber")
    received = datetime.datetime.fromtimestamp(job.received // 10**9).astimezone()
    return f"{job.name}, accession {accession or 'not stated'}, received {received.isoformat(' ')}"
