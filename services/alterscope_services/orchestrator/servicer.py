"""The orchestrator's RPCs."""

from collections.abc import Iterator

from alterscope.v1 import orchestrator_pb2 as pb
from alterscope_services.bundles.bundle import Bundle
from alterscope_services.bundles.catalog import Catalog
from alterscope_services.imaging.pictures import preview
from alterscope_services.orchestrator.atlas import map_atlas
from alterscope_services.orchestrator.backends import Backends, Model
from alterscope_services.orchestrator.counterfactual import find_counterfactual
from alterscope_services.orchestrator.drawing import generate, mix_styles, reconstruct
from alterscope_services.orchestrator.explanation import explain
from alterscope_services.orchestrator.reports import report, verdict
from alterscope_services.orchestrator.subject import Subject, predict
from alterscope_services.serving.rpc import Context, rpc, stream


class OrchestratorService:
    def __init__(self, catalog: Catalog, backends: Backends) -> None:
        self._catalog, self._backends = catalog, backends

    @rpc
    def ListModels(self, request: pb.ListModelsRequest, context: Context = None) -> pb.ListModelsResponse:
        return pb.ListModelsResponse(models=map(_describe, self._catalog))

    @rpc
    def Classify(self, request: pb.ClassifyRequest, context: Context = None) -> pb.ClassifyResponse:
        subject = self._open(request.subject)
        logits, provenance = subject.classify()
        prediction = predict(subject.model.bundle, logits)
        summary, image = f"The model says {verdict(prediction)}.", preview(subject.view.pixels)
        page = report("classification", summary, provenance, image=image, prediction=prediction)
        return pb.ClassifyResponse(prediction=prediction, provenance=provenance, report=page)

    @rpc
    def FindCounterfactual(
        self, request: pb.FindCounterfactualRequest, context: Context = None
    ) -> Iterator[pb.FindCounterfactualResponse]:
        steps = find_counterfactual(self._open(request.subject, redraws=True), request.parameters)
        yield from stream(steps, pb.FindCounterfactualResponse)

    @rpc
    def Explain(self, request: pb.ExplainRequest, context: Context = None) -> Iterator[pb.ExplainResponse]:
        yield from stream(explain(self._open(request.subject), request.parameters), pb.ExplainResponse)

    @rpc
    def Reconstruct(self, request: pb.ReconstructRequest, context: Context = None) -> pb.ReconstructResponse:
        return reconstruct(self._open(request.subject, redraws=True))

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

    def _model(self, name: str) -> Model:
        return Model(self._catalog.named(name), self._backends)

    def _open(self, subject: pb.Subject, redraws: bool = False) -> Subject:
        model = self._model(subject.model)
        if redraws:
            _ = model.bundle.generator, model.bundle.encoder  # each fails if the bundle lacks it
        return Subject.open(subject, model)


def _describe(bundle: Bundle) -> pb.Model:
    manifest = bundle.manifest
    return pb.Model(
        version=bundle.version,
        classes=bundle.classes,
        input_size=bundle.size,
        classifies=bool(manifest.classifier),
        generates=bool(manifest.generator),
        counterfactuals=bool(manifest.classifier and manifest.encoder),
        card=bundle.card,
    )
