"""What the gateway's associations share, whichever side opens them."""

import contextlib
import socket
import time
from typing import Any

import pynetdicom
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext

from alterscope_services.frontends.gateway.config import Config, Destination

VERIFICATION = "1.2.840.10008.1.1"
MAX_PDU = 2**20
CONNECT_SECONDS = 10
ANSWER_SECONDS = 60
ALERT_SECONDS = 1  # under TLS 1.3, a peer refuses our certificate only after the handshake


def tune_socket(event: evt.Event) -> None:
    """DICOM's small messages would otherwise wait for TCP's delayed acknowledgement."""
    connection: Any = event.assoc.dul.socket
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def associate(
    config: Config, peer: Destination, contexts: list[PresentationContext], roles: list[Any] | None = None
) -> Association:
    """An established association, or else an OSError that says why there is none."""
    entity = pynetdicom.AE(config.ae_title)
    entity.connection_timeout = CONNECT_SECONDS
    entity.dimse_timeout = ANSWER_SECONDS
    started = time.monotonic()
    association = entity.associate(
        peer.host,
        peer.port or 0,
        contexts,
        ae_title=peer.ae_title or "",
        max_pdu=MAX_PDU,
        ext_neg=roles,
        tls_args=(config.tls.context(server=False), peer.host) if config.tls and peer.is_encrypted else None,
        evt_handlers=[(evt.EVT_CONN_OPEN, tune_socket)],
    )
    if association.is_established:
        return association
    if association.is_rejected:
        answer: Any = association.acceptor.primitive
        raise ConnectionError(f"it rejects the association: {answer.reason_str}")
    if time.monotonic() - started >= CONNECT_SECONDS:
        raise TimeoutError
    _try_connection(config, peer)
    raise ConnectionError("it takes a connection but no association; check its port, and whether it uses TLS")


def _try_connection(config: Config, peer: Destination) -> None:
    """pynetdicom swallows the error of a failed connection, so this meets it again."""
    with socket.create_connection((peer.host, peer.port or 0), CONNECT_SECONDS) as connection:
        if config.tls and peer.is_encrypted:
            context = config.tls.context(server=False)
            with context.wrap_socket(connection, server_hostname=peer.host) as secured:
                secured.settimeout(ALERT_SECONDS)
                with contextlib.suppress(TimeoutError):
                    secured.recv(1)
