"""What the viewer and the reader study share: a web server that is closed by default."""

import base64
import contextlib
import socket
import ssl
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

import uvicorn
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from alterscope.connection import is_loopback
from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.serving.probes import address
from alterscope_services.core.serving.process import log_failure, run_as_daemon
from alterscope_services.core.serving.security import check_tokens, tls_context, token_owner
from alterscope_services.core.settings import Settings

EVERY_ADDRESS = ("", "0.0.0.0", "::")
DEFAULT_PORTS = {"http": 80, "https": 443}
HEADERS = {
    # A report that is shown in a frame brings its own styles. No script but ours ever runs.
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
        "frame-ancestors 'none'; form-action 'self'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Keeps out other sites' pages and, if there are `tokens`, whoever lacks one."""

    def __init__(self, app: ASGIApp, loopback: bool, url: str, tokens: Path | None) -> None:
        self._app = app
        self._loopback = loopback
        self._public = urlsplit(url)
        self._tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        try:
            await (self._refusal(Headers(scope=scope)) or self._app)(scope, receive, send_guarded)
        except Exception as error:
            log_failure(error, "the web server")

    def _refusal(self, headers: Headers) -> Response | None:
        host = headers.get("host", "")
        name = urlsplit(f"//{host}").hostname or ""
        if self._loopback and not is_loopback(name) and name != self._public.hostname:
            return PlainTextResponse("Open this page as localhost.", 403)  # a name rebound to loopback
        if "origin" in headers and urlsplit(headers["origin"]).netloc not in (host, self._public.netloc):
            return PlainTextResponse("Another site may not call this one.", 403)
        if self._tokens and not _is_logged_in(headers.get("authorization", ""), self._tokens):
            return PlainTextResponse(
                "Log in with your name and token.", 401, {"WWW-Authenticate": 'Basic realm="Alterscope"'}
            )
        return None


def _is_logged_in(authorization: str, tokens: Path) -> bool:
    with contextlib.suppress(ValueError):
        name, _, token = base64.b64decode(authorization.removeprefix("Basic ")).decode().partition(":")
        return token_owner(tokens, token) == name
    return False


def checked_url(text: str) -> str:
    """The address at which users reach a server, as a browser spells it, and with no closing slash."""
    with contextlib.suppress(ValueError):
        url = urlsplit(text.strip())
        is_private = url.scheme == "https" or (url.scheme == "http" and is_loopback(url.hostname or ""))
        if url.hostname and is_private and not (url.query or url.fragment or url.username):
            place = url.netloc.lower()
            if url.port == DEFAULT_PORTS[url.scheme]:
                place = place.rpartition(":")[0]
            return f"{url.scheme}://{place}{url.path.rstrip('/')}"
    raise AlterscopeError(
        Reason.INVALID_ARGUMENT, f"--public-url is {text!r}; write it as https://host or https://host/path"
    )


class WebServer:
    """It holds its port from the start.

    Beyond loopback it needs TLS. With `login`, it needs a file of tokens if other machines can reach it.
    """

    def __init__(
        self, host: str, port: int, settings: Settings, login: bool, public_url: str | None = None
    ) -> None:
        self._settings = settings
        self._loopback = is_loopback(host)
        self._tokens = settings.caller_tokens if login else None
        public_url = public_url and checked_url(public_url)
        is_proxied = public_url and not is_loopback(urlsplit(public_url).hostname or "")
        needs = []
        if not self._loopback and not settings.tls_certificate:
            needs.append("ALTERSCOPE_TLS_CERTIFICATE and ALTERSCOPE_TLS_KEY")
        if login and not self._tokens and (is_proxied or not self._loopback):
            needs.append("ALTERSCOPE_CALLER_TOKENS")
        if needs:
            raise AlterscopeError(
                Reason.INVALID_ARGUMENT, f"beyond loopback this needs {', and '.join(needs)}"
            )
        tls_context(ssl.PROTOCOL_TLS_SERVER, settings.tls_certificate, settings.tls_key)
        if self._tokens:
            check_tokens(self._tokens)
        try:
            self._socket = socket.create_server(
                (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            )
        except OSError as error:
            raise AlterscopeError(
                Reason.UNAVAILABLE, f"can't listen on port {port}: {error.strerror}"
            ) from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        scheme = "https" if settings.tls_certificate else "http"
        name = socket.gethostname() if host in EVERY_ADDRESS else host
        self.url = public_url or f"{scheme}://{address(name, self._socket.getsockname()[1])}"

    def run(self, app: ASGIApp, announce: Callable[[], None]) -> None:
        run_as_daemon()
        config = uvicorn.Config(
            Guard(app, self._loopback, self.url, self._tokens),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,  # a reader's link is a secret
            timeout_graceful_shutdown=3,
            ssl_certfile=self._settings.tls_certificate,
            ssl_keyfile=self._settings.tls_key,
        )
        announce()
        uvicorn.Server(config).run([self._socket])


async def read_body(request: Request, limit: int) -> bytes:
    """In memory, so that no upload touches the disk."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if max(len(body), int(request.headers.get("content-length", 0))) > limit:
            raise AlterscopeError(Reason.LIMIT_EXCEEDED, f"the upload has more than {limit:,} bytes")
    return bytes(body)
