"""The provider protocol. A provider says how to get bytes and how to parse them; the rest is shared."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Generator, Sequence
from contextlib import aclosing, closing
from typing import Self, Unpack

from turnwire.adapters import blocking
from turnwire.adapters.attempt import Attempt
from turnwire.adapters.parser import Parser
from turnwire.adapters.request import HasSpec, Request, Settings, ToolSpec, sort_tools
from turnwire.blocks.events import Event, Json
from turnwire.blocks.messages import History
from turnwire.classification.exceptions import classify
from turnwire.classification.failure import Failure


class Provider(ABC):
    """A model behind one wire. `tw.provider("NAME:MODEL", **options)` calls `cls(MODEL, name=NAME, **options)`."""

    is_cli = False
    """One attempt is a whole turn, with tools that the provider runs. It is never retried and cannot wait."""
    enforces_cost = False
    """It can stop at a limit in dollars, so an agent on it may have a cost budget."""

    def __init__(
        self, model: str, *, name: str, idle_timeout: float | None = 600, progress_timeout: float | None = 1800
    ) -> None:
        self.model = model
        self.name = name
        self.idle_timeout = idle_timeout
        """Seconds without a byte, after which an attempt fails."""
        self.progress_timeout = progress_timeout
        """Seconds without an event. Keep-alives do not reset it."""

    @abstractmethod
    def parser(self, prefix: str) -> Parser:
        """A new parser for one attempt."""

    @abstractmethod
    def read(self, request: Request, parser: Parser) -> AsyncGenerator[list[Event]]:
        """Send the request, and yield `parser.feed(chunk)` for each chunk of the reply, even if that is empty.

        Raise to fail: a `ProviderError`, or whatever the transport raised. Do not close the parser.
        """

    def classify(self, error: Exception) -> Failure:
        """The failure for an exception that `read` raised."""
        return classify(error, vendor=self.name)

    def secrets(self) -> Sequence[str]:
        """The keys that must never appear in a failure."""
        return ()

    async def stream(
        self, history: str | History, *, tools: Sequence[ToolSpec | HasSpec | Json] = (), **settings: Unpack[Settings]
    ) -> AsyncGenerator[Event]:
        """Make one attempt and run no tool. A failure comes in `stream.end`."""
        async with aclosing(Attempt(self, _request(history, tools, settings)).batches()) as batches:
            async for batch in batches:
                for event in batch:
                    yield event

    def stream_sync(
        self, history: str | History, *, tools: Sequence[ToolSpec | HasSpec | Json] = (), **settings: Unpack[Settings]
    ) -> Generator[Event]:
        """`stream` for code that has no event loop."""
        with closing(blocking.iterate(Attempt(self, _request(history, tools, settings)).batches())) as batches:
            for batch in batches:
                yield from batch

    async def aclose(self) -> None:  # noqa: B027 (most providers hold nothing between attempts)
        """Release connections. The provider can still be used, and opens new ones."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<provider {self.name}:{self.model}>"


def _request(history: str | History, tools: Sequence[ToolSpec | HasSpec | Json], settings: Settings) -> Request:
    if unknown := sorted(settings.keys() - Request.__dataclass_fields__.keys()):
        raise TypeError(f"A stream has no setting {unknown[0]!r}. A field of the wire's own goes in extra_body.")
    if isinstance(history, str):
        history = [{"role": "user", "content": history}]
    specs, native_tools = sort_tools(tools)
    return Request(history=history, tools=specs, native_tools=native_tools, **settings)
