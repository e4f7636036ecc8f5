"""A connection to one service's replicas: TLS, tokens, balancing and retries."""

import contextvars
import ipaddress
import itertools
import os
import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import grpc

from alterscope.errors import AlterscopeError, Reason
from alterscope.wire import MAX_MESSAGE_BYTES, from_rpc_error

type File = str | os.PathLike[str] | None
Metadata = Sequence[tuple[str, str]]
type Responses = Generator[Any]

PAUSES = (0.02, 0.1, 0.3, 0.6, 1, 2)  # seconds before each retry; no call has side effects
RETRIED = (Reason.UNAVAILABLE, Reason.OVERLOADED, Reason.BUNDLE_MISMATCH)
# A server that has retried a service behind it says so, in the trailer that gRPC's own retries obey.
DO_NOT_RETRY = ("grpc-retry-pushback-ms", "-1")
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


class RetriesSpent(AlterscopeError):
    """A failure that outlasted the retries. Whoever it is passed on to makes none of their own."""


@dataclass(frozen=True)
class Credentials:
    """Files that identify the server and the caller. They are read again whenever they change."""

    authority: File = None  # PEM certificates that vouch for the server; default: the public ones
    certificate: File = None  # the caller's own, for mutual TLS
    key: File = None
    token_file: File = None  # holds a bearer token
    token: str | None = field(default=None, repr=False)  # or the token itself

    @classmethod
    def from_environment(cls) -> Self:
        names = ("TLS_AUTHORITY", "TLS_CERTIFICATE", "TLS_KEY", "TOKEN_FILE")
        return cls(*(os.environ.get(f"ALTERSCOPE_{name}") or None for name in names))


def read_secret(path: File) -> bytes | None:
    try:
        return Path(path).read_bytes() if path else None
    except OSError as error:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, f"can't read {path}: {error.strerror}") from None


def bearer(token_file: File, token: str | None = None) -> dict[str, str]:
    """The header that carries the token, or else the file's, if there is one."""
    token = token or (read_secret(token_file) or b"").decode("utf-8-sig", "replace").strip()
    if not (token.isascii() and token.isprintable()):
        raise AlterscopeError(Reason.INVALID_ARGUMENT, "the token must be one line of ASCII")
    return {"authorization": f"Bearer {token}"} if token else {}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def _closed() -> AlterscopeError:
    return AlterscopeError(Reason.UNAVAILABLE, "the client is closed")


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
        # gRPC checks every certificate against the one name of its channel, so each replica needs its own.
        one_by_one = self._tls and address.startswith("ipv4:")
        self._targets = [f"ipv4:{place}" for place in places] if one_by_one else [address]
        self._turns = defaultdict[str, Iterator[int]](itertools.count)
        self._lock = threading.Lock()
        self._closed = False
        self._renew(self._read_tls())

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
        with self._lock:
            self._closed = True
            channels = list(self._channels)
        for channel in channels:
            channel.close()

    def _retry(
        self, method: str, request: object, timeout: float | None, metadata: Metadata, streams: bool
    ) -> Responses:
        deadline = None if timeout is None else time.monotonic() + timeout
        pauses = [*(0 for _ in self._targets[1:]), *PAUSES, None]  # the other replicas are tried at once
        for turn, pause in enumerate(pauses, next(self._turns[method])):
            stub, identity = self._prepare(method, turn)
            start = getattr(stub, method) if streams else getattr(stub, method).future
            sent = _Requests(request) if callable(request) else request
            left = deadline and deadline - time.monotonic()
            try:
                call = start(sent, timeout=left, metadata=[*metadata, *identity])
            except ValueError:  # gRPC's answer on a channel that has just been closed
                if self._closed:
                    raise _closed() from None
                raise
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
                is_spent = DO_NOT_RETRY in (error.trailing_metadata() or ())
            finally:
                call.cancel()  # if the caller has lost interest, this stops the server's work
            if failure.reason not in RETRIED:
                raise failure
            if is_spent or pause is None or (deadline and time.monotonic() + pause > deadline):
                raise RetriesSpent(failure.reason, self._with_advice(failure), failure.code)
            time.sleep(pause * random.uniform(0.5, 1))

    def _with_advice(self, failure: AlterscopeError) -> str:
        if failure.reason != Reason.UNAVAILABLE:
            return failure.message
        tls = "has a certificate for that name" if self._tls else "doesn't ask for TLS"
        return f"{failure}; check that a server runs at {self._address} and {tls}"

    def _read_tls(self) -> list[bytes | None]:
        files = self._credentials
        return [read_secret(path) for path in (files.authority, files.key, files.certificate) if self._tls]

    def _prepare(self, method: str, turn: int) -> tuple[Any, Metadata]:
        """The stub and the token's header, from the files as they are now."""
        with self._lock:  # so that no channel opens after `close`
            if self._closed:
                raise _closed()
            try:
                identity = bearer(self._credentials.token_file, self._credentials.token)
                pems = self._read_tls()
            except AlterscopeError as error:  # no fault of the call's arguments, which may be another's
                raise AlterscopeError(Reason.UNAUTHENTICATED, error.message) from None
            if pems != self._pems:
                self._renew(pems)  # an old channel closes when its last call ends
            return self._stub(method, self._targets[turn % len(self._targets)]), list(identity.items())

    def _stub(self, method: str, target: str) -> Any:
        """Each method goes round the replicas on a channel of its own; the channels share connections.

        On one channel, a quick call and a slow one in turn would send every slow one to the same replica.
        """
        if (method, target) not in self._stubs:
            if self._identity:
                channel = grpc.secure_channel(target, self._identity, OPTIONS)
            else:
                channel = grpc.insecure_channel(target, OPTIONS)
            self._channels.append(channel)
            self._stubs[method, target] = self._make_stub(channel)
        return self._stubs[method, target]

    def _renew(self, pems: list[bytes | None]) -> None:
        self._identity = grpc.ssl_channel_credentials(*pems) if self._tls else None
        self._channels: list[grpc.Channel] = []
        self._stubs: dict[tuple[str, str], Any] = {}
        self._pems = pems
