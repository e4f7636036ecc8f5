"""The explainer's RPC."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from alterscope.errors import AlterscopeError, Reason
from alterscope.v1 import common_pb2
from alterscope.v1.explainer_pb2 import AttributeRequest, AttributeResponse, Attribution
from alterscope.wire import pack
from alterscope_services.bundles.bundle import Bundle
from alterscope_services.classifier.decision import admit, is_outside
from alterscope_services.classifier.scoring import PIXELS, require_gradients, run_classifier
from alterscope_services.engines.service import NetworkService
from alterscope_services.explainer import methods
from alterscope_services.explainer.probe import Probe, run_with_gradient
from alterscope_services.serving.rpc import Context, Steps, checked, finish, rpc, stream, within

MAX_SAMPLES = 10_000


@dataclass(frozen=True)
class Method:
    compute: Callable[[Probe, int, np.random.Generator], Steps[np.ndarray]]
    layer: str
    any_layer: bool = False
    samples: int | None = None


METHODS = {
    common_pb2.METHOD_CAM: Method(methods.cam, "last"),
    common_pb2.METHOD_GRADCAM: Method(methods.gradcam, "last", any_layer=True),
    common_pb2.METHOD_GRADIENTS: Method(methods.gradients, PIXELS),
    common_pb2.METHOD_SMOOTHGRAD: Method(methods.smoothgrad, PIXELS, samples=25),
    common_pb2.METHOD_SHAP: Method(methods.shap, PIXELS, any_layer=True, samples=200),
    common_pb2.METHOD_LIME: Method(methods.lime, PIXELS, samples=512),
}


class ExplainerService(NetworkService):
    def warm(self, bundle: Bundle) -> None:
        """For SCIM, the default."""
        if bundle.manifest.classifier and bundle.classifier.has_gradients:
            request = AttributeRequest(
                model=bundle.version,
                image=pack(np.zeros((bundle.size, bundle.size, 3), np.uint8)),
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
        image = checked(request.image, "image", np.uint8, bundle.size, bundle.size, 3)
        method, samples = _checked_method(request)
        if method.compute is not methods.lime:
            require_gradients(bundle)
        within("target", request.target, 0, len(bundle.classes) - 1)
        within("seed", request.seed, 0)
        aliases = {"inner": bundle.classifier.inner_layer, "last": bundle.classifier.last_layer}
        layer = aliases.get(name := request.layer or method.layer, name)

        asked = request.target if request.HasField("target") else None
        if method.compute is methods.gradients:
            forward = run_with_gradient(self.engines, bundle, image, asked)
        else:
            forward = run_classifier(self.engines, bundle, image[None], layer)
        (scores,) = forward.scores()
        if is_outside(scores) and not request.allow_out_of_domain:
            admit(
                bundle, scores, allow_outside=False
            )  # before the long work; the orchestrator admits the rest
        target = int(forward.logits.argmax()) if asked is None else asked
        probe = Probe(self.engines, bundle, image, target, layer, forward.features)
        values = yield from method.compute(probe, samples or 0, np.random.default_rng(request.seed))
        return Attribution(values=pack(values), scores=scores, target=target, samples=samples, layer=layer)


def _checked_method(request: AttributeRequest) -> tuple[Method, int | None]:
    if request.method not in METHODS:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, f"method {request.method} isn't one of the explainer's"
        )
    method = METHODS[request.method]
    if request.layer and not method.any_layer:
        raise AlterscopeError(Reason.INVALID_ARGUMENT, "only gradcam, shap and scim take a layer")
    if method.samples is None or not request.HasField("samples"):
        return method, method.samples
    within("samples", request.samples, 2, MAX_SAMPLES)
    return method, request.samples
