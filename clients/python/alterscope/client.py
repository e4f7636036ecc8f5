"""The client of the orchestrator."""

import contextlib
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from alterscope.cohorts import Cohort, list_cohort
from alterscope.connection import Connection, Credentials
from alterscope.errors import AlterscopeError, Reason
from alterscope.images import Source, read_image
from alterscope.results import (
    Atlas,
    Audit,
    Classification,
    Counterfactual,
    Explanation,
    Model,
    Reconstruction,
    Region,
    Sample,
    StyleMixing,
    Tile,
)
from alterscope.slides import open_slide
from alterscope.text import printable
from alterscope.v1 import common_pb2
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.v1.orchestrator_pb2_grpc import OrchestratorServiceStub
from alterscope.wire import pack, spellings

METHODS = tuple(spellings(common_pb2.Method))
STRATEGIES = tuple(spellings(pb.Strategy))
# As types, for the commands' options and the gateway's rules.
Method: Any = Literal[METHODS]
Strategy: Any = Literal[STRATEGIES]

type OnProgress = Callable[[str, float], None]
type OnPreview = Callable[[bytes], None]


def connect(address: str, timeout: float | None = None, credentials: Credentials | None = None) -> Client:
    """A client of the orchestrator at "host:port". `timeout` limits each call, in seconds.

    Beyond loopback it uses TLS. `credentials` default to those that the environment names.
    """
    return Client(address, timeout, credentials or Credentials.from_environment())


class Client:
    """Threads may share one client. Every failure is an `AlterscopeError`.

    An `image` is a path, a file's bytes, a PIL image, or an array or tensor: grey or RGB, and uint8 or floats
    in 0..1. A `region` is (x, y, width,
    height) in the upright image, and `frame` counts from 0 in a file that has several. In a slide, the
    region is in level-0 pixels. `dicom` asks for DICOM objects for a DICOM image's study. `name` is
    what the report calls the image; by default, its file's name. `progress` is
    called with a stage's name and the share of it that is done.
    Arguments left at None take the server's default, and a result's `parameters` say what that was.
    """

    def __init__(self, address: str, timeout: float | None, credentials: Credentials) -> None:
        self.address, self.timeout = address, timeout
        self._connection = Connection(OrchestratorServiceStub, address, credentials)
        self.on_close: Callable[[], object] = lambda: None

    def models(self) -> list[Model]:
        """The bundles that are served."""
        return [Model.of(model) for model in self._call("ListModels", pb.ListModelsRequest()).models]

    def classify(
        self,
        image: Source,
        model: str,
        *,
        region: Sequence[int] | None = None,
        frame: int | None = None,
        allow_out_of_domain: bool = False,
        dicom: bool = False,
        name: str | None = None,
        brief: bool = False,
    ) -> Classification:
        """The classifier's decision. With `brief` the report holds only the summary, which is quicker."""
        subject = _subject(image, model, region, frame, allow_out_of_domain, dicom, name)
        return Classification(self._call("Classify", pb.ClassifyRequest(subject=subject, brief=brief)))

    def classify_tiles(
        self, tiles: np.ndarray, model: Model, *, allow_out_of_domain: bool = False
    ) -> list[Tile]:
        """The decisions on up to 64 uint8 tiles [N, size, size, 3], by one of `models()`."""
        request = pb.ClassifyTilesRequest(
            model=common_pb2.ModelVersion(name=model.name, hash=model.hash),
            tiles=pack(tiles),
            allow_out_of_domain=allow_out_of_domain,
        )
        return [Tile.of(result) for result in self._call("ClassifyTiles", request).results]

    def counterfactual(
        self,
        image: Source,
        model: str,
        *,
        target: str | None = None,
        value: float | None = None,
        cause: str | None = None,
        strategy: str = "minimal",
        samples: int | None = None,
        frames: int | None = None,
        alternatives: int | None = None,
        seed: int | None = None,
        region: Sequence[int] | None = None,
        frame: int | None = None,
        allow_out_of_domain: bool = False,
        dicom: bool = False,
        name: str | None = None,
        progress: OnProgress | None = None,
        preview: OnPreview | None = None,
    ) -> Counterfactual:
        """The same image, changed as plainly as possible until the decision turns to `target`.

        A regression needs the `value` to move to. `cause` asks for a change of that one factor.
        `preview` is called early, at most once, with the PNG of a first try that hasn't been checked yet.
        """
        parameters = _message(
            pb.CounterfactualParameters,
            target=target,
            value=value,
            cause=cause and _enum(pb.Cause, cause),
            strategy=_enum(pb.Strategy, strategy),
            samples=samples,
            frames=frames,
            alternatives=alternatives,
            seed=seed,
        )
        subject = _subject(image, model, region, frame, allow_out_of_domain, dicom, name)
        request = pb.FindCounterfactualRequest(subject=subject, parameters=parameters)
        return Counterfactual(self._stream("FindCounterfactual", request, progress, preview))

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
        dicom: bool = False,
        name: str | None = None,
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
            subject=_subject(image, model, region, frame, allow_out_of_domain, dicom, name),
            parameters=parameters,
        )
        return Explanation(self._stream("Explain", request, progress))

    def audit(
        self,
        data: Cohort,
        model: str,
        *,
        by: str | None = None,
        quick: bool = False,
        seed: int | None = None,
        progress: OnProgress | None = None,
    ) -> Audit:
        """What the model relies on in a cohort: a folder, a CSV with a column `file`, or a list of images.

        Labels are optional: class folders, or a column `label`. `by` names a column to group the figures by.
        """
        parameters = _message(pb.AuditParameters, by=by, quick=quick, seed=seed)
        classes = [name for served in self.models() if served.name == model for name in served.classes]
        members = list_cohort(data, by, classes)
        start = _message(pb.AuditStart, model=model, parameters=parameters, count=len(members))

        def requests() -> Iterator[pb.AuditCohortRequest]:
            yield pb.AuditCohortRequest(start=start)
            yield from (pb.AuditCohortRequest(image=member.message()) for member in members)

        return Audit(self._stream("AuditCohort", requests, progress))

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
        return Reconstruction(self._call("Reconstruct", request))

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
            self._call("Generate", _message(pb.GenerateRequest, model=model, parameters=parameters))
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
        return StyleMixing(self._stream("MixStyles", request, progress))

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
        return Atlas(self._stream("MapAtlas", request, progress))

    def close(self) -> None:
        self._connection.close()
        self.on_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, method: str, request: object) -> Any:
        return self._connection.call(method, request, self.timeout)

    def _stream(
        self, method: str, request: object, progress: OnProgress | None, preview: OnPreview | None = None
    ) -> Any:
        with contextlib.closing(self._connection.stream(method, request, self.timeout)) as responses:
            for response in responses:
                if progress and response.HasField("progress"):
                    progress(response.progress.stage, response.progress.fraction)
                if preview and response.progress.preview:
                    preview(response.progress.preview)
        return response.result


def _subject(
    image: Source,
    model: str,
    region: Sequence[int] | None,
    frame: int | None,
    allow_out_of_domain: bool,
    dicom: bool = False,
    name: str | None = None,
) -> pb.Subject:
    if name is None and isinstance(image, str | os.PathLike):
        name = Path(image).name
    subject = _message(
        pb.Subject,
        model=model,
        frame=frame,
        allow_out_of_domain=allow_out_of_domain,
        dicom=dicom,
        name=name and printable(name),
    )
    box = None if region is None else _region(region)
    if frame is None and not dicom and (slide := open_slide(image)):
        with slide:
            subject.image = read_image(slide.tile(box and Region(box.x, box.y, box.width, box.height)))
        subject.MergeFrom(pb.Subject(slide_region=box, microns_per_pixel=slide.microns_per_pixel))
    else:
        subject.image = read_image(image)
        subject.MergeFrom(pb.Subject(region=box))
    return subject


def _region(region: Sequence[int]) -> pb.Region:
    try:
        x, y, width, height = map(operator.index, region)
        return pb.Region(x=x, y=y, width=width, height=height)
    except TypeError, ValueError:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, f"region is {region!r}; it must be four integers: x, y, width, height"
        ) from None


def _message[Request](kind: Callable[..., Request], **fields: object) -> Request:
    for name, value in fields.items():
        try:
            kind(**{name: value})
        except (TypeError, ValueError) as error:
            is_text = isinstance(getattr(kind(), name), str)
            fault = "it must be a name, as text" if is_text and isinstance(error, TypeError) else error
            raise AlterscopeError(Reason.INVALID_ARGUMENT, f"{name} is {value!r:.80}: {fault}") from None
    return kind(**fields)


def _enum(enum: Any, name: str) -> int:
    values = spellings(enum)
    if name not in values:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT,
            f"{enum.DESCRIPTOR.name.lower()} is {name!r}; choose from {', '.join(values)}",
        )
    return values[name]
