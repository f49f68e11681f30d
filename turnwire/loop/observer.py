"""Where a tracer can watch the loop. By default nothing does."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from turnwire.adapters.provider import Provider
from turnwire.adapters.request import Request
from turnwire.blocks.events import Event, ToolCallEnd

if TYPE_CHECKING:
    from turnwire.loop.agent import Agent


class Observer:
    """Each method wraps a piece of work, and gives a list in which the loop puts what came of it."""

    def turn(self, agent: "Agent", session: str | None) -> AbstractContextManager[list[Event]]:
        """The list gets the `turn.end`."""
        return nullcontext([])

    def attempt(self, provider: Provider, request: Request) -> AbstractContextManager[list[Event]]:
        """The list gets every event but the deltas."""
        return nullcontext([])

    def call(self, call: ToolCallEnd) -> AbstractContextManager[list[Event]]:
        """The list gets the result, unless the call goes on to wait."""
        return nullcontext([])


current = Observer()
