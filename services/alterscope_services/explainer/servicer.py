"""The explainer's RPC."""

from collections.abc import Iterator

import numpy as np

from alterscope.errors import AlterscopeError, Reason
from alterscope.v1 import common_pb2
from alterscope.v1.explainer_pb2 import AttributeRequest, AttributeResponse, Attribution
from alterscope.wire import pack
from alterscope_services.classifier.admission import admit, is_outside
from alterscope_services.classifier.scoring import require_gradients, run_classifier
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.engines.service import NetworkService
from alterscope_services.core.serving.rpc import Context, checked, rpc, stream, within
from alterscope_services.core.steps import Steps, finish
from alterscope_services.explainer.declaration import Method
from alterscope_services.explainer.methods import METHODS
from alterscope_services.explainer.probe import Probe, run_with_gradient

MAX_SAMPLES = 10_000


class ExplainerService(NetworkService):
    def warm(self, bundle: Bundle) -> None:
        """For SCIM, the default."""
        if bundle.manifest.classifier and bundle.classifier.has_gradients:
            request = AttributeRequest(
                model=bundle.version,
                image=pack(np.zeros((*bundle.shape, 3), np.uint8)),
                method=common_pb2.METHOD_CAM,
                allow_out_of_domain=True,
            )
            finish(self._attribute(request))
            request.MergeFrom(AttributeRequest(method=common_pb2.METHOD_SHAP, layer="inner", samples=2))
            finish(self._attribute(request))

    @rpc
    def Attribute(self, request: AttributeRequest, context: Context = None) -> Iterator[AttributeResponse]:
        yield from stream(self._attribute(request), AttributeResponse)

    def _attribute(self, request: AttributeRequest) -> Steps[Attribution]:
        bundle = self.open(request.model)
        image = checked(request.image, "image", np.uint8, *bundle.shape, 3)
        method, samples = _checked_method(request)
        if method.needs_gradients:
            require_gradients(bundle)
        within("target", request.target, 0, len(bundle.classes) - 1)
        within("seed", request.seed, 0)
        spec = bundle.classifier
        aliases = {
            "inner": spec.inner_layer,
            "last": (method.after_norm and spec.last_norm) or spec.last_layer,
        }
        layer = aliases.get(name := request.layer or method.layer, name)

        asked = request.target if request.HasField("target") else None
        if method.one_pass:
            forward = run_with_gradient(self.engines, bundle, image, asked)
        else:
            forward = run_classifier(self.engines, bundle, image[None], layer)
        (scores,) = forward.scores()
        if is_outside(scores) and not request.allow_out_of_domain:
            # Before the long work; the orchestrator admits the rest.
            admit(bundle, scores, allow_outside=False)
        target = int(bundle.head.decide(forward.logits[0])) if asked is None else asked
        probe = Probe(self.engines, bundle, image, target, layer, forward, *_contrast(request, bundle))
        values = yield from method.compute(probe, samples or 0, np.random.default_rng(request.seed))
        return Attribution(values=pack(values), scores=scores, target=target, samples=samples, layer=layer)


def _checked_method(request: AttributeRequest) -> tuple[Method, int | None]:
    if request.method not in METHODS:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, f"method {request.method} isn't one of the explainer's"
        )
    method = METHODS[request.method]
    if request.layer and not method.any_layer:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, f"{method.title} takes no layer")
    if method.samples is None or not request.HasField("samples"):
        return method, method.samples
    within("samples", request.samples, 2, MAX_SAMPLES)
    return method, request.samples


def _contrast(request: AttributeRequest, bundle: Bundle) -> tuple[np.ndarray | None, int | None]:
    """The baseline and the rival."""
    has_baseline, has_rival = request.HasField("baseline"), request.HasField("rival")
    if (has_baseline or has_rival) and request.method != common_pb2.METHOD_SHAP:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, "only SHAP takes a baseline or a rival")
    within("rival", request.rival, 0, len(bundle.classes) - 1)
    return (
        checked(request.baseline, "baseline", np.uint8, *bundle.shape, 3) if has_baseline else None,
        request.rival if has_rival else None,
    )
