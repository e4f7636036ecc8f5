"""The encoder's RPC."""

import numpy as np

from alterscope.v1.common_pb2 import Layout
from alterscope.v1.encoder_pb2 import EncodeRequest, EncodeResponse
from alterscope.wire import pack
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.engines.network import Blueprint, Network
from alterscope_services.core.engines.service import NetworkService
from alterscope_services.core.imaging.arrays import to_planes
from alterscope_services.core.serving.rpc import Context, checked, rpc

ENCODER = Blueprint("encoder", f"{__package__}.network:build_encoder", "encoder", exported=True)


class EncoderService(NetworkService):
    def warm(self, bundle: Bundle) -> None:
        if bundle.manifest.encoder:
            self.engines[Network(bundle, ENCODER)]

    @rpc
    def Encode(self, request: EncodeRequest, context: Context = None) -> EncodeResponse:
        bundle = self.open(request.model)
        image = checked(request.image, "image", np.uint8, bundle.size, bundle.size, 3)
        z, palette, *maps = self.engines[Network(bundle, ENCODER)](to_planes(image[None]))
        return EncodeResponse(
            z=pack(z[0]), layout=Layout(palette=pack(palette[0]), maps=[pack(m[0, 0]) for m in maps])
        )
