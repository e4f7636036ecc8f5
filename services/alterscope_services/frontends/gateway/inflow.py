"""Receiving a slide's instance straight into the spool: at several gigabytes, it must never sit in memory.

pynetdicom can write to files too, but only for every class at once, in the system's temporary folder.
"""

import contextlib
import hashlib
import io
import os
import uuid
from collections.abc import Callable
from typing import Any

from pydicom.filewriter import write_file_meta_info
from pynetdicom import evt
from pynetdicom.dimse_messages import DIMSEMessage
from pynetdicom.dsutils import create_file_meta
from pynetdicom.pdu import P_DATA_TF

from alterscope.slides import WHOLE_SLIDE_UID
from alterscope_services.frontends.gateway.spool import Spool

PREAMBLE = bytes(128) + b"DICM"


class Inflow(io.BytesIO):
    """It stands in for the buffer in which pynetdicom gathers a data set, and writes a DICOM file instead."""

    def __init__(self, spool: Spool, reserve: int, header: Callable[[], Any]) -> None:
        super().__init__()
        self.path = spool.folder / "partial" / uuid.uuid4().hex
        self.digest = hashlib.sha256()  # of the data set
        self.has_failed = False
        self._spool = spool
        self._reserve = reserve
        self._header = header
        self._file: Any = None

    def write(self, data: Any) -> int:
        """If the disk is full, the rest is dropped, so that the sender still gets its answer."""
        if not self.has_failed:
            try:
                self._write(data)
            except OSError:
                self.discard()
        return len(data)

    def finish(self) -> None:
        """Make the file safe from a power cut."""
        if self.has_failed or not self._file:
            raise OSError("the instance wasn't stored")
        self._file.flush()
        os.fsync(self._file.fileno())

    def discard(self) -> None:
        self.has_failed = True
        with contextlib.suppress(OSError):
            if self._file:
                self._file.close()
        self.path.unlink(missing_ok=True)

    def _write(self, data: bytes) -> None:
        if self._spool.free_bytes < self._reserve + len(data):
            raise OSError("the disk's reserve is reached")
        if not self._file:
            self._file = os.fdopen(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
            self._file.write(PREAMBLE)
            write_file_meta_info(self._file, self._header())
        self._file.write(data)
        self.digest.update(data)


def divert_slides(event: evt.Event, spool: Spool, reserve: int) -> None:
    """For each PDU that arrives. If it starts a message about a slide, that message gets an `Inflow`."""
    dimse = event.assoc.dimse
    if not isinstance(event.pdu, P_DATA_TF) or dimse.message or not event.pdu.presentation_data_value_items:
        return
    number = event.pdu.presentation_data_value_items[0].context_id
    for context in event.assoc.accepted_contexts:
        if (context.context_id, context.abstract_syntax) == (number, WHOLE_SLIDE_UID):
            dimse.message = _diverted(context, spool, reserve)


def discard_unfinished(event: evt.Event) -> None:
    """For a connection that closes."""
    message = event.assoc.dimse.message
    if message and isinstance(message.data_set, Inflow):
        message.data_set.discard()


def _diverted(context: Any, spool: Spool, reserve: int) -> DIMSEMessage:
    message = DIMSEMessage()

    def header() -> Any:  # the command set has arrived by the time that this is called
        return create_file_meta(
            sop_class_uid=context.abstract_syntax,
            sop_instance_uid=message.command_set.AffectedSOPInstanceUID,
            transfer_syntax=context.transfer_syntax[0],
        )

    message.data_set = Inflow(spool, reserve, header)
    return message
