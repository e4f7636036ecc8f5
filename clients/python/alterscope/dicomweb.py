"""Fetching an image from a PACS."""

import io
from http import HTTPStatus
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from alterscope.connection import bearer, is_loopback
from alterscope.errors import AlterscopeError, Reason, not_installed

if TYPE_CHECKING:
    from requests import Response

TRIES = 3  # of a PACS that is busy or out of reach
PAUSE_MILLISECONDS = 200  # it doubles after each


def fetch_instance(
    url: str,
    study: str,
    series: str,
    instance: str,
    *,
    token: str | None = None,
    authority: str | None = None,
    timeout: float = 60,
) -> bytes:
    """A DICOM file by WADO-RS, ready to pass as an image. `url` is the DICOMweb root, and the rest are UIDs.

    `token` is a bearer token, and `authority` a PEM file that vouches for the PACS.
    """
    try:
        from dicomweb_client import DICOMwebClient
        from requests import RequestException, Session
    except ModuleNotFoundError as error:
        raise not_installed(error) from None

    answers: list[Response] = []
    file = io.BytesIO()
    with Session() as session:
        session.verify = authority or True
        session.hooks["response"].append(lambda answer, **_: answers.append(answer))
        try:
            session.trust_env = not is_loopback(urlsplit(url).hostname or "")
            pacs = DICOMwebClient(url.rstrip("/"), session, headers=bearer(None, token), timeout=timeout)
            pacs.set_http_retry_params(max_attempts=TRIES, wait_exponential_multiplier=PAUSE_MILLISECONDS)
            pacs.retrieve_instance(study, series, instance).save_as(file)
        except AlterscopeError:
            raise
        except Exception as error:  # the library raises many types, and their text holds the UIDs
            if (
                isinstance(error, RequestException)
                and error.response is None
                and not isinstance(error, ValueError)
            ):
                raise _not_sent(Reason.UNAVAILABLE, type(error).__name__) from None
            if answers:
                raise _fault_of(answers[-1]) from None
            raise AlterscopeError(Reason.INVALID_ARGUMENT, "the URL or a UID is malformed") from None
    return file.getvalue()


def _fault_of(answer: Response) -> AlterscopeError:
    status = answer.status_code
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return _not_sent(Reason.UNAUTHENTICATED, f"HTTP {status}; check the token")
    if status in (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
        return _not_sent(Reason.UNREADABLE_IMAGE, f"HTTP {status}: it has no such instance at that URL")
    if status != HTTPStatus.OK:
        return _not_sent(Reason.UNAVAILABLE, f"HTTP {status}")
    if "html" in answer.headers.get("Content-Type", "").lower():
        return _not_sent(
            Reason.UNAUTHENTICATED, "it sent a web page, such as a login; check the token and URL"
        )
    return _not_sent(Reason.UNREADABLE_IMAGE, "its answer isn't one DICOM file")


def _not_sent(reason: Reason, cause: str) -> AlterscopeError:
    return AlterscopeError(reason, f"the PACS didn't send the instance ({cause})")
