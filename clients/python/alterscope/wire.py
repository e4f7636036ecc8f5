"""What both ends of a gRPC connection share: tensors, errors and limits."""

import math
from typing import Any

import grpc
import numpy as np
from google.protobuf import any_pb2
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from alterscope.errors import AlterscopeError, Reason
from alterscope.v1 import common_pb2 as pb

ERROR_DOMAIN = "alterscope"
REQUEST_ID = "x-request-id"
MAX_PIXELS = 80_000_000
MAX_COHORT = 100_000  # images in one audit, whose table travels in one message
MAX_IMAGE_BYTES = 256 * 2**20
MAX_MESSAGE_BYTES = MAX_IMAGE_BYTES + 2**20

_DTYPES: dict[pb.DataType.ValueType, np.dtype] = {
    pb.DATA_TYPE_UINT8: np.dtype("u1"),
    pb.DATA_TYPE_FLOAT32: np.dtype("<f4"),
    pb.DATA_TYPE_BOOL: np.dtype("?"),
}
_DATA_TYPES = {dtype: data_type for data_type, dtype in _DTYPES.items()}
_TRANSPORT_REASONS = {
    grpc.StatusCode.UNAVAILABLE: Reason.UNAVAILABLE,
    grpc.StatusCode.UNIMPLEMENTED: Reason.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED: Reason.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED: Reason.CANCELLED,
    grpc.StatusCode.RESOURCE_EXHAUSTED: Reason.OVERLOADED,
    grpc.StatusCode.UNAUTHENTICATED: Reason.UNAUTHENTICATED,
}


def pack(array: np.ndarray) -> pb.Tensor:
    """A uint8, bool or floating array as a message. Floats travel in single precision."""
    if array.dtype.kind == "f":
        array = array.astype("<f4", copy=False)
    return pb.Tensor(data_type=_DATA_TYPES[array.dtype], shape=array.shape, data=array.tobytes())


def unpack(tensor: pb.Tensor) -> np.ndarray:
    """The array of a message; it is read-only."""
    dtype, data, shape = _DTYPES.get(tensor.data_type), tensor.data, tuple(tensor.shape)
    if dtype is None or min(shape, default=0) < 1 or math.prod(shape) * dtype.itemsize != len(data):
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, f"a tensor's type and shape {shape} don't fit its {len(data)} bytes"
        )
    return np.frombuffer(data, dtype).reshape(shape)


def spell(enum: Any, value: int) -> str:
    """An enum's value as the client's arguments and results have it: METHOD_SCIM is "scim"."""
    return str(enum.Name(value)).split("_", 1)[1].lower()


def spellings(enum: Any) -> dict[str, Any]:
    """An enum's values by their spelling, without the unspecified one."""
    return {spell(enum, value): value for value in enum.values() if value}


def to_status(error: AlterscopeError) -> grpc.Status:
    detail = any_pb2.Any()
    detail.Pack(error_details_pb2.ErrorInfo(reason=error.reason, domain=ERROR_DOMAIN))
    # A status travels in a header, which holds a few kilobytes.
    status = status_pb2.Status(code=error.code.value[0], message=error.message[:800], details=[detail])
    return rpc_status.to_status(status)


def from_rpc_error(error: grpc.RpcError) -> AlterscopeError:
    status = rpc_status.from_call(error)
    info = error_details_pb2.ErrorInfo()
    if status and any(detail.Unpack(info) for detail in status.details):
        return AlterscopeError(info.reason, status.message, error.code())
    reason = _TRANSPORT_REASONS.get(error.code(), Reason.INTERNAL)
    return AlterscopeError(reason, f"the call failed ({error.code().name}): {error.details()}", error.code())
