"""The client of the orchestrator."""

import contextlib
import contextvars
import io
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import grpc
import numpy as np
from PIL import Image, ImageOps

from alterscope.errors import AlterscopeError, Reason
from alterscope.results import (
    Atlas,
    Classification,
    Counterfactual,
    Explanation,
    Model,
    Reconstruction,
    Sample,
    StyleMixing,
)
from alterscope.v1 import common_pb2
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.v1.orchestrator_pb2_grpc import OrchestratorServiceStub
from alterscope.wire import MAX_IMAGE_BYTES, from_rpc_error, open_channel

Source = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
OnProgress = Callable[[str, float], None]
Request = TypeVar("Request")

# Whoever sets this is handed each call as it starts, and may cancel it from another thread.
ON_CALL: contextvars.ContextVar[Callable[[grpc.RpcContext], None]] = contextvars.ContextVar("on_call")


def connect(address: str, timeout: float | None = None) -> "Client":
    """A client of the orchestrator at "host:port". `timeout` limits each call, in seconds."""
    return Client(address, timeout)


class Client:
    """Threads may share one client. Every failure is an `AlterscopeError`.

    An `image` is a path, a file's bytes, a PIL image or a uint8 RGB array. A `region` is (x, y, width,
    height) in the upright image, and `frame` counts from 0 in a file that has several. `progress` is
    called with a stage's name and the share of it that is done.
    Arguments left at None take the server's default, and a result's `parameters` say what that was.
    """

    def __init__(self, address: str, timeout: float | None = None) -> None:
        self.address, self.timeout = address, timeout
        self._channel = open_channel(address)
        self._stub = OrchestratorServiceStub(self._channel)
        self._closed = False
        self.on_close: Callable[[], object] = lambda: None

    def models(self) -> list[Model]:
        """The bundles that are served."""
        return [
            Model(
                m.version.name,
                m.version.hash,
                list(m.classes),
                m.input_size,
                m.classifies,
                m.generates,
                m.counterfactuals,
                m.card,
            )
            for m in self._call(self._stub.ListModels, pb.ListModelsRequest()).models
        ]

    def classify(
        self,
        image: Source,
        model: str,
        *,
        region: Sequence[int] | None = None,
        frame: int | None = None,
        allow_out_of_domain: bool = False,
    ) -> Classification:
        """The classifier's decision."""
        request = pb.ClassifyRequest(subject=_subject(image, model, region, frame, allow_out_of_domain))
        return Classification(self._call(self._stub.Classify, request))

    def counterfactual(
        self,
        image: Source,
        model: str,
        *,
        target: str | None = None,
        strategy: str = "minimal",
        samples: int | None = None,
        frames: int | None = None,
        alternatives: int | None = None,
        seed: int | None = None,
        region: Sequence[int] | None = None,
        frame: int | None = None,
        allow_out_of_domain: bool = False,
        progress: OnProgress | None = None,
    ) -> Counterfactual:
        """The same image, redrawn until the decision turns to `target`."""
        parameters = _message(
            pb.CounterfactualParameters,
            target=target,
            strategy=_enum(pb.Strategy, strategy),
            samples=samples,
            frames=frames,
            alternatives=alternatives,
            seed=seed,
        )
        subject = _subject(image, model, region, frame, allow_out_of_domain)
        request = pb.FindCounterfactualRequest(subject=subject, parameters=parameters)
        return Counterfactual(self._stream(self._stub.FindCounterfactual, request, progress))

    def explain(
        self,
        image: Source,
        model: str,
        *,
        method: str = "scim",
        target: str | None = None,
        samples: int | None = None,
        layer: str | None = None,
        threshold: float | None = None,
        shap_threshold: float | None = None,
        seed: int | None = None,
        region: Sequence[int] | None = None,
        frame: int | None = None,
        allow_out_of_domain: bool = False,
        progress: OnProgress | None = None,
    ) -> Explanation:
        """Where the classifier found evidence for `target`."""
        parameters = _message(
            pb.ExplanationParameters,
            method=_enum(common_pb2.Method, method),
            target=target,
            samples=samples,
            layer=layer,
            threshold=threshold,
            shap_threshold=shap_threshold,
            seed=seed,
        )
        request = pb.ExplainRequest(
            subject=_subject(image, model, region, frame, allow_out_of_domain), parameters=parameters
        )
        return Explanation(self._stream(self._stub.Explain, request, progress))

    def reconstruct(
        self,
        image: Source,
        model: str,
        *,
        region: Sequence[int] | None = None,
        frame: int | None = None,
        allow_out_of_domain: bool = False,
    ) -> Reconstruction:
        """The image as the generator draws it, with no edit."""
        request = pb.ReconstructRequest(subject=_subject(image, model, region, frame, allow_out_of_domain))
        return Reconstruction(self._call(self._stub.Reconstruct, request))

    def generate(
        self,
        model: str,
        *,
        label: str | None = None,
        seed: int | None = None,
        truncation: float | None = None,
    ) -> Sample:
        """A fresh synthetic image of the class `label`."""
        parameters = _message(pb.GenerationParameters, label=label, seed=seed, truncation=truncation)
        return Sample(
            self._call(self._stub.Generate, _message(pb.GenerateRequest, model=model, parameters=parameters))
        )

    def mix_styles(
        self,
        model: str,
        *,
        label: str | None = None,
        seed: int | None = None,
        truncation: float | None = None,
        progress: OnProgress | None = None,
    ) -> StyleMixing:
        """Fresh images of `label`, each redrawn with the coarse, middle or fine styles of others."""
        parameters = _message(pb.GenerationParameters, label=label, seed=seed, truncation=truncation)
        request = _message(pb.MixStylesRequest, model=model, parameters=parameters)
        return StyleMixing(self._stream(self._stub.MixStyles, request, progress))

    def atlas(
        self,
        model: str,
        *,
        samples: int | None = None,
        fixed_noise: bool = False,
        seed: int | None = None,
        progress: OnProgress | None = None,
    ) -> Atlas:
        """UMAPs of the generator's W and Z, with the classifier's decision at each point."""
        parameters = _message(pb.AtlasParameters, samples=samples, fixed_noise=fixed_noise, seed=seed)
        request = _message(pb.MapAtlasRequest, model=model, parameters=parameters)
        return Atlas(self._stream(self._stub.MapAtlas, request, progress))

    def close(self) -> None:
        self._closed = True
        self._channel.close()
        self.on_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, method: Any, request: object) -> Any:
        with self._running(method.future, request) as call:
            return call.result()

    def _stream(self, method: Any, request: object, progress: OnProgress | None) -> Any:
        with self._running(method, request) as call:
            for response in call:
                if progress and response.HasField("progress"):
                    progress(response.progress.stage, response.progress.fraction)
            return response.result

    @contextlib.contextmanager
    def _running(self, start: Callable[..., Any], request: object) -> Iterator[Any]:
        if self._closed:
            raise AlterscopeError(Reason.UNAVAILABLE, "the client is closed")
        call = start(request, timeout=self.timeout)
        try:
            ON_CALL.get(lambda _: None)(call)
            yield call
        except grpc.RpcError as error:
            raise from_rpc_error(error) from None
        finally:
            call.cancel()  # after Ctrl-C, this stops the server's work


def read_image(image: Source) -> bytes:
    """The image as a file's bytes. A path is opened here, never by the server."""
    if isinstance(image, str | os.PathLike):
        try:
            with Path(image).open("rb") as file:
                _check_size(os.fstat(file.fileno()).st_size)
                return file.read()
        except OSError as error:
            raise AlterscopeError(Reason.UNREADABLE_IMAGE, f"can't read {image}: {error.strerror}") from None
    content = bytes(image) if isinstance(image, bytes | bytearray | memoryview) else _as_tiff(image)
    _check_size(len(content))
    return content


def _as_tiff(image: Image.Image | np.ndarray) -> bytes:
    """TIFF keeps 16 bits and CMYK, and costs no compression."""
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size:
        image = Image.fromarray(image)
    if not isinstance(image, Image.Image):
        got = f"{image.dtype} {list(image.shape)}" if isinstance(image, np.ndarray) else type(image).__name__
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            f"image must be a path, bytes, a PIL image or a uint8 array [height, width, 3], not {got}",
        )
    buffer = io.BytesIO()
    try:
        upright = ImageOps.exif_transpose(image)
        if upright.has_transparency_data or upright.mode == "YCbCr":  # these don't survive in a TIFF
            upright = upright.convert("RGBA")
        upright.save(buffer, "TIFF", compression="raw")
    except (OSError, ValueError) as error:
        raise AlterscopeError(Reason.UNREADABLE_IMAGE, f"the image is damaged: {error}") from None
    return buffer.getvalue()


def _check_size(size: int) -> None:
    if size > MAX_IMAGE_BYTES:
        raise AlterscopeError(
            Reason.LIMIT_EXCEEDED, f"the image has {size:,} bytes; the limit is {MAX_IMAGE_BYTES:,}"
        )


def _subject(
    image: Source, model: str, region: Sequence[int] | None, frame: int | None, allow_out_of_domain: bool
) -> pb.Subject:
    subject = _message(
        pb.Subject, model=model, image=read_image(image), frame=frame, allow_out_of_domain=allow_out_of_domain
    )
    if region is not None:
        try:
            x, y, width, height = map(operator.index, region)
            subject.region.CopyFrom(pb.Region(x=x, y=y, width=width, height=height))
        except (TypeError, ValueError):
            raise AlterscopeError(
                Reason.INVALID_ARGUMENT,
                f"region is {region!r}; it must be four integers: x, y, width, height",
            ) from None
    return subject


def _message(kind: Callable[..., Request], **fields: object) -> Request:
    for name, value in fields.items():
        try:
            kind(**{name: value})
        except (TypeError, ValueError) as error:
            raise AlterscopeError(Reason.INVALID_ARGUMENT, f"{name} is {value!r}: {error}") from None
    return kind(**fields)


def _enum(enum: Any, name: str) -> int:
    values = {key.split("_", 1)[1].lower(): value for key, value in enum.items() if value}
    if name not in values:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            f"{enum.DESCRIPTOR.name.lower()} is {name!r}; choose from {', '.join(values)}",
        )
    return values[name]
