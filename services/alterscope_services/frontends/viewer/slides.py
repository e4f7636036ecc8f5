"""The routes of slides: their tiles for OpenSeadragon, their scans, and the tile that is to be explained."""

import asyncio
import hashlib
import itertools
import math
import threading
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from PIL import Image

from alterscope import AlterscopeError, Client, Model, Reason, Region
from alterscope.client import OnProgress
from alterscope.slides import Slide
from alterscope_services.core.imaging.jpeg import preview
from alterscope_services.core.imaging.png import png
from alterscope_services.frontends.scanning.grid import READ_SIDE
from alterscope_services.frontends.scanning.scan import Scan, scan_slide
from alterscope_services.frontends.viewer.backend import Backend
from alterscope_services.frontends.viewer.layers import scan_layers
from alterscope_services.frontends.viewer.library import Library
from alterscope_services.frontends.viewer.streams import stream

TILE_SIDE = 512
Microns = Annotated[float | None, Query(gt=0, allow_inf_nan=False)]


def slide_routes(backend: Backend, library: Library) -> APIRouter:
    routes = APIRouter()
    scanning = threading.Lock()  # a cancelled scan may still be writing its folder

    @routes.post("/slide")
    async def describe(slide: int, model: str) -> Response:
        def present(found: Model) -> dict[str, Any]:
            opened = library.slide(slide)
            scans = (
                f for f, r in library.saved("scan", found) if r["options"]["slide"] == opened.fingerprint
            )
            folder = next(scans, None)
            return {
                "width": opened.size[0],
                "height": opened.size[1],
                "tileSize": TILE_SIDE,
                "microns": opened.microns_per_pixel,
                "scan": folder and scan_layers(folder),
            }

        return stream(lambda _: backend.model(model), present)

    @routes.post("/scan")
    async def scan(
        slide: int,
        model: str,
        slide_microns: Microns = None,
        model_microns: Microns = None,
        allow: bool = False,
    ) -> Response:
        found = await backend.model(model)
        # Asking again finds the same folder, so a cancelled scan goes on.
        name = hashlib.sha256(
            repr((slide, found.hash, slide_microns, model_microns, allow)).encode()
        ).hexdigest()
        asked = Scan(
            library.path(slide),
            library.scratch / name,
            slide_microns,
            model_microns,
            top=0,
            allow_out_of_domain=allow,
        )

        def run(client: Client, progress: OnProgress) -> None:
            with scanning:
                scan_slide(client, found, asked, progress)

        return stream(
            lambda progress: backend.call_blocking(lambda client: run(client, progress)),
            lambda _: scan_layers(asked.output),
        )

    @routes.get("/slides/{slide}/{level}/{column}-{row}.jpg")
    def tile(slide: int, level: int, column: int, row: int) -> Response:
        """As in Deep Zoom: level 0 is one pixel, and each further level doubles it."""
        opened = library.slide(slide)
        finest = math.ceil(math.log2(max(opened.size)))
        if level not in range(finest + 1):
            raise AlterscopeError(Reason.INVALID_ARGUMENT, f"the slide has no level {level}")
        factor = 2 ** (finest - level)
        side = TILE_SIDE * factor
        x, y = column * side, row * side
        region = Region(x, y, min(side, opened.size[0] - x), min(side, opened.size[1] - y))
        return Response(preview(_read_shrunk(opened, region, factor), TILE_SIDE), media_type="image/jpeg")

    @routes.get("/slides/{slide}/region")
    async def region(slide: int, model: str, x: int, y: int, width: int, height: int) -> Response:
        """The very pixels that a scan gives the model."""
        size = (await backend.model(model)).input_shape[::-1]
        image = await asyncio.to_thread(lambda: library.slide(slide).read(Region(x, y, width, height), size))
        return Response(png(image), media_type="image/png")

    return routes


def _read_shrunk(slide: Slide, region: Region, factor: int) -> Image.Image:
    """In blocks, since the slide may have no level that is as small."""
    x, y, width, height = region
    step = factor * max(1, int(READ_SIDE * slide.shrinking(factor) / factor))
    if max(width, height) <= step or min(region) < 0:
        return slide.read(region, (max(1, math.ceil(width / factor)), max(1, math.ceil(height / factor))))
    image = Image.new("RGB", (math.ceil(width / factor), math.ceil(height / factor)))
    for top, left in itertools.product(range(0, height, step), range(0, width, step)):
        block = Region(x + left, y + top, min(step, width - left), min(step, height - top))
        image.paste(_read_shrunk(slide, block, factor), (left // factor, top // factor))
    return image
