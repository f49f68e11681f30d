"""An HTTP listener on the loopback interface, with a thread of its own."""

import asyncio
import itertools
import socket
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

from turnwire.testing.background import Background
from turnwire.testing.exchange import HttpRequest
from turnwire.testing.waiting import Flag

BACKLOG = 4096
"""Load tests connect hundreds of clients at once."""

Handler = Callable[[HttpRequest, web.BaseRequest], Awaitable[web.StreamResponse]]


class Loopback:
    """Listens from the moment that it is made. A handler is cancelled when its client hangs up."""

    def __init__(self, handler: Handler, port: int) -> None:
        listener = socket.create_server(("127.0.0.1", port), backlog=BACKLOG)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._handler = handler
        self._background = Background()
        self._background.run(self._start(listener))

    def close(self) -> None:
        self._background.close(self._stop)

    async def _start(self, listener: socket.socket) -> None:
        self._http = _NumberingServer(self._respond, handler_cancellation=True, access_log=None)
        self._listener = await asyncio.get_running_loop().create_server(self._http, sock=listener, backlog=BACKLOG)

    def _stop(self) -> None:
        self._listener.close()
        for connection in self._http.connections:
            if connection.transport:
                connection.transport.abort()

    async def _respond(self, incoming: web.BaseRequest) -> web.StreamResponse:
        connection = self._http.open[incoming.protocol]
        url, content = incoming.rel_url, incoming.content
        body = content.read_nowait() if content.is_eof() else await content.read()
        sent = incoming.method, url.path, dict(url.query) if url.raw_query_string else {}, incoming.headers, body
        connection.request = request = HttpRequest(*sent, connection.number, connection.closed)
        try:
            return await self._handler(request, incoming)
        except ConnectionError:
            request.left_early = True
            return web.Response()  # It goes nowhere, but aiohttp would log the error.
        finally:
            request.finished.set()


def drop(incoming: web.BaseRequest) -> None:
    """Close the socket once what was written has gone, so that the response never ends."""
    if incoming.transport:
        incoming.transport.close()


@dataclass
class _OpenConnection:
    number: int
    closed: Flag = field(default_factory=Flag)
    request: HttpRequest | None = None


class _NumberingServer(web.Server):
    """Numbers each connection, and flags its close."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.open: dict[object, _OpenConnection] = {}
        self._numbers = itertools.count(1)

    def connection_made(self, handler: Any, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self.open[handler] = _OpenConnection(next(self._numbers))

    def connection_lost(self, handler: Any, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        connection = self.open.pop(handler)
        if connection.request and not connection.request.finished:
            connection.request.left_early = True
        connection.closed.set()
