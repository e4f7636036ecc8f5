"""The readers' pages. A URL holds a reader's token and their own position, and never an item's id.

Every link is relative, so that a proxy may serve the study under any path.
"""

from pathlib import Path
from urllib.parse import parse_qsl

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException

from alterscope.errors import AlterscopeError
from alterscope_services.frontends.study.design import STAGES
from alterscope_services.frontends.study.store import Study
from alterscope_services.frontends.web import read_body

LONGEST_COMMENT = 5000
ENCODED_CHARACTER = 12  # the most bytes that one takes in a form
TEMPLATES = Environment(
    loader=PackageLoader("alterscope_services.frontends.study"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
)


def create_site(study: Study) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)

    def order(token: str) -> list[int]:
        if token not in study.readers:
            raise HTTPException(404)
        return study.order(token)

    @app.exception_handler(404)
    async def missing(request: Request, error: Exception) -> Response:
        return PlainTextResponse("There is no such page. Open the whole link that you were sent.", 404)

    @app.exception_handler(AlterscopeError)
    async def refuse(request: Request, error: AlterscopeError) -> Response:
        return PlainTextResponse(error.message, 413)

    @app.get("/r/{token}")
    def page(token: str) -> Response:
        items, position = order(token), study.position(token)
        item = study.items[items[position]] if position < len(items) else None
        html = TEMPLATES.get_template("reader.html").render(
            design=study.design,
            here=f"{token}/{position}",
            position=position,
            count=len(items),
            item=item,
            stage=STAGES[item.stage] if item else None,
            saved=study.saved(token, items[position]) if item else {},
            longest=LONGEST_COMMENT,
        )
        return HTMLResponse(html)

    @app.get("/r/{token}/{position:int}/{number:int}.png")
    def picture(token: str, position: int, number: int) -> Response:
        items = order(token)
        is_current = position == study.position(token) < len(items)
        if not is_current or number >= study.items[items[position]].pictures:
            raise HTTPException(404)
        return Response(study.picture(items[position], number), media_type="image/png")

    @app.post("/r/{token}/{position:int}")
    async def answer(request: Request, token: str, position: int) -> Response:
        """204 if the answers are stored, and 409 if the page was finished with others."""
        items = order(token)
        if position >= len(items) or position > await run_in_threadpool(study.position, token):
            raise HTTPException(404)
        questions = study.items[items[position]].questions
        body = await read_body(request, ENCODED_CHARACTER * LONGEST_COMMENT * len(questions))
        form = dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
        given = {
            n: form[f"q{n}"]
            for n, (_, choices) in enumerate(questions)
            if f"q{n}" in form and (not choices or form[f"q{n}"] in choices)
        }
        finish = "next" in form and all(n in given for n, (_, choices) in enumerate(questions) if choices)
        is_stored = await run_in_threadpool(study.save, token, items[position], given, finish)
        return Response(status_code=204 if is_stored else 409)

    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    return app
