"""The C-ECHO and C-STORE receiver."""

import contextlib
import socket
from collections.abc import Callable
from typing import Any, cast

import pynetdicom
from pydicom import uid
from pynetdicom import evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from alterscope.errors import AlterscopeError, Reason
from alterscope.slides import WHOLE_SLIDE_UID
from alterscope.wire import MAX_IMAGE_BYTES
from alterscope_services.core.dicom.source import is_own
from alterscope_services.core.imaging.dicom import read_dataset
from alterscope_services.core.serving.process import LOG
from alterscope_services.frontends.gateway.config import Config, Tls
from alterscope_services.frontends.gateway.metrics import IMAGES
from alterscope_services.frontends.gateway.spool import Spool

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND, NO_RULE = 0x0000, 0xA700, 0xC000, 0xC001
UNKNOWN_CALLING, UNKNOWN_CALLED = 3, 7  # the standard's reasons to reject an association
MAX_PDU = 2**20

# A sender that offers several gets the first of these: so none is asked to lose detail.
SYNTAXES = [
    *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian),
    *(uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, uid.JPEGLosslessSV1, uid.JPEGLossless),
    *(uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL),
    *(uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K),
]


def tune_socket(event: evt.Event) -> None:
    """DICOM's small messages would otherwise wait for TCP's delayed acknowledgement."""
    connection: Any = event.assoc.dul.socket
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class Receiver:
    def __init__(self, config: Config, spool: Spool, on_image: Callable[[], None]) -> None:
        self._config, self._spool, self._on_image = config, spool, on_image
        self._entity = pynetdicom.AE(config.ae_title)
        self._entity.maximum_pdu_size = MAX_PDU
        self._entity.add_supported_context(Verification)
        for context in pynetdicom.AllStoragePresentationContexts:
            kind = uid.UID(str(context.abstract_syntax))
            if "Image" in kind.name and kind != WHOLE_SLIDE_UID:
                self._entity.add_supported_context(kind, SYNTAXES)
        handlers: list[Any] = [
            (evt.EVT_CONN_OPEN, tune_socket),
            (evt.EVT_REQUESTED, self._screen),
            (evt.EVT_C_STORE, self._store),
        ]
        tls: Any = config.tls and _FreshTls(config.tls)
        try:
            server: Any = self._entity.start_server((config.host, config.port), False, tls, handlers)
        except OSError as error:
            raise AlterscopeError(
                Reason.UNAVAILABLE, f"can't listen on port {config.port}: {error.strerror}"
            ) from None
        self.port = int(server.server_address[1])

    def stop(self) -> None:
        self._entity.shutdown()

    def _screen(self, event: evt.Event) -> None:
        calling, called = _titles(event)
        address, config = event.assoc.requestor.address, self._config
        if not any(sender.ae_title == calling and sender.is_at(address) for sender in config.senders):
            reason = UNKNOWN_CALLING
        elif called not in (config.ae_title, *(rule.called_ae_title for rule in config.rules)):
            reason = UNKNOWN_CALLED
        else:
            return
        LOG.warning("Rejected %r at %s, which called %r", calling, address, called)
        IMAGES.labels("association_rejected").inc()
        event.assoc.acse.send_reject(1, 1, reason)
        event.assoc.kill()

    def _store(self, event: evt.Event) -> int:
        status, outcome = self._take(event)
        IMAGES.labels(outcome).inc()
        if status != SUCCESS:
            LOG.warning("Refused an image from %r: %s", _titles(event)[0], outcome)
        return status

    def _take(self, event: evt.Event) -> tuple[int, str]:
        content, request = event.encoded_dataset(), cast(Any, event.request)
        if len(content) > MAX_IMAGE_BYTES:
            return CANNOT_UNDERSTAND, "too_large"
        try:
            image = read_dataset(content, header_only=True)
            if is_own(image):
                return SUCCESS, "own_output"  # a PACS that forwards everything would retry a refusal
            rules = [rule for rule in self._config.rules if rule.matches(_titles(event)[1], image)]
        except Exception:  # pydicom raises many types on a damaged data set
            return CANNOT_UNDERSTAND, "damaged"
        if not rules:
            return NO_RULE, "no_rule"
        try:
            if self._spool.free_bytes < self._config.reserve_megabytes * 2**20 + len(rules) * len(content):
                return OUT_OF_RESOURCES, "disk_full"
            for rule in rules:
                self._spool.accept(content, request.DataSet.getbuffer(), rule)
        except OSError:
            return OUT_OF_RESOURCES, "disk_full"
        self._on_image()
        return SUCCESS, "accepted"


class _FreshTls:
    """An SSL context that reads its files for each connection, and leaves the handshake to its thread."""

    def __init__(self, tls: Tls) -> None:
        self._tls = tls
        self._context = self._tls.context(server=True)

    def wrap_socket(self, connection: socket.socket, server_side: bool) -> socket.socket:
        with contextlib.suppress(AlterscopeError):  # half of a rotation: the old pair serves on
            self._context = self._tls.context(server=True)
        return self._context.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)


def _titles(event: evt.Event) -> tuple[str, str]:
    request: Any = event.assoc.requestor.primitive
    return request.calling_ae_title.strip(), request.called_ae_title.strip()
