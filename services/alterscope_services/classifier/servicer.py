"""The classifier's RPC."""

import numpy as np

from alterscope.v1.classifier_pb2 import PredictRequest, PredictResponse
from alterscope.v1.common_pb2 import Scores
from alterscope_services.classifier.scoring import run_classifier
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.engines.service import MAX_BATCH, NetworkService
from alterscope_services.core.serving.rpc import Context, checked, rpc, within


class ClassifierService(NetworkService):
    def warm(self, bundle: Bundle) -> None:
        if bundle.manifest.classifier:
            run_classifier(self.engines, bundle, np.zeros((1, *bundle.shape, 3), np.uint8))

    @rpc
    def Predict(self, request: PredictRequest, context: Context = None) -> PredictResponse:
        bundle = self.open(request.model)
        images = checked(request.images, "images", np.uint8, None, *bundle.shape, 3)
        within("the number of images", len(images), 1, MAX_BATCH)
        forward = run_classifier(self.engines, bundle, images)
        if request.skip_domain_check:
            return PredictResponse(scores=[Scores(logits=row) for row in forward.logits.tolist()])
        return PredictResponse(scores=forward.scores())
