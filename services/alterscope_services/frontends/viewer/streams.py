"""A long call as lines of JSON: its progress, and last its result or its error."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from fastapi import Response
from fastapi.responses import StreamingResponse

from alterscope import AlterscopeError, Reason
from alterscope.client import OnProgress
from alterscope_services.frontends.viewer.backend import failure


def stream(call: Callable[[OnProgress], Awaitable[Any]], present: Callable[[Any], object]) -> Response:
    """If the browser hangs up, the work stops. Work in a thread stops at its next report of progress."""

    async def lines() -> AsyncIterator[str]:
        loop = asyncio.get_running_loop()
        updates = asyncio.Queue[dict[str, Any]]()

        def progress(stage: str, fraction: float) -> None:
            if task.done():
                raise AlterscopeError(Reason.CANCELLED, "the call was cancelled")
            loop.call_soon_threadsafe(updates.put_nowait, {"stage": stage, "fraction": fraction})

        async def work() -> None:
            try:
                updates.put_nowait({"result": await asyncio.to_thread(present, await call(progress))})
            except Exception as error:
                updates.put_nowait(failure(error))

        task = asyncio.create_task(work())
        try:
            while "stage" in (update := await updates.get()):
                if updates.empty():  # the page would only draw over the earlier ones
                    yield json.dumps(update) + "\n"
            yield json.dumps(update) + "\n"
        finally:
            task.cancel()

    return StreamingResponse(lines(), media_type="application/x-ndjson")
