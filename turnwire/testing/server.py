"""A loopback HTTP server that plays scripts to any client."""

from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from turnwire.adapters import registry
from turnwire.adapters.provider import Provider
from turnwire.testing.burst import burst_of, repeated
from turnwire.testing.exchange import HttpPlaylist, HttpRequest
from turnwire.testing.loopback import Connection, Loopback, Rest
from turnwire.testing.parts import Cue
from turnwire.testing.playlist import Item
from turnwire.testing.script import ResponseHead, Script
from turnwire.testing.steps import End, Send, Step, play

_KEY = "test-key"
_DIALECT_PREFIXES = ("anthropic", "openai", "openai-chat", "gemini")
"""With a `base_url`, these reach any server that speaks their dialect."""


class ReplayServer(HttpPlaylist):
    """Stands in for a model API on a loopback port, from the moment that it is made. Point any client at `url`.

    A script is encoded in the dialect that the request's path names.

    Args:
        *scripts: What to play, once each and in order. A string is a reply's text, bytes and paths are recordings, and
            a function is given the `HttpRequest` and returns any of these.
        always: What to play for ever after those. Without it, one request too many is an error.
        port: The port to listen on. By default, a free one.
        strict: Refuse what the real API would, with its own error and without using a script. See `check_request`.
        window: Refuse a request of more tokens than this, at 4 bytes each, with the API's overflow error.
        vendor: Whose rules hold, such as `groq`. By default, the dialect's maker's. A provider from
            `provider` whose prefix names a vendor is held to that one's.

    Attributes:
        requests: Every request for a reply, in order of arrival.
        on_request: Called with every request, on the server's thread, once its answer has been chosen.
        counted: Every request for a count of tokens. Those use no script.
    """

    def __init__(
        self,
        *scripts: Item[HttpRequest],
        always: Item[HttpRequest] | None = None,
        port: int = 0,
        strict: bool = False,
        window: int | None = None,
        vendor: str | None = None,
    ) -> None:
        super().__init__(*scripts, always=always, strict=strict, window=window, vendor=vendor)
        self._prefixes: dict[str | None, str] = {}
        """The prefix of the first provider that it made for each model."""
        self.requests: list[HttpRequest] = []
        self.on_request: Callable[[HttpRequest], None] = lambda request: None
        self._loopback = Loopback(self._respond, port)
        self.url = self._loopback.url

    @property
    def port(self) -> int:
        """The port that it listens on."""
        return int(self.url.rpartition(":")[2])

    def provider(self, spec: str = "anthropic:test-model", **options: Any) -> Provider:
        """Make a provider that talks to this server. `spec` and `options` are those of `tw.provider`."""
        prefix, _, model = spec.partition(":")
        # A request shows only its model, so a second vendor of one model is told apart by its key.
        is_second = self._prefixes.setdefault(model, prefix) != prefix and (self.strict or self.window is not None)
        key = f"{_KEY}:{prefix}" if is_second else _KEY
        return registry.provider(spec, **{"base_url": self.url, "api_key": key, **options})

    def close(self) -> None:
        """Stop listening, and drop every connection."""
        self._loopback.close()

    def _vendor_of(self, request: HttpRequest) -> str | None:
        keyed = (value.partition(f"{_KEY}:")[2] for value in request.headers.values())
        prefix = next(filter(None, keyed), None) or self._prefixes.get(request.model)
        return prefix if prefix and prefix not in _DIALECT_PREFIXES else super()._vendor_of(request)

    def _respond(self, request: HttpRequest, client: Connection) -> Rest | None:
        if request.dialect:
            self.requests.append(request)
        head, steps = self._answer(request)
        request.status = head.status
        self.on_request(request)
        if burst := burst_of(steps):
            client.send(head.status, head.headers.items(), burst.data)
            return None
        client.begin(head.status, head.headers.items())
        return _play_to(client, steps)

    def _response(self, script: Script, cue: Cue) -> tuple[ResponseHead, list[Step]]:
        # A strict server reads its own replies, for their signatures.
        return (None if self.strict else repeated(script, cue)) or super()._response(script, cue)


async def _play_to(client: Connection, steps: list[Step]) -> None:
    async with aclosing(play(steps)) as playback:
        async for step in playback:
            if isinstance(step, Send):
                await client.write(step.data)
            elif isinstance(step, End) and step.abrupt:
                client.drop()
