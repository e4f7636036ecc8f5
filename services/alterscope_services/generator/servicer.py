"""The generator's RPCs."""

import numpy as np

from alterscope.v1 import generator_pb2 as pb
from alterscope.v1.common_pb2 import Layout
from alterscope.wire import pack
from alterscope_services.core.bundles.bundle import Bundle
from alterscope_services.core.engines.network import Network
from alterscope_services.core.engines.service import MAX_BATCH, NetworkService
from alterscope_services.core.imaging.arrays import from_planes
from alterscope_services.core.serving.rpc import Context, checked, rpc, within
from alterscope_services.generator.blueprints import MAPPING, SYNTHESIS, generator_networks
from alterscope_services.generator.layouts import Sampler, one_hot

MAX_LATENTS = 4096


class GeneratorService(NetworkService):
    def warm(self, bundle: Bundle) -> None:
        for network in generator_networks(bundle):
            self.engines[network]

    @rpc
    def MapLatents(self, request: pb.MapLatentsRequest, context: Context = None) -> pb.MapLatentsResponse:
        bundle = self.open(request.model)
        z = checked(request.z, "z", np.float32, None, bundle.generator.z_dim)
        within("the number of latents", len(z), 1, MAX_LATENTS)
        labels = one_hot(bundle, _label(bundle, request.label), len(z))
        (w,) = self.engines[Network(bundle, MAPPING)](z, labels)
        return pb.MapLatentsResponse(w=pack(w))

    @rpc
    def SampleLayout(
        self, request: pb.SampleLayoutRequest, context: Context = None
    ) -> pb.SampleLayoutResponse:
        bundle = self.open(request.model)
        within("seed", request.seed, 0)
        within("freedom", request.freedom, 0, 1)
        sampler = Sampler(
            self.engines, bundle, _label(bundle, request.label), np.random.default_rng(request.seed)
        )
        if request.HasField("start"):
            palette, maps = _layout(bundle, request.start)
            maps = sampler.vary(maps, request.freedom)
        else:
            palette, maps = sampler.fresh(own_noise=request.seed == 0)
        return pb.SampleLayoutResponse(layout=Layout(palette=pack(palette), maps=map(pack, maps)))

    @rpc
    def Render(self, request: pb.RenderRequest, context: Context = None) -> pb.RenderResponse:
        bundle = self.open(request.model)
        palette, maps = _layout(bundle, request.layout)
        shape = (bundle.generator.style_layers, bundle.generator.w_dim)
        styles = checked(request.styles, "styles", np.float32, None, *shape[len(request.styles.shape) < 3 :])
        within("the number of styles", len(styles), 1, MAX_BATCH)
        synthesis = self.engines[Network(bundle, SYNTHESIS)]
        styles = np.broadcast_to(styles.reshape(len(styles), -1, shape[1]), (len(styles), *shape)).copy()
        layout = [part[None].repeat(len(styles), 0) for part in (palette, *(m[None] for m in maps))]
        return pb.RenderResponse(images=pack(from_planes(synthesis(styles, *layout)[0])))


def _label(bundle: Bundle, label: int) -> int:
    if not bundle.generator.labels:
        return 0
    within("label", label, 0, bundle.generator.conditions - 1)
    return label


def _layout(bundle: Bundle, layout: Layout) -> tuple[np.ndarray, list[np.ndarray]]:
    sides = bundle.generator.map_sides
    within("the number of maps", len(layout.maps), len(sides), len(sides))
    maps = [checked(m, "a map", np.float32, side, side) for m, side in zip(layout.maps, sides, strict=True)]
    return checked(layout.palette, "palette", np.float32, 2, 3), maps
