"""Fetching an image from a PACS."""

import io
from urllib.parse import urlsplit

from alterscope.connection import is_loopback
from alterscope.errors import AlterscopeError, Reason, not_installed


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

    with Session() as session:
        session.verify, session.trust_env = authority or True, not is_loopback(urlsplit(url).hostname or "")
        headers, buffer = {"Authorization": f"Bearer {token}"} if token else None, io.BytesIO()
        try:
            pacs = DICOMwebClient(url.rstrip("/"), session, headers=headers, timeout=timeout)
            pacs.retrieve_instance(study, series, instance).save_as(buffer)
        except RequestException as error:  # its text holds the UIDs
            cause = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
            raise AlterscopeError(
                Reason.UNAVAILABLE, f"the PACS didn't send the instance ({cause})"
            ) from None
        except ValueError:
            raise AlterscopeError(Reason.INVALID_ARGUMENT, "the URL or a UID is malformed") from None
    return buffer.getvalue()
