"""A long call as lines of JSON: its progress, and last its result or its error."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from fastapi import Response
from fastapi.responses import StreamingResponse

from alterscope import AlterscopeError, Reason
from alterscope_services.core.reports.pages import data_url
from alterscope_services.frontends.viewer.backend import failure


class Updates:
    """Tells the page how the work goes, from any thread. Called, it reports progress."""

    def __init__(self, send: Callable[..., None]) -> None:
        self._send = send

    def __call__(self, stage: str, fraction: float) -> None:
        self._send(stage=stage, fraction=fraction)

    def preview(self, picture: bytes) -> None:
        self._send(preview=data_url(picture))


def stream(call: Callable[[Updates], Awaitable[Any]], present: Callable[[Any], object]) -> Response:
    """If the browser hangs up, the work stops. Work in a thread stops at its next report of progress."""

    async def lines() -> AsyncIterator[str]:
        loop = asyncio.get_running_loop()
        updates = asyncio.Queue[dict[str, Any]]()

        def send(**update: object) -> None:
            if task.done():
                raise AlterscopeError(Reason.CANCELLED, "the call was cancelled")
            loop.call_soon_threadsafe(updates.put_nowait, update)

        async def work() -> None:
            try:
                updates.put_nowait({"result": await asyncio.to_thread(present, await call(Updates(send)))})
            except Exception as error:
                updates.put_nowait(failure(error))

        task = asyncio.create_task(work())
        try:
            while (update := await updates.get()).keys() & {"stage", "preview"}:
                if updates.empty() or "preview" in update:  # the page would draw over an earlier stage
                    yield json.dumps(update) + "\n"
            yield json.dumps(update) + "\n"
        finally:
            task.cancel()

    return StreamingResponse(lines(), media_type="application/x-ndjson")
