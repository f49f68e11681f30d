"""The media types of bodies, and responses that are sent piece by piece."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING

from turnwire.host.disclosure import Disclosure
from turnwire.host.ui.encoder import SSE_HEADERS
from turnwire.runtime.log import Batch

if TYPE_CHECKING:
    from starlette.types import Receive, Send

BYTES = "application/octet-stream"
JSON = "application/json"
JSON_LINES = "application/x-ndjson"
SSE = "text/event-stream"

Body = AsyncGenerator[bytes, None]


class StreamResponse:
    """Its body is read only as fast as the client takes it, so a slow reader costs no memory and holds up no turn."""

    def __init__(self, body: Body, headers: Mapping[str, str], *, first: bytes = b"") -> None:
        self.body = body
        self.media_type = headers["content-type"]
        self._headers = headers
        self._first = first
        self._is_quiet = True

    async def play(self, send: "Send", gone: asyncio.Future[None], keep_alive: float) -> None:
        """Send it until it ends, or until the client is `gone`."""
        with suppress(OSError):  # Some servers report a disconnect in this way.
            pump = asyncio.create_task(self._pump(send))
            try:
                await self._watch(pump, send, gone, keep_alive)
            finally:
                pump.cancel()
                await asyncio.wait([pump])
            if not pump.cancelled():
                pump.result()
                await send({"type": "http.response.body", "body": b""})

    async def _pump(self, send: "Send") -> None:
        headers = [(name.encode(), value.encode()) for name, value in self._headers.items()]
        async with aclosing(self.body):
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": self._first, "more_body": True})
            async for piece in self.body:
                self._is_quiet = False
                await send({"type": "http.response.body", "body": piece, "more_body": True})

    async def _watch(
        self, pump: asyncio.Task[None], send: "Send", gone: asyncio.Future[None], keep_alive: float
    ) -> None:
        # One timer serves the whole stream: a timeout around each read would cost more than the read.
        while True:
            self._is_quiet = True
            done, _ = await asyncio.wait([pump, gone], timeout=keep_alive, return_when=asyncio.FIRST_COMPLETED)
            if done:
                return
            if self._is_quiet and self.media_type == SSE:
                await send({"type": "http.response.body", "body": b": keep-alive\n\n", "more_body": True})


def entries(batches: AsyncGenerator[Batch], disclosure: Disclosure) -> StreamResponse:
    """The log as server-sent events, with one write for each commit."""

    async def body() -> Body:
        async with aclosing(batches):
            async for batch in batches:
                yield b"".join([b"id: %d\ndata: %b\n\n" % entry for entry in disclosure.batch(batch).encoded()])

    return StreamResponse(body(), SSE_HEADERS)


async def until_disconnect(receive: "Receive") -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
