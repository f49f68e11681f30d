"""A loopback HTTP server that plays scripts to any client."""

from contextlib import aclosing
from typing import Any

from aiohttp import web

from turnwire.adapters import registry
from turnwire.adapters.provider import Provider
from turnwire.testing.exchange import HttpRequest, answer
from turnwire.testing.loopback import Loopback, drop
from turnwire.testing.playlist import Item, Playlist
from turnwire.testing.steps import End, Send, play


class ReplayServer(Playlist[HttpRequest]):
    """Listens from the moment that it is made. A script is encoded in the dialect that the request's path names."""

    def __init__(self, *scripts: Item[HttpRequest], always: Item[HttpRequest] | None = None, port: int = 0) -> None:
        super().__init__(*scripts, always=always)
        self.requests: list[HttpRequest] = []
        """Every request for a reply, in order of arrival."""
        self._loopback = Loopback(self._respond, port)
        self.url = self._loopback.url

    @property
    def port(self) -> int:
        return int(self.url.rpartition(":")[2])

    def provider(self, spec: str = "anthropic:test-model", **options: Any) -> Provider:
        """A turnwire provider that talks to this server."""
        return registry.provider(spec, **{"base_url": self.url, "api_key": "test-key", **options})

    def close(self) -> None:
        self._loopback.close()

    async def _respond(self, request: HttpRequest, incoming: web.BaseRequest) -> web.StreamResponse:
        if request.dialect:
            self.requests.append(request)
        head, steps = answer(self, request)
        response = web.StreamResponse(status=head.status, headers=head.headers)
        await response.prepare(incoming)
        async with aclosing(play(steps)) as playback:
            async for step in playback:
                if isinstance(step, Send):
                    await response.write(step.data)
                elif isinstance(step, End) and step.abrupt:
                    drop(incoming)
        return response
