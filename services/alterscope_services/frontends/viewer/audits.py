"""The routes of audits: saved ones, and one of the images that are open in the page."""

import io
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import NonNegativeInt, TypeAdapter, ValidationError

from alterscope import AlterscopeError, Model, Reason
from alterscope.cohorts import Member
from alterscope.text import printable
from alterscope_services.frontends.viewer.backend import Backend
from alterscope_services.frontends.viewer.library import Library
from alterscope_services.frontends.viewer.streams import stream
from alterscope_services.frontends.web import read_body

MAX_COHORT_BYTES = 1 << 30  # it is held in memory; `alterscope audit` takes any size
LISTING = TypeAdapter(list[tuple[str, NonNegativeInt]])


def audit_routes(backend: Backend, library: Library) -> APIRouter:
    routes = APIRouter()

    @routes.post("/audits")
    async def saved(model: str) -> Response:
        def read(found: Model) -> list[dict[str, Any]]:
            return [
                {"name": printable(folder.name), "report": (folder / "report.html").read_text("utf-8")}
                for folder, _ in library.saved("audit", found)
                if (folder / "report.html").is_file()
            ]

        return stream(lambda _: backend.model(model), read)

    @routes.post("/audit")
    async def audit(request: Request, model: str) -> Response:
        images = _members(await read_body(request, MAX_COHORT_BYTES))
        return stream(
            lambda progress: backend.call(lambda client: client.audit(images, model, progress=progress)),
            lambda result: {"report": result.html},
        )

    return routes


def _members(body: bytes) -> list[Member]:
    """Each file's name and length, as a line of JSON, and then the files. A form would go to the disk."""
    reader = io.BytesIO(body)
    try:
        return [
            Member(reader.read(length), name) for name, length in LISTING.validate_json(reader.readline())
        ]
    except ValidationError:
        raise AlterscopeError(
            Reason.INVALID_ARGUMENT, "the upload doesn't begin with a list of its files"
        ) from None
