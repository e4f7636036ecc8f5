"""TLS and the authentication of callers. Files are read again when they change, so they rotate in place."""

import functools
import hmac
import ssl
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import grpc

from alterscope.connection import is_loopback, read_secret
from alterscope.errors import AlterscopeError, Reason
from alterscope.wire import to_status
from alterscope_services.core.serving.call import TOKEN_OWNER, Call
from alterscope_services.core.serving.metrics import REQUESTS
from alterscope_services.core.serving.process import LOG
from alterscope_services.core.settings import Settings

SHORTEST_TOKEN = 16


def require_protection(host: str, settings: Settings) -> None:
    authenticates = settings.caller_authority or settings.caller_tokens
    if not is_loopback(host) and not (settings.tls_certificate and authenticates):
        raise _misconfigured(
            "beyond loopback a server needs ALTERSCOPE_TLS_CERTIFICATE and ALTERSCOPE_TLS_KEY, "
            "and ALTERSCOPE_CALLER_AUTHORITY or ALTERSCOPE_CALLER_TOKENS"
        )
    if settings.caller_authority and not settings.tls_certificate:
        raise _misconfigured("ALTERSCOPE_CALLER_AUTHORITY needs ALTERSCOPE_TLS_CERTIFICATE")


def tls_context(protocol: ssl._SSLMethod, certificate: Path | None, key: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    try:
        if certificate:
            context.load_cert_chain(certificate, key, password="")
    except OSError:
        raise _misconfigured(f"{certificate} and {key} aren't a PEM certificate and its plain key") from None
    return context


def server_credentials(settings: Settings) -> grpc.ServerCredentials:
    def read() -> tuple[Any, ...]:
        return tuple(
            map(read_secret, (settings.tls_key, settings.tls_certificate, settings.caller_authority))
        )

    def configure(pems: tuple[Any, ...]) -> grpc.ServerCertificateConfiguration:
        tls_context(ssl.PROTOCOL_TLS_SERVER, settings.tls_certificate, settings.tls_key)
        return grpc.ssl_server_certificate_configuration([pems[:2]], pems[2])

    used = read()

    def before_handshake() -> Any:
        nonlocal used
        try:
            fresh = configure(pems) if (pems := read()) != used else None
        except AlterscopeError as error:  # half of a rotation: the old pair serves on
            LOG.warning(error.message)
            return None
        used = pems
        return fresh

    return grpc.dynamic_ssl_server_credentials(
        configure(used), before_handshake, bool(settings.caller_authority)
    )


def check_tokens(path: Path) -> None:
    """For the start of a server, when someone is there to mend the file."""
    if faults := _read_tokens(path)[1]:
        raise _misconfigured(faults[0])


def token_owner(path: Path, offered: str) -> str | None:
    """A malformed line shuts out its own token alone, and a missing file shuts out all."""
    tokens, faults = _read_tokens(path)
    _log_once(tuple(faults))
    return find_owner(tokens, offered)


def find_owner(tokens: Mapping[str, str], offered: str) -> str | None:
    return next(
        (tokens[token] for token in tokens if hmac.compare_digest(token.encode(), offered.encode())), None
    )


def _read_tokens(path: Path) -> tuple[dict[str, str], list[str]]:
    """Each token's owner, and the file's faults. A line is a name and a token, or a comment after `#`."""
    try:
        lines = (read_secret(path) or b"").decode("utf-8-sig", "replace").splitlines()
    except AlterscopeError as error:
        return {}, [error.message]
    tokens, faults = {}, []
    for number, line in enumerate(lines, 1):
        words = line.split()
        if not words or words[0].startswith("#"):
            continue
        if len(words) == 2 and len(words[1]) >= SHORTEST_TOKEN:
            tokens[words[1]] = words[0]
        else:
            faults.append(f"{path}, line {number}: write a name and a token of {SHORTEST_TOKEN}+ characters")
    return tokens, faults


@functools.lru_cache(maxsize=1)  # every call reads the file, and only a change is news
def _log_once(faults: tuple[str, ...]) -> None:
    for fault in faults:
        LOG.warning(fault)


class TokenCheck(grpc.ServerInterceptor):
    """Refuses a call without a known bearer token, before its message is read."""

    def __init__(self, owner_of: Callable[[str], str | None]) -> None:
        self._owner_of = owner_of

    def intercept_service(self, continuation: Callable[[Any], Any], details: grpc.HandlerCallDetails) -> Any:
        scheme, _, token = str(dict(details.invocation_metadata).get("authorization", "")).partition(" ")
        if scheme.lower() == "bearer" and (owner := self._owner_of(token)):
            TOKEN_OWNER.set(owner)
            return continuation(details)
        return grpc.stream_stream_rpc_method_handler(_refuse)


def _refuse(requests: object, context: grpc.ServicerContext) -> Any:
    REQUESTS.labels("", "", Reason.UNAUTHENTICATED).inc()
    Call.start(context).audit("", Reason.UNAUTHENTICATED, 0)
    context.abort_with_status(
        to_status(AlterscopeError(Reason.UNAUTHENTICATED, "the bearer token is missing or unknown"))
    )


def _misconfigured(message: str) -> AlterscopeError:
    return AlterscopeError(Reason.INVALID_ARGUMENT, message)
