"""The call that the current thread serves: who made it, how long it may take, and its audit line."""

import contextvars
import datetime
import json
import logging
import re
import uuid
from dataclasses import dataclass
from typing import Any, Self

import grpc

from alterscope.errors import AlterscopeError, Reason
from alterscope.wire import REQUEST_ID

AUDIT = logging.getLogger("alterscope.audit")
LONGEST_WAIT = 3600  # seconds, for a backend, when the caller has set no deadline

TOKEN_OWNER = contextvars.ContextVar("token_owner", default="")


@dataclass
class Call:
    context: grpc.ServicerContext | None = None  # None for offline work
    request_id: str = ""
    model_hash: str = ""

    @classmethod
    def start(cls, context: grpc.ServicerContext) -> Self:
        """The caller's request id is kept only if it is a UUID, which names no patient."""
        given = str(dict(context.invocation_metadata()).get(REQUEST_ID, ""))
        is_uuid = re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", given)
        call = cls(context, given if is_uuid else str(uuid.uuid4()))
        _CURRENT.set(call)
        return call

    @property
    def seconds_left(self) -> float:
        return min(self.context.time_remaining(), LONGEST_WAIT) if self.context else LONGEST_WAIT

    def check(self) -> None:
        """Stop work that nobody waits for any more."""
        if self.context and not self.context.is_active():
            raise AlterscopeError(Reason.CANCELLED, "the caller has cancelled, or its deadline has passed")

    def audit(self, method: str, outcome: str, seconds: float) -> None:
        if self.context and AUDIT.isEnabledFor(logging.INFO):
            names: Any = (
                self.context.auth_context().get("x509_common_name") or self.context.peer_identities() or [b""]
            )
            line = {
                "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds"),
                "caller": TOKEN_OWNER.get() or next(iter(names)).decode(errors="replace") or "anonymous",
                "peer": self.context.peer(),
                "request_id": self.request_id,
                "method": method,
                "model_hash": self.model_hash,
                "outcome": outcome,
                "seconds": round(seconds, 4),
            }
            AUDIT.info(json.dumps(line))


_CURRENT: contextvars.ContextVar[Call] = contextvars.ContextVar("call")


def current_call() -> Call:
    return _CURRENT.get(None) or Call()
