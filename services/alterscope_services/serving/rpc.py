"""What every RPC shares: typed errors and metrics, the same in one process as across five."""

import contextlib
import functools
import inspect
import logging
import time
import traceback
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar, cast

import grpc
import numpy as np
from prometheus_client import Counter, Histogram

from alterscope.errors import AlterscopeError, Reason
from alterscope.v1.common_pb2 import Progress, Tensor
from alterscope.wire import from_rpc_error, to_status, unpack

Method = TypeVar("Method", bound=Callable[..., Any])
Message = TypeVar("Message")
Result = TypeVar("Result")

# Long work is a generator: it yields progress and returns its result. When the caller cancels or its
# deadline passes, gRPC stops iterating, and so the work stops.
Steps = Generator[Progress, None, Result]

# gRPC passes a context; a service in the same process passes none.
Context = grpc.ServicerContext | None

REQUESTS = Counter("alterscope_requests", "Finished calls.", ["service", "method", "code"])
LATENCY = Histogram(
    "alterscope_request_duration_seconds",
    "Time from the start of a call to its end.",
    ["service", "method"],
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300),
)

_log = logging.getLogger("alterscope")


def rpc(method: Method) -> Method:
    """Count and time a servicer's method, and turn its failures into a status with an `ErrorInfo`."""
    service, name = method.__qualname__.replace("Service", "").split(".")

    def unary(self: object, request: object, context: Context = None) -> Any:
        with _observe(service.lower(), name, context):
            return method(self, request, context)

    def streaming(self: object, request: object, context: Context = None) -> Any:
        with _observe(service.lower(), name, context):
            yield from method(self, request, context)

    return cast(Method, functools.wraps(method)(streaming if inspect.isgeneratorfunction(method) else unary))


def stream(steps: Steps[Any], response: Callable[..., Message]) -> Iterator[Message]:
    """Send each step as `response(progress=...)`, and the end as `response(result=...)`."""
    try:
        while True:
            yield response(progress=next(steps))
    except StopIteration as end:
        yield response(result=end.value)


def finish(steps: Steps[Result]) -> Result:
    """Run the work to its end, with nobody watching."""
    *_, last = stream(steps, lambda progress=None, result=None: result)
    return cast(Result, last)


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
    start, code = time.perf_counter(), grpc.StatusCode.CANCELLED
    try:
        yield
        code = grpc.StatusCode.OK
    except Exception as error:
        failure = _typed(error, f"{service}.{method}")
        code = failure.code
        if context is None:
            raise failure from None
        context.abort_with_status(to_status(failure))
    finally:
        REQUESTS.labels(service, method, code.name).inc()
        LATENCY.labels(service, method).observe(time.perf_counter() - start)


def _typed(error: Exception, call: str) -> AlterscopeError:
    if isinstance(error, AlterscopeError):
        return error
    if isinstance(error, grpc.RpcError):
        return from_rpc_error(error)
    # An exception's text can quote its input, so only its type and place are logged.
    _log.error("%s in %s\n%s", type(error).__name__, call, "".join(traceback.format_tb(error.__traceback__)))
    return AlterscopeError(
        Reason.INTERNAL, f"{call} failed with {type(error).__name__}; see the server's log"
    )
