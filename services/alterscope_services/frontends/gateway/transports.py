"""The two ways to send an object to a PACS. Each raises OSError if the PACS is out of reach."""

import contextlib
import enum
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pydicom
import pynetdicom
import requests
from dicomweb_client import DICOMwebClient
from pydicom import uid

from alterscope.connection import bearer
from alterscope_services.frontends.gateway.config import Config, Destination
from alterscope_services.frontends.gateway.receiver import MAX_PDU, tune_socket

SENT = (uid.SecondaryCaptureImageStorage, uid.ComprehensiveSRStorage, uid.SegmentationStorage)
VERIFICATION = "1.2.840.10008.1.1"
TIMEOUT = 60
DUPLICATE = 0x0111  # the status of a PACS that has the object already
HTTP_REFUSALS = (400, 409, 413, 415)
HTTP_OUTAGES = (401, 403, 404, 429, 502, 503, 504)


class Outcome(enum.StrEnum):
    STORED = "stored"
    REFUSED = "refused"  # the PACS doesn't want this object
    FAILED = "failed"  # it may be the object, or the PACS


Send = Callable[[Path], Outcome]


@contextlib.contextmanager
def c_store(config: Config, destination: Destination) -> Iterator[Send]:
    entity = pynetdicom.AE(config.ae_title)
    entity.connection_timeout, entity.dimse_timeout = 10, TIMEOUT
    entity.add_requested_context(VERIFICATION)
    for kind in SENT:
        for syntax in (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian):
            entity.add_requested_context(kind, syntax)
    association = entity.associate(
        destination.host,
        destination.port or 0,
        ae_title=destination.ae_title or "",
        max_pdu=MAX_PDU,
        tls_args=(config.tls.context(server=False), destination.host)
        if config.tls and destination.is_encrypted
        else None,
        evt_handlers=[(pynetdicom.evt.EVT_CONN_OPEN, tune_socket)],
    )

    def send(path: Path) -> Outcome:
        if not association.is_established:
            raise ConnectionError("rejected" if association.is_rejected else "no association")
        try:
            status = association.send_c_store(path).get("Status")
        except ValueError:  # it takes no object of this class
            return Outcome.REFUSED
        except RuntimeError:
            raise ConnectionError("no association") from None
        if status is None or status >> 8 == 0xA7:
            return Outcome.FAILED
        return Outcome.STORED if status in (0, DUPLICATE) or status >> 12 == 0xB else Outcome.REFUSED

    try:
        yield send
    finally:
        association.release()


@contextlib.contextmanager
def stow(config: Config, destination: Destination) -> Iterator[Send]:
    def send(path: Path) -> Outcome:
        try:
            answer: Any = pacs.store_instances([pydicom.dcmread(path)])
        except requests.HTTPError as error:
            if error.response is None or error.response.status_code in HTTP_OUTAGES:
                raise ConnectionError(f"HTTP {getattr(error.response, 'status_code', '')}") from None
            return Outcome.REFUSED if error.response.status_code in HTTP_REFUSALS else Outcome.FAILED
        if answer.get("FailedSOPSequence") or answer.get("OtherFailuresSequence"):
            return Outcome.REFUSED
        # A proxy's login page is a 200 too, so only the PACS's own word counts.
        stored = [item.get("ReferencedSOPInstanceUID") for item in answer.get("ReferencedSOPSequence", [])]
        return Outcome.STORED if path.stem in stored else Outcome.FAILED

    with requests.Session() as session:
        session.trust_env, session.max_redirects = False, 0
        session.verify = str(destination.authority) if destination.authority else True
        headers = {"Accept": "application/dicom+json"} | bearer(destination.token_file)
        url = str(destination.url).rstrip("/").removesuffix("/studies")
        pacs = DICOMwebClient(url, session, headers=headers, chunk_size=2**40, timeout=TIMEOUT)
        pacs.set_http_retry_params(retry=False)
        yield send
