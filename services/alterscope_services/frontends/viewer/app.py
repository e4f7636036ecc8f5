"""The viewer's routes. The page sends the image with each call, so the server keeps none."""

import asyncio
import functools
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, FastAPI, Header, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from alterscope import AlterscopeError, Reason, Region
from alterscope.wire import MAX_IMAGE_BYTES
from alterscope_services.core.imaging.jpeg import preview
from alterscope_services.frontends.viewer import payloads
from alterscope_services.frontends.viewer.audits import audit_routes
from alterscope_services.frontends.viewer.backend import Backend, failure
from alterscope_services.frontends.viewer.library import Library
from alterscope_services.frontends.viewer.slides import slide_routes
from alterscope_services.frontends.viewer.streams import stream
from alterscope_services.frontends.web import read_body

FRAMES = 21  # of a trajectory: steps of 5%


async def _subject(
    request: Request,
    model: str,
    frame: int | None = None,
    x: int = 0,
    y: int = 0,
    width: int | None = None,
    height: int = 0,
    allow: bool = False,
    dicom: bool = False,
    image_name: Annotated[str, Header()] = "",  # a proxy would log it in a URL
) -> dict[str, Any]:
    return {
        "image": await read_body(request, MAX_IMAGE_BYTES),
        "model": model,
        "name": unquote(image_name),
        "frame": frame,
        "region": None if width is None else Region(x, y, width, height),
        "allow_out_of_domain": allow,
        "dicom": dicom,
    }


Subject = Annotated[dict[str, Any], Depends(_subject)]


def create_viewer(backend: Backend, library: Library) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.exception_handler(AlterscopeError)
    async def refuse(request: Request, error: AlterscopeError) -> Response:
        return JSONResponse(failure(error), 400)

    @app.exception_handler(RequestValidationError)
    async def refuse_malformed(request: Request, error: RequestValidationError) -> Response:
        problem = error.errors()[0]
        return await refuse(
            request, AlterscopeError(Reason.INVALID_ARGUMENT, f"{problem['loc'][-1]}: {problem['msg']}")
        )

    @app.post("/api/start")
    async def start() -> Response:
        return stream(
            lambda _: backend.call(lambda client: client.models()),
            lambda models: {"models": payloads.models(models), "slides": library.slide_names},
        )

    @app.get("/api/samples/photograph")
    def photograph() -> Response:
        return Response(_photograph(), media_type="image/jpeg")

    @app.get("/api/samples/drawn")
    async def drawn(model: str, label: str, seed: int = 0) -> Response:
        sample = await backend.call(lambda client: client.generate(model, label=label, seed=seed))
        return Response(sample.png, media_type="image/png")

    @app.post("/api/open")
    async def open_image(request: Request, frame: int = 0) -> Response:
        image = await read_body(request, MAX_IMAGE_BYTES)
        return JSONResponse({"result": await asyncio.to_thread(payloads.source, image, frame)})

    @app.post("/api/classify")
    async def classify(subject: Subject) -> Response:
        return stream(
            lambda _: backend.call(lambda client: client.classify(**subject, brief=True)),
            payloads.classification,
        )

    @app.post("/api/counterfactual")
    async def counterfactual(
        subject: Subject, target: str | None = None, value: float | None = None, seed: int = 0
    ) -> Response:
        asked: dict[str, Any] = subject | {"target": target, "value": value, "seed": seed, "frames": FRAMES}
        return stream(
            lambda updates: backend.call(
                lambda client: client.counterfactual(**asked, progress=updates, preview=updates.preview)
            ),
            payloads.dicom if subject["dicom"] else payloads.counterfactual,
        )

    @app.post("/api/explain")
    async def explain(subject: Subject, method: str, target: str | None = None) -> Response:
        asked: dict[str, Any] = subject | {"method": method, "target": target}
        return stream(
            lambda progress: backend.call(lambda client: client.explain(**asked, progress=progress)),
            payloads.dicom if subject["dicom"] else payloads.explanation,
        )

    @app.post("/api/atlas")
    async def atlas(model: str, samples: int | None = None) -> Response:
        return stream(
            lambda progress: backend.call(
                lambda client: client.atlas(model, samples=samples, progress=progress)
            ),
            payloads.atlas,
        )

    app.include_router(audit_routes(backend, library), prefix="/api")
    app.include_router(slide_routes(backend, library), prefix="/api")
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


@functools.cache
def _photograph() -> bytes:
    from skimage.data import retina

    return preview(retina(), payloads.PREVIEW_SIDE)
