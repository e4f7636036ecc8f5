"""What the gateway's associations share, whichever side opens them."""

import socket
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


def tune_socket(event: evt.Event) -> None:
    """DICOM's small messages would otherwise wait for TCP's delayed acknowledgement."""
    connection: Any = event.assoc.dul.socket
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def associate(
    config: Config, peer: Destination, contexts: list[PresentationContext], roles: list[Any] | None = None
) -> Association:
    entity = pynetdicom.AE(config.ae_title)
    entity.connection_timeout = CONNECT_SECONDS
    entity.dimse_timeout = ANSWER_SECONDS
    return entity.associate(
        peer.host,
        peer.port or 0,
        contexts,
        ae_title=peer.ae_title or "",
        max_pdu=MAX_PDU,
        ext_neg=roles,
        tls_args=(config.tls.context(server=False), peer.host) if config.tls and peer.is_encrypted else None,
        evt_handlers=[(evt.EVT_CONN_OPEN, tune_socket)],
    )
