"""The receiver of C-ECHO, C-STORE and requests for storage commitment."""

import contextlib
import hashlib
import os
import socket
import ssl
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast
from weakref import WeakKeyDictionary

import pynetdicom
from pydicom import uid
from pynetdicom import evt

from alterscope.errors import AlterscopeError, Reason
from alterscope.slides import WHOLE_SLIDE_UID
from alterscope.wire import MAX_IMAGE_BYTES
from alterscope_services.core.dicom.source import is_own
from alterscope_services.core.imaging.dicom import read_dataset
from alterscope_services.core.serving.process import LOG
from alterscope_services.frontends.gateway.associations import MAX_PDU, VERIFICATION, tune_socket
from alterscope_services.frontends.gateway.commitment import COMMITMENT, commit
from alterscope_services.frontends.gateway.config import Config, Rule, Sender, Tls
from alterscope_services.frontends.gateway.faults import describe_fault
from alterscope_services.frontends.gateway.inflow import Inflow, discard_unfinished, divert_slides
from alterscope_services.frontends.gateway.metrics import IMAGES
from alterscope_services.frontends.gateway.series import add_instance, instance_name, read_header
from alterscope_services.frontends.gateway.spool import Spool

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
MAX_ASSOCIATIONS = 10  # each may hold an image in memory
# The result, source and reason of PS3.8 9.3.4. The last tells the sender to try again.
REJECTIONS = {"unknown sender": (1, 1, 3), "unknown title": (1, 1, 7), "too many associations": (2, 3, 2)}

# A sender that offers several gets the first of these: so none is asked to lose detail.
SYNTAXES = [
    *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian),
    *(uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, uid.JPEGLosslessSV1, uid.JPEGLossless),
    *(uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL),
    *(uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K),
]
# Single tiles can't be read from the other two.
SLIDE_SYNTAXES = [syntax for syntax in SYNTAXES if syntax.is_little_endian and not syntax.is_deflated]


class Receiver:
    def __init__(self, config: Config, spool: Spool, on_image: Callable[[], None]) -> None:
        self._config = config
        self._spool = spool
        self._on_image = on_image
        self._series = WeakKeyDictionary[object, list[Path]]()  # to which each association last added
        self._unmatched: set[str] = set()  # the senders of an image that matched no rule
        self._entity = pynetdicom.AE(config.ae_title)
        self._entity.maximum_pdu_size = MAX_PDU
        # Its own limit counts every connection, a load balancer's probes too, so `_screen` applies ours.
        self._entity.maximum_associations = sys.maxsize
        self._entity.add_supported_context(VERIFICATION)
        self._entity.add_supported_context(COMMITMENT)
        # Other objects are taken too, and dropped: a sender stops at the first that it can't send.
        for context in pynetdicom.AllStoragePresentationContexts:
            if context.abstract_syntax != WHOLE_SLIDE_UID:
                self._entity.add_supported_context(str(context.abstract_syntax), SYNTAXES)
        handlers: list[Any] = [
            (evt.EVT_CONN_OPEN, tune_socket),
            (evt.EVT_CONN_CLOSE, _stop_waiting),
            (evt.EVT_REQUESTED, self._screen),
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_N_ACTION, lambda event: commit(event, config, spool, self._senders(event)[0])),
        ]
        if any(rule.pipeline == "scan" for rule in config.rules):
            self._entity.add_supported_context(WHOLE_SLIDE_UID, SLIDE_SYNTAXES)
            handlers += [(evt.EVT_PDU_RECV, self._watch_slides), (evt.EVT_CONN_CLOSE, discard_unfinished)]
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

    def _senders(self, event: evt.Event) -> list[Sender]:
        calling, _ = _titles(event)
        address = event.assoc.requestor.address
        return [
            sender for sender in self._config.senders if sender.ae_title == calling and sender.is_at(address)
        ]

    def _screen(self, event: evt.Event) -> None:
        calling, called = _titles(event)
        config = self._config
        established = [other for other in self._entity.active_associations if other.is_established]
        if not self._senders(event):
            cause = "unknown sender"
        elif called not in (config.ae_title, *(rule.called_ae_title for rule in config.rules)):
            cause = "unknown title"
        elif len(established) >= MAX_ASSOCIATIONS:
            cause = "too many associations"
        else:
            return
        LOG.warning(
            "Rejected %r at %s, which called %r: %s", calling, event.assoc.requestor.address, called, cause
        )
        IMAGES.labels("association_rejected").inc()
        event.assoc.acse.send_reject(*REJECTIONS[cause])
        event.assoc.kill()

    def _store(self, event: evt.Event) -> int:
        status, outcome = self._take(event)
        IMAGES.labels(outcome).inc()
        calling, _ = _titles(event)
        if status != SUCCESS:
            LOG.warning("Refused an image from %r: %s", calling, outcome)
        elif outcome == "no_rule" and calling not in self._unmatched:
            self._unmatched.add(calling)
            LOG.info("Dropped an image from %r that matches no rule; further ones are only counted", calling)
        return status

    def _take(self, event: evt.Event) -> tuple[int, str]:
        request: Any = event.request
        _, called = _titles(event)
        if isinstance(request.DataSet, Inflow):
            try:
                return self._take_slide(event, request.DataSet, called)
            except OSError:
                return OUT_OF_RESOURCES, "disk_full"
            finally:
                request.DataSet.discard()
        if "Image" not in uid.UID(request.AffectedSOPClassUID).name:
            return SUCCESS, "not_an_image"
        content = event.encoded_dataset()
        if len(content) > MAX_IMAGE_BYTES:
            return CANNOT_UNDERSTAND, "too_large"
        try:
            image = read_dataset(content, header_only=True)
            if is_own(image):
                return SUCCESS, "own_output"  # a PACS that forwards everything would retry a refusal
            rules = self._config.rules_for(called, image)
        except Exception:  # pydicom raises many types on a damaged data set
            return CANNOT_UNDERSTAND, "damaged"
        if not rules:
            return SUCCESS, "no_rule"
        if rules[0].pipeline == "scan":  # a slide that was sent as another class
            return CANNOT_UNDERSTAND, "damaged"
        try:
            if self._spool.free_bytes < self._config.reserve_bytes + len(rules) * len(content):
                return OUT_OF_RESOURCES, "disk_full"
            is_new = self._keep(content, request, rules, called)
        except OSError:
            return OUT_OF_RESOURCES, "disk_full"
        self._on_image()
        return SUCCESS, "accepted" if is_new else "repeat"

    def _keep(self, content: bytes, request: Any, rules: list[Rule], called: str) -> bool:
        """Whether any rule has yet to see it."""
        dataset = request.DataSet.getbuffer()
        with self._noting(request, hashlib.sha256(dataset).hexdigest()) as again:
            queued = [self._spool.accept(content, dataset, rule, called, again=again) for rule in rules]
        return any(queued)

    def _take_slide(self, event: evt.Event, inflow: Inflow, called: str) -> tuple[int, str]:
        inflow.finish()
        try:
            header, _ = read_header(inflow.path)
            version = inflow.digest.hexdigest()
            name = instance_name(header.SOPInstanceUID, version)
            rules = [rule for rule in self._config.rules_for(called, header) if rule.pipeline == "scan"]
        except Exception:  # pydicom raises many types on a damaged data set
            return CANNOT_UNDERSTAND, "damaged"
        if not rules:
            return SUCCESS, "no_rule"
        with self._noting(event.request, version) as again:
            self._series[event.assoc] = [
                add_instance(self._spool, inflow.path, name, rule, called, again) for rule in rules
            ]
        return SUCCESS, "accepted"

    def _watch_slides(self, event: evt.Event) -> None:
        """A series isn't quiet while the association that brought its last instance is sending."""
        divert_slides(event, self._spool, self._config.reserve_bytes)
        for folder in self._series.get(event.assoc, ()):
            with contextlib.suppress(FileNotFoundError):
                os.utime(folder)

    @contextlib.contextmanager
    def _noting(self, request: Any, version: str) -> Iterator[bool]:
        """Whether an instance has changed since it last came. Afterwards this version is its latest."""
        spool = self._spool
        instance_uid = str(request.AffectedSOPInstanceUID)
        # A version that returns after another is no retry: it undoes that one.
        yield spool.history(instance_uid).latest not in ("", version)
        with spool.lock:
            history = spool.history(instance_uid)
            history.class_uid = str(request.AffectedSOPClassUID)
            history.latest = version
            spool.remember(instance_uid, history)


def _stop_waiting(event: evt.Event) -> None:
    """pynetdicom would wait half a minute for a request on a connection that has closed without one."""
    if event.assoc.requestor.primitive is None:
        waiting: Any = event.assoc.dul.to_user_queue
        waiting.put(None)


class _TlsSocket(ssl.SSLSocket):
    """The handshake is part of the first read, and pynetdicom keeps its failure to itself."""

    peer = ""

    def recv(self, buflen: int = 1024, flags: int = 0) -> bytes:
        try:
            return super().recv(buflen, flags)
        except ssl.SSLError as error:
            if self.peer:
                LOG.warning("Rejected a connection from %s (%s)", self.peer, describe_fault(error))
                IMAGES.labels("association_rejected").inc()
            raise
        finally:
            self.peer = ""  # what fails later is no handshake


class _FreshTls:
    """An SSL context that reads its files for each connection, and leaves the handshake to its thread."""

    def __init__(self, tls: Tls) -> None:
        self._tls = tls
        self._context = self._tls.context(server=True)

    def wrap_socket(self, connection: socket.socket, server_side: bool) -> socket.socket:
        with contextlib.suppress(AlterscopeError):  # half of a rotation: the old pair serves on
            self._context = self._tls.context(server=True)
        self._context.sslsocket_class = _TlsSocket
        secured: Any = self._context.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        with contextlib.suppress(OSError):  # a probe that has left already
            secured.peer = secured.getpeername()[0]
        return cast(socket.socket, secured)


def _titles(event: evt.Event) -> tuple[str, str]:
    request: Any = event.assoc.requestor.primitive
    return request.calling_ae_title.strip(), request.called_ae_title.strip()
