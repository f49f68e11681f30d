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
    """Stands in for a model API on a loopback port, from the moment that it is made. Point any client at `url`.

    A script is encoded in the dialect that the request's path names.

    Args:
        *scripts: What to play, once each and in order. A string is a reply's text, bytes and paths are recordings, and
            a function is given the `HttpRequest` and returns any of these.
        always: What to play for ever after those. Without it, one request too many is an error.
        port: The port to listen on. By default, a free one.
    """

    def __init__(self, *scripts: Item[HttpRequest], always: Item[HttpRequest] | None = None, port: int = 0) -> None:
        super().__init__(*scripts, always=always)
        self.requests: list[HttpRequest] = []
        """Every request for a reply, in order of arrival."""
        self._loopback = Loopback(self._respond, port)
        self.url = self._loopback.url

    @property
    def port(self) -> int:
        """The port that it listens on."""
        return int(self.url.rpartition(":")[2])

    def provider(self, spec: str = "anthropic:test-model", **options: Any) -> Provider:
        """Make a provider that talks to this server. `spec` and `options` are those of `tw.provider`."""
        return registry.provider(spec, **{"base_url": self.url, "api_key": "test-key", **options})

    def close(self) -> None:
        """Stop listening, and drop every connection."""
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
