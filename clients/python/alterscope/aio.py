"""The client for asyncio. It mirrors `alterscope.Client`, and cancelling a call stops the work."""

import asyncio
import contextvars
import functools
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Concatenate, Self

from alterscope import client, launch
from alterscope.connection import ON_CALL, Credentials

CONCURRENT_CALLS = 64


def _mirror[**Arguments, Result](
    method: Callable[Concatenate[client.Client, Arguments], Result],
) -> Callable[Concatenate[Client, Arguments], Coroutine[Any, Any, Result]]:
    async def mirrored(self: Client, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        abandoned: Future[None] = Future()
        context = contextvars.copy_context()
        context.run(ON_CALL.set, lambda call: abandoned.add_done_callback(lambda _: call.cancel()))
        work = self._threads.submit(context.run, lambda: method(self._client, *args, **kwargs))
        try:
            return await asyncio.wrap_future(work)
        finally:
            abandoned.set_result(None)

    functools.update_wrapper(mirrored, method)
    return mirrored


class Client:
    """Calls wait in threads, which is also where a `progress` callback runs."""

    def __init__(self, blocking: client.Client) -> None:
        self._client = blocking
        self._threads = ThreadPoolExecutor(CONCURRENT_CALLS)

    models = _mirror(client.Client.models)
    classify = _mirror(client.Client.classify)
    classify_tiles = _mirror(client.Client.classify_tiles)
    counterfactual = _mirror(client.Client.counterfactual)
    explain = _mirror(client.Client.explain)
    audit = _mirror(client.Client.audit)
    reconstruct = _mirror(client.Client.reconstruct)
    generate = _mirror(client.Client.generate)
    mix_styles = _mirror(client.Client.mix_styles)
    atlas = _mirror(client.Client.atlas)

    async def close(self) -> None:
        await asyncio.to_thread(self._client.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def connect(address: str, timeout: float | None = None, credentials: Credentials | None = None) -> Client:
    """As `alterscope.connect`."""
    return Client(client.connect(address, timeout, credentials))


def local(models: Iterable[launch.Folder] | launch.Folder = (), timeout: float | None = None) -> Client:
    """As `alterscope.local`. It blocks while the services start, for about a second."""
    return Client(launch.local(models, timeout))
