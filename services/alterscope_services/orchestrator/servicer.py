"""The orchestrator's RPCs."""

import contextlib
import importlib
from collections.abc import Iterator

import numpy as np

from alterscope.errors import AlterscopeError, Reason
from alterscope.v1 import orchestrator_pb2 as pb
from alterscope.v1.common_pb2 import ModelVersion
from alterscope_services.audit.stored import read_caution
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.bundles.catalog import Catalog
from alterscope_services.core.imaging.pictures import colourise
from alterscope_services.core.serving.call import current_call
from alterscope_services.core.serving.memory import MemoryBudget
from alterscope_services.core.serving.rpc import Context, rpc, stream
from alterscope_services.counterfactuals.appearance import APPEARANCE
from alterscope_services.orchestrator.atlas import map_atlas
from alterscope_services.orchestrator.audit import audit_cohort
from alterscope_services.orchestrator.backends import Backends, Model
from alterscope_services.orchestrator.classification import classify, classify_tiles
from alterscope_services.orchestrator.counterfactual import find_counterfactual
from alterscope_services.orchestrator.drawing import generate, mix_styles, reconstruct
from alterscope_services.orchestrator.explanation import explain, list_methods
from alterscope_services.orchestrator.subject import Subject

BYTES_PER_PIXEL = 12  # while an image is decoded, turned and drawn on


class OrchestratorService:
    def __init__(self, catalog: Catalog, backends: Backends, memory: MemoryBudget) -> None:
        self._catalog, self._backends, self._memory = catalog, backends, memory

    def warm(self, bundle: Bundle) -> None:
        """Load the libraries that a first call would wait for."""
        for module in ("captures", "segmentation"):
            importlib.import_module(f"alterscope_services.core.dicom.{module}")
        for module in ("scipy.fft", "scipy.ndimage", "scipy.sparse"):  # SciPy loads each on first use
            importlib.import_module(module)
        colourise(np.zeros((1, 1)))

    @rpc
    def ListModels(self, request: pb.ListModelsRequest, context: Context = None) -> pb.ListModelsResponse:
        return pb.ListModelsResponse(models=map(_describe, self._catalog))

    @rpc
    def Classify(self, request: pb.ClassifyRequest, context: Context = None) -> pb.ClassifyResponse:
        with self._open(request.subject) as subject:
            return classify(subject, request.brief)

    @rpc
    def ClassifyTiles(
        self, request: pb.ClassifyTilesRequest, context: Context = None
    ) -> pb.ClassifyTilesResponse:
        return classify_tiles(self._model(request.model.name, request.model.hash), request)

    @rpc
    def FindCounterfactual(
        self, request: pb.FindCounterfactualRequest, context: Context = None
    ) -> Iterator[pb.FindCounterfactualResponse]:
        with self._open(request.subject) as subject:
            yield from stream(find_counterfactual(subject, request.parameters), pb.FindCounterfactualResponse)

    @rpc
    def Explain(self, request: pb.ExplainRequest, context: Context = None) -> Iterator[pb.ExplainResponse]:
        with self._open(request.subject) as subject:
            yield from stream(explain(subject, request.parameters), pb.ExplainResponse)

    @rpc
    def AuditCohort(
        self, requests: Iterator[pb.AuditCohortRequest], context: Context = None
    ) -> Iterator[pb.AuditCohortResponse]:
        first = next(requests, pb.AuditCohortRequest())
        if not first.HasField("start"):
            raise AlterscopeError(Reason.INVALID_ARGUMENT, "an audit's first message must be its start")
        images = (request.image for request in requests)
        steps = audit_cohort(self._model(first.start.model), first.start, images, self._open)
        yield from stream(steps, pb.AuditCohortResponse)

    @rpc
    def Reconstruct(self, request: pb.ReconstructRequest, context: Context = None) -> pb.ReconstructResponse:
        with self._open(request.subject, redraws=True) as subject:
            return reconstruct(subject)

    @rpc
    def Generate(self, request: pb.GenerateRequest, context: Context = None) -> pb.GenerateResponse:
        return generate(self._model(request.model), request.parameters)

    @rpc
    def MixStyles(
        self, request: pb.MixStylesRequest, context: Context = None
    ) -> Iterator[pb.MixStylesResponse]:
        yield from stream(mix_styles(self._model(request.model), request.parameters), pb.MixStylesResponse)

    @rpc
    def MapAtlas(self, request: pb.MapAtlasRequest, context: Context = None) -> Iterator[pb.MapAtlasResponse]:
        yield from stream(map_atlas(self._model(request.model), request.parameters), pb.MapAtlasResponse)

    def _model(self, name: str, hash: str = "") -> Model:
        bundle = self._catalog.get(ModelVersion(name=name, hash=hash))
        current_call().model_hash = bundle.hash
        return Model(bundle, self._backends)

    @contextlib.contextmanager
    def _open(self, asked: pb.Subject, redraws: bool = False) -> Iterator[Subject]:
        model = self._model(asked.model)
        if redraws:
            _ = model.bundle.generator, model.bundle.encoder  # each fails if the bundle lacks it
        with contextlib.ExitStack() as held:

            def reserve(encoded: int, pixels: int) -> None:
                held.enter_context(self._memory.hold(BYTES_PER_PIXEL * pixels, encoded))

            yield Subject.open(asked, model, reserve)


def _describe(bundle: Bundle) -> pb.Model:
    manifest = bundle.manifest
    return pb.Model(
        version=bundle.version,
        classes=bundle.classes,
        input_size=bundle.size,
        classifies=bool(manifest.classifier),
        has_gradients=bool(manifest.classifier and manifest.classifier.has_gradients),
        locator=(manifest.classifier and manifest.classifier.locator) or "",
        generates=bool(manifest.generator),
        counterfactuals=bool(manifest.classifier and (manifest.encoder or bundle.has(APPEARANCE))),
        card=bundle.card,
        caution=read_caution(bundle),
        methods=list_methods(bundle),
        task=manifest.classifier.task if manifest.classifier else "",
        input_height=bundle.shape[0],
        input_width=bundle.shape[1],
        microns_per_pixel=manifest.classifier.microns_per_pixel if manifest.classifier else None,
    )
