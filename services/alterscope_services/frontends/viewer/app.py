"""The viewer's routes. The page sends the image with each call, so the server keeps nothing."""

import asyncio
import dataclasses
import functools
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles

from alterscope import AlterscopeError, Reason, aio
from alterscope.client import OnProgress
from alterscope.wire import MAX_IMAGE_BYTES
from alterscope_services.core.imaging.jpeg import preview
from alterscope_services.core.serving.rpc import typed
from alterscope_services.frontends.viewer import payloads
from alterscope_services.frontends.web import read_body

FRAMES = 21


async def _subject(
    request: Request, model: str, frame: int | None = None, allow: bool = False, dicom: bool = False
) -> dict[str, Any]:
    image = await read_body(request, MAX_IMAGE_BYTES)
    return {"image": image, "model": model, "frame": frame, "allow_out_of_domain": allow, "dicom": dicom}


Subject = Annotated[dict[str, Any], Depends(_subject)]


def create_viewer(client: aio.Client) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.exception_handler(AlterscopeError)
    async def refuse(request: Request, error: AlterscopeError) -> Response:
        return JSONResponse(_failure(error), 400)

    @app.exception_handler(RequestValidationError)
    async def refuse_malformed(request: Request, error: RequestValidationError) -> Response:
        problem = error.errors()[0]
        return await refuse(
            request, AlterscopeError(Reason.INVALID_ARGUMENT, f"{problem['loc'][-1]}: {problem['msg']}")
        )

    @app.get("/api/models")
    async def models() -> list[dict[str, Any]]:
        return [dataclasses.asdict(model) for model in await client.models() if model.classifies]

    @app.get("/api/samples/photograph")
    def photograph() -> Response:
        return Response(_photograph(), media_type="image/jpeg")

    @app.get("/api/samples/drawn")
    async def drawn(model: str, label: str, seed: int = 0) -> Response:
        return Response((await client.generate(model, label=label, seed=seed)).png, media_type="image/png")

    @app.post("/api/classify")
    async def classify(subject: Subject) -> Response:
        present = functools.partial(payloads.classification, image=subject["image"])
        return _stream(lambda progress: client.classify(**subject), present)

    @app.post("/api/counterfactual")
    async def counterfactual(subject: Subject, target: str | None = None, seed: int = 0) -> Response:
        call = functools.partial(client.counterfactual, **subject, target=target, seed=seed, frames=FRAMES)
        return _stream(lambda progress: call(progress=progress), payloads.counterfactual)

    @app.post("/api/explain")
    async def explain(subject: Subject, method: str = "scim", target: str | None = None) -> Response:
        call = functools.partial(client.explain, **subject, method=method, target=target)
        return _stream(lambda progress: call(progress=progress), payloads.explanation)

    @app.post("/api/atlas")
    async def atlas(model: str, samples: int | None = None) -> Response:
        return _stream(
            lambda progress: client.atlas(model, samples=samples, progress=progress), payloads.atlas
        )

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def _stream(
    call: Callable[[OnProgress], Awaitable[Any]], present: Callable[[Any], payloads.Payload]
) -> Response:
    """Lines of JSON: progress, and last the result or the error. If the browser hangs up, the work stops."""

    async def lines() -> AsyncIterator[str]:
        loop, updates = asyncio.get_running_loop(), asyncio.Queue[payloads.Payload]()

        def progress(stage: str, fraction: float) -> None:
            loop.call_soon_threadsafe(updates.put_nowait, {"stage": stage, "fraction": fraction})

        async def work() -> None:
            try:
                updates.put_nowait({"result": await asyncio.to_thread(present, await call(progress))})
            except Exception as error:
                updates.put_nowait(
                    _failure(error if isinstance(error, AlterscopeError) else typed(error, "the viewer"))
                )

        task = asyncio.create_task(work())
        try:
            while "stage" in (update := await updates.get()):
                yield json.dumps(update) + "\n"
            yield json.dumps(update) + "\n"
        finally:
            task.cancel()

    return StreamingResponse(lines(), media_type="application/x-ndjson")


def _failure(error: AlterscopeError) -> payloads.Payload:
    return {"reason": error.reason, "error": error.message}


@functools.cache
def _photograph() -> bytes:
    from skimage.data import retina

    return preview(retina(), 2048)
