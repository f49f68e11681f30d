"""A loopback HTTP server that plays scripts to any client."""

import asyncio
import itertools
import socket
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Self

from aiohttp import web

import turnwire
from turnwire.adapters.provider import Provider
from turnwire.testing.background import Background
from turnwire.testing.exchange import HttpRequest, answer
from turnwire.testing.playlist import Item, Playlist
from turnwire.testing.steps import End, Send, play
from turnwire.testing.waiting import Flag

BACKLOG = 4096
"""Load tests connect hundreds of clients at once."""


class ReplayServer(Playlist[HttpRequest]):
    """Listens from the moment that it is made. A script is encoded in the dialect that the request's path names."""

    def __init__(self, *scripts: Item[HttpRequest], always: Item[HttpRequest] | None = None, port: int = 0) -> None:
        super().__init__(*scripts, always=always)
        self.requests: list[HttpRequest] = []
        """Every request for a reply, in order of arrival."""
        listener = socket.create_server(("127.0.0.1", port), backlog=BACKLOG)
        self.port: int = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._background = Background()
        self._background.run(self._start(listener))

    def provider(self, spec: str = "anthropic:test-model", **options: Any) -> Provider:
        """A turnwire provider that talks to this server."""
        provider: Provider = turnwire.provider(spec, **{"base_url": self.url, "api_key": "test-key", **options})
        return provider

    def close(self) -> None:
        if not self._background.closed:
            self._background.run(self._stop())
            self._background.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self.close()
        if error_type is None:
            self.verify()

    async def _start(self, listener: socket.socket) -> None:
        self._http = _Connections(self._respond, handler_cancellation=True, access_log=None)
        self._listener = await asyncio.get_running_loop().create_server(self._http, sock=listener, backlog=BACKLOG)

    async def _stop(self) -> None:
        self._listener.close()
        for connection in self._http.connections:
            if connection.transport:
                connection.transport.abort()

    async def _respond(self, incoming: web.BaseRequest) -> web.StreamResponse:
        connection = self._http.open[incoming.protocol]
        sent = incoming.method, incoming.path, dict(incoming.query), incoming.headers, await incoming.content.read()
        connection.request = request = HttpRequest(*sent, connection.number, connection.closed)
        if request.dialect:
            self.requests.append(request)
        head, steps = answer(self, request)
        response = web.StreamResponse(status=head.status, headers=head.headers)
        try:
            await response.prepare(incoming)
            async with aclosing(play(steps)) as playback:
                async for step in playback:
                    if isinstance(step, Send):
                        await response.write(step.data)
                    elif isinstance(step, End) and step.abrupt and incoming.transport:
                        incoming.transport.close()
        except ConnectionError:
            request.left_early = True
        finally:
            request.finished.set()
        return response


@dataclass
class _Connection:
    number: int
    closed: Flag = field(default_factory=Flag)
    request: HttpRequest | None = None


class _Connections(web.Server):
    """Numbers each connection, and flags its close."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.open: dict[object, _Connection] = {}
        self._numbers = itertools.count(1)

    def connection_made(self, handler: Any, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self.open[handler] = _Connection(next(self._numbers))

    def connection_lost(self, handler: Any, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        connection = self.open.pop(handler)
        if connection.request and not connection.request.finished:
            connection.request.left_early = True
        connection.closed.set()
