"""The services behind the viewer, and their failures in words for its users."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Self

import alterscope
from alterscope import AlterscopeError, Client, Reason, aio
from alterscope.cli.batch import find_model
from alterscope_services.core.serving.rpc import typed

# Their own messages are for a programmer: they quote gRPC, or name an exception.
PLAIN: dict[str, str] = {
    Reason.UNAVAILABLE: "the services that run the model can't be reached",
    Reason.BACKEND_UNAVAILABLE: "one of the services that run the model can't be reached",
    Reason.INTERNAL: "something went wrong on the server; its log says what",
}


class Backend:
    """A running server or, without one, services of its own, which it starts again if they die."""

    def __init__(self, server: str | None, models: Sequence[Path]) -> None:
        self._server = server
        self._models = models
        self._restarting = threading.Lock()
        self._connect()

    async def call[Answer](self, ask: Callable[[aio.Client], Awaitable[Answer]]) -> Answer:
        client = self._client
        try:
            return await ask(client)
        except AlterscopeError as error:
            if self._server or error.reason != Reason.UNAVAILABLE:
                raise
        await asyncio.to_thread(self._restart, client)
        return await ask(self._client)  # only once more, since the call itself may be what kills them

    async def call_blocking[Answer](self, ask: Callable[[Client], Answer]) -> Answer:
        return await self.call(lambda _: asyncio.to_thread(ask, self._blocking))

    async def model(self, name: str) -> alterscope.Model:
        return await self.call_blocking(lambda client: find_model(client, name))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._blocking.close()

    def _connect(self) -> None:
        self._blocking = alterscope.connect(self._server) if self._server else alterscope.local(self._models)
        self._client = aio.Client(self._blocking)

    def _restart(self, failed: aio.Client) -> None:
        with self._restarting:
            if self._client is failed:  # or another call has done it already
                self._blocking.close()
                self._connect()


def failure(error: Exception) -> dict[str, str]:
    known = error if isinstance(error, AlterscopeError) else typed(error, "the viewer")
    return {"reason": known.reason, "error": PLAIN.get(known.reason, known.message)}
