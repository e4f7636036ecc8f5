"""A connection to one service's replicas: TLS, tokens, balancing and retries."""

import contextvars
import ipaddress
import itertools
import os
import random
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import grpc

from alterscope.errors import AlterscopeError, Reason
from alterscope.wire import MAX_MESSAGE_BYTES, from_rpc_error

File = str | os.PathLike[str] | None
Metadata = Sequence[tuple[str, str]]
Responses = Generator[Any, None, None]

PAUSES = (0.02, 0.1, 0.3, 0.6, 1, 2)  # seconds before each retry; no call has side effects
RETRIED = (Reason.UNAVAILABLE, Reason.OVERLOADED, Reason.BUNDLE_MISMATCH)
OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.enable_http_proxy", 0),  # or `http_proxy` would send images meant for loopback elsewhere
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.keepalive_time_ms", 20_000),  # finds a replica whose node has vanished
)

# Whoever sets this is handed each call as it starts, and may cancel it from another thread.
ON_CALL: contextvars.ContextVar[Callable[[grpc.RpcContext], None]] = contextvars.ContextVar("on_call")


@dataclass(frozen=True)
class Credentials:
    """Files that identify the server and the caller. They are read again whenever they change."""

    authority: File = None  # PEM certificates that vouch for the server; default: the public ones
    certificate: File = None  # the caller's own, for mutual TLS
    key: File = None
    token_file: File = None  # holds a bearer token

    @classmethod
    def from_environment(cls) -> Self:
        names = ("TLS_AUTHORITY", "TLS_CERTIFICATE", "TLS_KEY", "TOKEN_FILE")
        return cls(*(os.environ.get(f"ALTERSCOPE_{name}") or None for name in names))


def read_secret(path: File) -> bytes | None:
    try:
        return Path(path).read_bytes() if path else None
    except OSError as error:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, f"can't read {path}: {error.strerror}") from None


def bearer(token_file: File) -> dict[str, str]:
    """The header that carries the file's token, if there is one."""
    token = (read_secret(token_file) or b"").decode("utf-8-sig", "replace").strip()
    if not (token.isascii() and token.isprintable()):
        raise AlterscopeError(Reason.INVALID_ARGUMENT, "the token's file must hold one line of ASCII")
    return {"authorization": f"Bearer {token}"} if token else {}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


class _Requests:
    """A stream of requests that keeps what went wrong in making them, which gRPC would only log."""

    def __init__(self, make: Callable[[], Iterator[object]]) -> None:
        self._requests = iter(make())
        self.fault: Exception | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> object:
        try:
            return next(self._requests)
        except StopIteration:
            raise
        except Exception as error:
            self.fault = error
            raise


class Connection:
    """`address` is "host:port", whose every address is used, or "ipv4:ADDRESS:PORT,ADDRESS:PORT".

    It uses TLS, unless it stays on loopback and has no authority.
    """

    def __init__(self, stub: Callable[[grpc.Channel], Any], address: str, credentials: Credentials) -> None:
        self._make_stub, self._address, self._credentials = stub, address, credentials
        places = address.removeprefix("dns:///").removeprefix("ipv4:").split(",")
        if not all(place.rpartition(":")[2].isdecimal() for place in places):
            raise AlterscopeError(
                Reason.INVALID_ARGUMENT, f"the server is {address!r}; write it as host:port"
            )
        self._tls = bool(credentials.authority) or not all(is_loopback(p.rpartition(":")[0]) for p in places)
        if self._tls and bool(credentials.certificate) != bool(credentials.key):
            raise AlterscopeError(Reason.INVALID_ARGUMENT, "a TLS certificate and its key go together")
        self._lock, self._closed = threading.Lock(), False
        self._open(self._read_tls())

    def call(self, method: str, request: object, timeout: float | None, metadata: Metadata = ()) -> Any:
        (response,) = self._retry(method, request, timeout, metadata, streams=False)
        return response

    def stream(
        self, method: str, request: object, timeout: float | None, metadata: Metadata = ()
    ) -> Responses:
        """The responses. After a retry they start again from the first.

        Where the method takes a stream, `request` is a function that returns an iterator of requests.
        It is called afresh for each try.
        """
        return self._retry(method, request, timeout, metadata, streams=True)

    def close(self) -> None:
        self._closed = True
        self._channel.close()

    def _retry(
        self, method: str, request: object, timeout: float | None, metadata: Metadata, streams: bool
    ) -> Responses:
        deadline = None if timeout is None else time.monotonic() + timeout
        for pause in itertools.chain(PAUSES, [None]):
            if self._closed:
                raise AlterscopeError(Reason.UNAVAILABLE, "the client is closed")
            start, left = getattr(self._current_stub(), method), deadline and deadline - time.monotonic()
            headers = [*metadata, *bearer(self._credentials.token_file).items()]
            sent = _Requests(request) if callable(request) else request
            call = (start if streams else start.future)(sent, timeout=left, metadata=headers)
            try:
                ON_CALL.get(lambda _: None)(call)
                yield from call if streams else [call.result()]
                return
            except grpc.FutureCancelledError:
                raise AlterscopeError(Reason.CANCELLED, "the call was cancelled") from None
            except grpc.RpcError as error:
                if isinstance(sent, _Requests) and sent.fault:
                    raise sent.fault from None
                failure = from_rpc_error(error)
                if failure.reason == Reason.CANCELLED and not call.cancelled():
                    failure = AlterscopeError(Reason.UNAVAILABLE, "the call failed: the server is stopping")
            finally:
                call.cancel()  # if the caller has lost interest, this stops the server's work
            if (
                failure.reason not in RETRIED
                or not pause
                or (deadline and time.monotonic() + pause > deadline)
            ):
                raise self._unreachable(failure) if failure.reason == Reason.UNAVAILABLE else failure
            time.sleep(pause * random.uniform(0.5, 1))

    def _unreachable(self, failure: AlterscopeError) -> AlterscopeError:
        tls = "has a certificate for that name" if self._tls else "doesn't ask for TLS"
        advice = f"check that a server runs at {self._address} and {tls}"
        return AlterscopeError(failure.reason, f"{failure}; {advice}", failure.code)

    def _read_tls(self) -> list[bytes | None]:
        files = self._credentials
        return [read_secret(path) for path in (files.authority, files.key, files.certificate) if self._tls]

    def _current_stub(self) -> Any:
        with self._lock:
            if (pems := self._read_tls()) != self._pems:
                self._open(pems)  # the old channel closes when its last call ends
            return self._stub

    def _open(self, pems: list[bytes | None]) -> None:
        if self._tls:
            self._channel = grpc.secure_channel(self._address, grpc.ssl_channel_credentials(*pems), OPTIONS)
        else:
            self._channel = grpc.insecure_channel(self._address, OPTIONS)
        self._pems, self._stub = pems, self._make_stub(self._channel)
