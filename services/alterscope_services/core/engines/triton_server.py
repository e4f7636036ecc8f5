"""A network on a Triton Inference Server, which batches across all its callers."""

import time

import numpy as np
from tritonclient import grpc as triton

from alterscope.connection import Credentials, is_loopback
from alterscope.errors import AlterscopeError, Reason
from alterscope_services.core.serving.call import LONGEST_WAIT

PATIENCE = 120  # seconds for a server that is still loading its models


class TritonEngine:
    def __init__(self, name: str, address: str) -> None:
        files, tls = Credentials.from_environment(), not is_loopback(address.rpartition(":")[0])
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        self._name = name
        self._client = triton.InferenceServerClient(
            address, False, tls, files.authority, files.key, files.certificate, channel_args=options
        )
        end = time.monotonic() + PATIENCE
        while not self._is_ready() and time.monotonic() < end:
            time.sleep(0.5)
        try:
            metadata = self._client.get_model_metadata(name, client_timeout=10)
        except triton.InferenceServerException as error:
            raise self._failure(error) from None
        self._inputs, self._outputs = ([a.name for a in part] for part in (metadata.inputs, metadata.outputs))

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        tensors = [
            triton.InferInput(name, array.shape, "FP32").set_data_from_numpy(np.ascontiguousarray(array))
            for name, array in zip(self._inputs, inputs, strict=True)
        ]
        try:
            result = self._client.infer(self._name, tensors, client_timeout=LONGEST_WAIT)
        except triton.InferenceServerException as error:
            raise self._failure(error) from None
        return [result.as_numpy(name) for name in self._outputs]

    def _is_ready(self) -> bool:
        try:
            return bool(self._client.is_server_ready(client_timeout=5))
        except triton.InferenceServerException:
            return False

    def _failure(self, error: triton.InferenceServerException) -> AlterscopeError:
        return AlterscopeError(
            Reason.BACKEND_UNAVAILABLE, f"Triton can't run {self._name}: {error.message()}"
        )
