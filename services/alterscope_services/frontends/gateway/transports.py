"""The two ways to send an object to a PACS. Each raises OSError if the PACS is out of reach."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import pynetdicom
import requests
from dicomweb_client import DICOMwebClient
from pydicom import Dataset, uid
from pynetdicom.association import Association

from alterscope.connection import bearer
from alterscope_services.frontends.gateway.associations import ANSWER_SECONDS, VERIFICATION, associate
from alterscope_services.frontends.gateway.config import Config, Destination
from alterscope_services.frontends.gateway.statuses import Outcome, outcome_of

PICTURES = uid.SecondaryCaptureImageStorage
SENT = (PICTURES, uid.ComprehensiveSRStorage, uid.SegmentationStorage, uid.KeyObjectSelectionDocumentStorage)
PLAIN = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
COMPRESSED = (uid.JPEGLSLossless, uid.DeflatedExplicitVRLittleEndian)  # the better first
FAILURE_REASON = b"00081197"  # its tag, as JSON and XML both write it
HTTP_REFUSALS = (400, 409, 413, 415)
HTTP_OUTAGES = (401, 403, 404, 429, 502, 503, 504)
ENDED = "it ended the association"

type Send = Callable[[Dataset, bool], Outcome]  # an object, and whether it may be compressed


@contextlib.contextmanager
def c_store(config: Config, destination: Destination) -> Iterator[Send]:
    offers = [(VERIFICATION, uid.ImplicitVRLittleEndian)]
    offers += [(kind, syntax) for kind in SENT for syntax in PLAIN]
    if destination.compress:
        offers += [(PICTURES, syntax) for syntax in COMPRESSED]
    association = associate(config, destination, [pynetdicom.build_context(*offer) for offer in offers])

    def send(dataset: Dataset, compress: bool) -> Outcome:
        if not association.is_established:
            raise ConnectionError(ENDED)
        if compress and (syntax := _best_accepted(association)):
            _compress(dataset, syntax)
        try:
            status = association.send_c_store(dataset).get("Status")
        except ValueError:  # it takes no object of this class
            return Outcome.REFUSED
        except RuntimeError:
            raise ConnectionError(ENDED) from None
        return Outcome.FAILED if status is None else outcome_of(status)

    try:
        yield send
    finally:
        association.release()


@contextlib.contextmanager
def stow(config: Config, destination: Destination) -> Iterator[Send]:
    def send(dataset: Dataset, compress: bool) -> Outcome:
        if compress:
            _compress(dataset, uid.JPEGLSLossless)
        try:
            answer: Any = pacs.store_instances([dataset])
        except requests.HTTPError as error:
            if error.response is None or error.response.status_code in HTTP_OUTAGES:
                raise ConnectionError(f"HTTP {getattr(error.response, 'status_code', '')}") from None
            return Outcome.REFUSED if error.response.status_code in HTTP_REFUSALS else Outcome.FAILED
        if failures := [*answer.get("FailedSOPSequence", []), *answer.get("OtherFailuresSequence", [])]:
            return outcome_of(failures[0].get("FailureReason") or None)
        # A proxy's login page is a 200 too, so only the PACS's own word counts.
        stored = [item.get("ReferencedSOPInstanceUID") for item in answer.get("ReferencedSOPSequence", [])]
        return Outcome.STORED if dataset.SOPInstanceUID in stored else Outcome.FAILED

    with requests.Session() as session:
        session.trust_env = False
        session.max_redirects = 0
        session.verify = str(destination.authority) if destination.authority else True
        session.hooks["response"].append(_make_readable)
        headers = {"Accept": "application/dicom+json"} | bearer(destination.token_file)
        url = str(destination.url).rstrip("/").removesuffix("/studies")
        pacs = DICOMwebClient(url, session, headers=headers, chunk_size=2**40, timeout=ANSWER_SECONDS)
        pacs.set_http_retry_params(retry=False)
        yield send


def _make_readable(response: requests.Response, **_: object) -> None:
    """dicomweb-client reads an answer only under a bare media type, and never the reasons of a 409."""
    response.headers["Content-Type"] = response.headers.get("Content-Type", "").split(";")[0].strip().lower()
    if response.status_code == requests.codes.conflict and FAILURE_REASON in response.content:
        response.status_code = requests.codes.accepted


def _best_accepted(association: Association) -> uid.UID | None:
    accepted = {context.transfer_syntax[0] for context in association.accepted_contexts}
    return next((syntax for syntax in COMPRESSED if syntax in accepted), None)


def _compress(dataset: Dataset, syntax: uid.UID) -> None:
    """Only the pictures are large."""
    if dataset.SOPClassUID != PICTURES:
        return
    if syntax.is_deflated:
        dataset.file_meta.TransferSyntaxUID = syntax
    else:
        dataset.compress(syntax, encoding_plugin="pyjpegls", generate_instance_uid=False)
