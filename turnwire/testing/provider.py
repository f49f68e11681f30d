"""A provider that plays scripts in process: no socket and no SDK, but the real parser."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from turnwire.adapters.building.request import Request
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.provider import Provider
from turnwire.adapters.wire import built_in, wire_of
from turnwire.blocks.events import Event
from turnwire.blocks.messages import parts_of
from turnwire.classification.failure import ProviderError
from turnwire.classification.http import classify_http
from turnwire.testing.parts import Cue
from turnwire.testing.playlist import Item, Playlist
from turnwire.testing.steps import End, Send, body_of, play
from turnwire.testing.wires import api_wire


class ScriptedProvider(Playlist[Request], Provider):
    """Stands in for a model API in a test. An attempt with no script left fails, and `verify` raises for it.

    Args:
        scripts: One for each attempt, in order: a `Reply`, an `HttpError`, a `Recording` or plain text.
        always: Plays once the scripts have run out.
        dialect: The wire in which they are encoded and then parsed.
        model: The model's name. By default, a usual one for the dialect.
        options: `info`, `idle_timeout` and `progress_timeout`, as for any provider.

    Attributes:
        requests: What it was asked, with each history as it is stored.
        active: The attempts that are being read now.
    """

    takes_stored_history = takes_any_request = True

    def __init__(
        self,
        *scripts: Item[Request],
        always: Item[Request] | None = None,
        dialect: str = "anthropic",
        model: str | None = None,
        **options: Any,
    ) -> None:
        Playlist.__init__(self, *scripts, always=always)
        Provider.__init__(
            self,
            model or (api_wire(dialect).MODEL if dialect in built_in() else "scripted"),
            name="scripted",
            **options,
        )
        self.dialect = dialect
        self.wire = wire_of(dialect)
        self.requests: list[Request] = []
        self.active = 0

    def _last_message(self, request: Request) -> str:
        return "\n".join(str(part.get("text", "")) for message in request.history[-1:] for part in parts_of(message))

    async def read(self, request: Request, parser: Parser) -> AsyncGenerator[list[Event]]:
        self.requests.append(request)
        try:
            script = self.take(request)
            cue = Cue(self.dialect, self.played, self.model)
            head, steps = script.head(cue), script.steps(cue)
        except Exception as mistake:
            self.report(mistake)
            raise
        if head.status >= 400:
            raise ProviderError(classify_http(head.status, head.headers, body_of(steps)))
        self.active += 1
        try:
            async with aclosing(play(steps)) as playback:
                async for step in playback:
                    await asyncio.sleep(0)  # Other tasks run between reads, as they do on a socket.
                    if isinstance(step, Send):
                        yield parser.feed(step.data)
                    elif isinstance(step, End) and step.abrupt:
                        raise ConnectionResetError("The scripted connection was dropped.")
        finally:
            self.active -= 1
