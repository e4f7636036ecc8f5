"""The one exception that Alterscope raises, and the reasons that it gives."""

import enum

from grpc import StatusCode


class Reason(enum.StrEnum):
    """Why a call failed. The names are stable, and travel in `google.rpc.ErrorInfo.reason`."""

    INVALID_ARGUMENT = "INVALID_ARGUMENT"
    UNREADABLE_IMAGE = "UNREADABLE_IMAGE"
    LIMIT_EXCEEDED = "LIMIT_EXCEEDED"
    OUT_OF_DOMAIN = "OUT_OF_DOMAIN"
    NOT_LOCATED = "NOT_LOCATED"
    UNKNOWN_CLASS = "UNKNOWN_CLASS"
    UNKNOWN_MODEL = "UNKNOWN_MODEL"
    DAMAGED_BUNDLE = "DAMAGED_BUNDLE"
    UNSUPPORTED_BY_MODEL = "UNSUPPORTED_BY_MODEL"
    BUNDLE_MISMATCH = "BUNDLE_MISMATCH"
    ALREADY_EXISTS = "ALREADY_EXISTS"
    BAD_DATA = "BAD_DATA"
    DIVERGED = "DIVERGED"
    NOT_INSTALLED = "NOT_INSTALLED"
    UNAUTHENTICATED = "UNAUTHENTICATED"
    OVERLOADED = "OVERLOADED"
    UNAVAILABLE = "UNAVAILABLE"
    BACKEND_UNAVAILABLE = "BACKEND_UNAVAILABLE"
    DEADLINE_EXCEEDED = "DEADLINE_EXCEEDED"
    CANCELLED = "CANCELLED"
    INTERNAL = "INTERNAL"


_CODES = {
    Reason.UNKNOWN_MODEL: StatusCode.NOT_FOUND,
    Reason.DAMAGED_BUNDLE: StatusCode.DATA_LOSS,
    Reason.UNSUPPORTED_BY_MODEL: StatusCode.FAILED_PRECONDITION,
    Reason.NOT_INSTALLED: StatusCode.FAILED_PRECONDITION,
    Reason.BUNDLE_MISMATCH: StatusCode.ABORTED,
    Reason.DIVERGED: StatusCode.ABORTED,
    Reason.ALREADY_EXISTS: StatusCode.ALREADY_EXISTS,
    Reason.UNAUTHENTICATED: StatusCode.UNAUTHENTICATED,
    Reason.OVERLOADED: StatusCode.RESOURCE_EXHAUSTED,
    Reason.BACKEND_UNAVAILABLE: StatusCode.UNAVAILABLE,
    Reason.UNAVAILABLE: StatusCode.UNAVAILABLE,
    Reason.DEADLINE_EXCEEDED: StatusCode.DEADLINE_EXCEEDED,
    Reason.CANCELLED: StatusCode.CANCELLED,
    Reason.INTERNAL: StatusCode.INTERNAL,
}


class AlterscopeError(Exception):
    """A failure, with a stable `.reason` and the gRPC status in `.code`."""

    def __init__(self, reason: str, message: str, code: StatusCode | None = None) -> None:
        super().__init__(reason, message, code)
        self.reason = str(reason)
        self.message = message
        self.code = code or _CODES.get(Reason(reason), StatusCode.INVALID_ARGUMENT)

    def __str__(self) -> str:
        return self.message


def not_installed(error: ModuleNotFoundError) -> AlterscopeError:
    return AlterscopeError(
        Reason.NOT_INSTALLED,
        f"{error.name} is missing: install Alterscope with its [cpu] extra ([lite] will do for serving), "
        "or use a running server",
    )
