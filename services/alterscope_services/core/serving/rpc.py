"""What every RPC shares: typed errors and metrics, the same in one process as across five."""

import contextlib
import functools
import inspect
import time
from collections.abc import Callable, Iterator
from typing import Any, cast

import grpc
import numpy as np

from alterscope.connection import DO_NOT_RETRY, RetriesSpent
from alterscope.errors import AlterscopeError, Reason
from alterscope.v1.common_pb2 import Tensor
from alterscope.wire import to_status, unpack
from alterscope_services.core.serving.call import Call
from alterscope_services.core.serving.metrics import LATENCY, REQUESTS
from alterscope_services.core.serving.process import log_failure
from alterscope_services.core.steps import Steps

# gRPC passes a context; a service in the same process passes none.
type Context = grpc.ServicerContext | None

# A search makes hundreds of calls, and finding a series costs more than counting in it.
_requests, _latency = functools.cache(REQUESTS.labels), functools.cache(LATENCY.labels)


def rpc[Method: Callable[..., Any]](method: Method) -> Method:
    """Count, time and audit a servicer's method, and turn its failures into a status with an `ErrorInfo`."""
    service, name = method.__qualname__.replace("Service", "").split(".")

    def unary(self: object, request: object, context: Context = None) -> Any:
        with _observe(service.lower(), name, context):
            return method(self, request, context)

    def streaming(self: object, request: object, context: Context = None) -> Any:
        with _observe(service.lower(), name, context):
            yield from method(self, request, context)

    return cast(Method, functools.wraps(method)(streaming if inspect.isgeneratorfunction(method) else unary))


def stream[Message](steps: Steps[Any], response: Callable[..., Message]) -> Iterator[Message]:
    """Send each step as `response(progress=...)`, and the end as `response(result=...)`."""
    try:
        while True:
            yield response(progress=next(steps))
    except StopIteration as end:
        yield response(result=end.value)


def checked(tensor: Tensor, name: str, dtype: type[np.generic], *shape: int | None) -> np.ndarray:
    """A request's tensor, which must have this type and shape. None stands for any length."""
    array = unpack(tensor)
    fits = array.ndim == len(shape) and all(n in (None, m) for n, m in zip(shape, array.shape, strict=True))
    if array.dtype != dtype or not fits:
        wanted = ", ".join("N" if n is None else str(n) for n in shape)
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            f"{name} must be {dtype.__name__} [{wanted}], not {array.dtype} {list(array.shape)}",
        )
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise AlterscopeError(Reason.INVALID_ARGUMENT, f"{name} must be finite")
    return array


def within(name: str, value: float, low: float, high: float = 2**63 - 1) -> None:
    if not low <= value <= high:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, f"{name} is {value}; it must be from {low} to {high}")


@contextlib.contextmanager
def _observe(service: str, method: str, context: Context) -> Iterator[None]:
    call = Call.start(context) if context else Call()
    start, code, outcome = time.perf_counter(), grpc.StatusCode.CANCELLED, "CANCELLED"
    try:
        yield
        code, outcome = grpc.StatusCode.OK, "OK"
    except Exception as error:
        failure = typed(error, f"{service}.{method}")
        code, outcome = failure.code, failure.reason
        if context is None:
            raise failure from None
        status = to_status(failure)
        advice = [DO_NOT_RETRY] if isinstance(failure, RetriesSpent) else []
        context.set_trailing_metadata((*status.trailing_metadata, *advice))
        context.abort(status.code, status.details)
    finally:
        seconds = time.perf_counter() - start
        _requests(service, method, code.name).inc()
        _latency(service, method).observe(seconds)
        call.audit(f"{service}.{method}", outcome, seconds)


def typed(error: Exception, place: str) -> AlterscopeError:
    if isinstance(error, AlterscopeError) and error.reason in (Reason.UNAVAILABLE, Reason.UNAUTHENTICATED):
        # To this server's own caller, these would mean that this server is down, or doesn't know it.
        return AlterscopeError(Reason.BACKEND_UNAVAILABLE, f"{place} can't use a service behind it: {error}")
    if isinstance(error, AlterscopeError):
        return error
    log_failure(error, place)
    return AlterscopeError(
        Reason.INTERNAL, f"{place} failed with {type(error).__name__}; see the server's log"
    )
