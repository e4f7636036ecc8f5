"""TLS and the authentication of callers. Files are read again when they change, so they rotate in place."""

import hmac
import logging
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any

import grpc

from alterscope.connection import is_loopback, read_secret
from alterscope.errors import AlterscopeError, Reason
from alterscope.wire import to_status
from alterscope_services.core.serving.call import TOKEN_OWNER, Call
from alterscope_services.core.serving.metrics import REQUESTS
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
            logging.getLogger("alterscope").warning(error.message)
            return None
        used = pems
        return fresh

    return grpc.dynamic_ssl_server_credentials(
        configure(used), before_handshake, bool(settings.caller_authority)
    )


def read_tokens(path: Path) -> dict[str, str]:
    """Each token's owner. A line is a name and a token, and `#` starts a comment line."""
    tokens = {}
    for number, line in enumerate((read_secret(path) or b"").decode("utf-8-sig", "replace").splitlines(), 1):
        if (words := line.split()) and not words[0].startswith("#"):
            if len(words) != 2 or len(words[1]) < SHORTEST_TOKEN:
                raise _misconfigured(
                    f"{path}, line {number}: write a name and a token of {SHORTEST_TOKEN}+ characters"
                )
            tokens[words[1]] = words[0]
    return tokens


def token_owner(path: Path, offered: str) -> str | None:
    tokens = read_tokens(path)
    return next(
        (tokens[token] for token in tokens if hmac.compare_digest(token.encode(), offered.encode())), None
    )


class TokenCheck(grpc.ServerInterceptor):
    """Refuses a call without a listed bearer token, before its message is read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        read_tokens(path)

    def intercept_service(self, continuation: Callable[[Any], Any], details: grpc.HandlerCallDetails) -> Any:
        scheme, _, token = str(dict(details.invocation_metadata).get("authorization", "")).partition(" ")
        if scheme.lower() == "bearer" and (owner := token_owner(self._path, token)):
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
