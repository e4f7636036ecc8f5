"""The four services behind the orchestrator.

A servicer and its `Remote` have the same methods, so one code path serves both placements.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from alterscope.connection import Connection, Credentials
from alterscope.v1.classifier_pb2 import PredictRequest
from alterscope.v1.classifier_pb2_grpc import ClassifierServiceStub
from alterscope.v1.common_pb2 import METHOD_SHAP, Layout, Scores
from alterscope.v1.encoder_pb2 import EncodeRequest
from alterscope.v1.encoder_pb2_grpc import EncoderServiceStub
from alterscope.v1.explainer_pb2 import AttributeRequest, Attribution
from alterscope.v1.explainer_pb2_grpc import ExplainerServiceStub
from alterscope.v1.generator_pb2 import MapLatentsRequest, RenderRequest, SampleLayoutRequest
from alterscope.v1.generator_pb2_grpc import GeneratorServiceStub
from alterscope.wire import REQUEST_ID, pack, unpack
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.engines.service import MAX_BATCH
from alterscope_services.core.serving.call import current_call
from alterscope_services.core.settings import Settings
from alterscope_services.core.steps import Steps, finish

if TYPE_CHECKING:
    from alterscope_services.classifier.servicer import ClassifierService
    from alterscope_services.encoder.servicer import EncoderService
    from alterscope_services.explainer.servicer import ExplainerService
    from alterscope_services.generator.servicer import GeneratorService


class Remote:
    """A service in other processes. Its calls carry the deadline and the id of the call that they serve."""

    def __init__(self, stub: Callable[..., Any], address: str) -> None:
        self._connection = Connection(stub, address, Credentials.from_environment())

    def __getattr__(self, method: str) -> Callable[[object], Any]:
        send = self._connection.stream if method == "Attribute" else self._connection.call
        call = current_call()
        call.check()
        return lambda request: send(method, request, call.seconds_left, [(REQUEST_ID, call.request_id)])


@dataclass(frozen=True)
class Backends:
    classifier: ClassifierService | Remote
    explainer: ExplainerService | Remote
    generator: GeneratorService | Remote
    encoder: EncoderService | Remote

    @classmethod
    def connect(cls, settings: Settings) -> Self:
        return cls(
            Remote(ClassifierServiceStub, settings.classifier_address),
            Remote(ExplainerServiceStub, settings.explainer_address),
            Remote(GeneratorServiceStub, settings.generator_address),
            Remote(EncoderServiceStub, settings.encoder_address),
        )


@dataclass(frozen=True)
class Model:
    """One version of one bundle, wherever its networks run. Images are uint8 [H, W, 3]."""

    bundle: Bundle
    backends: Backends

    def score(self, images: np.ndarray, skip_domain_check: bool = False) -> Sequence[Scores]:
        request = PredictRequest(
            model=self.bundle.version, images=pack(images), skip_domain_check=skip_domain_check
        )
        return self.backends.classifier.Predict(request).scores

    def logits(self, images: np.ndarray) -> np.ndarray:
        batches = (images[start : start + MAX_BATCH] for start in range(0, len(images), MAX_BATCH))
        scores = (scores for batch in batches for scores in self.score(batch, skip_domain_check=True))
        return np.array([list(item.logits) for item in scores])

    def decide(self, images: np.ndarray) -> np.ndarray:
        """The index of each image's leading class."""
        return self.bundle.head.decide(self.logits(images))

    def is_close_up(self, image: np.ndarray) -> bool:
        return self.bundle.generator.close_ups and self.score(image[None])[0].close_up

    def contrast(
        self, image: np.ndarray, baseline: np.ndarray, label: int, rival: int | None
    ) -> np.ndarray | None:
        if not self.bundle.classifier.has_gradients:
            return None
        request = AttributeRequest(
            image=pack(image),
            baseline=pack(baseline),
            method=METHOD_SHAP,
            layer="inner",
            samples=2,
            target=label,
            rival=rival,
            allow_out_of_domain=True,
        )
        return unpack(finish(self.attribute(request)).values)

    def encode(self, image: np.ndarray) -> tuple[np.ndarray, Layout]:
        response = self.backends.encoder.Encode(EncodeRequest(model=self.bundle.version, image=pack(image)))
        return unpack(response.z), response.layout

    def map_latents(self, z: np.ndarray, label: int) -> np.ndarray:
        request = MapLatentsRequest(model=self.bundle.version, z=pack(z), label=label)
        return unpack(self.backends.generator.MapLatents(request).w)

    def sample_layout(
        self, label: int, seed: int, start: Layout | None = None, noise_level: float = 0
    ) -> Layout:
        request = SampleLayoutRequest(
            model=self.bundle.version, label=label, seed=seed, start=start, freedom=noise_level
        )
        return self.backends.generator.SampleLayout(request).layout

    def render(self, layout: Layout, styles: np.ndarray) -> np.ndarray:
        request = RenderRequest(model=self.bundle.version, layout=layout, styles=pack(styles))
        return unpack(self.backends.generator.Render(request).images)

    def attribute(self, request: AttributeRequest) -> Steps[Attribution]:
        request.model.CopyFrom(self.bundle.version)
        for response in self.backends.explainer.Attribute(request):
            if response.HasField("progress"):
                yield response.progress
        return response.result
