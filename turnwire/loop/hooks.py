"""Where other code attaches to the loop: a recorder keeps a turn's events, and an observer watches its work."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from turnwire.adapters.building.request import Request
from turnwire.adapters.provider import Provider
from turnwire.blocks.events import Event, ToolCallEnd, ToolResult
from turnwire.blocks.state import TurnState

Emit = Callable[[Sequence[Event]], None]
"""Adds events to the turn: to its state, and then to its recorder."""


class Recorder(ABC):
    """Keeps a turn's events. If any method raises, the turn stops, and `Engine.run` raises that error after cleanup."""

    @abstractmethod
    def append(self, events: Sequence[Event]) -> None:
        """Take the next events. There is at least one, and the sequence is not changed afterwards."""

    async def pace(self) -> None:
        """Awaited after each batch from the provider, to hold the stream back. An abort cancels it."""
        return

    async def call_started(self, call: ToolCallEnd) -> None:
        """Awaited before a tool runs, and again when a call that waited runs with its answer."""
        return

    async def call_finished(self, result: ToolResult) -> None:
        """Awaited once the result of a started call is appended. A call that goes on to wait has no result yet."""
        return

    async def process_started(self, pid: int) -> None:
        """Awaited before the process group that `pid` leads is given any work."""
        return

    async def process_ended(self, pid: int) -> None:
        """Awaited once nothing of that group is left."""
        return


class Observer:
    """Lets a tracer watch. Each method wraps a piece of work, after which `state` says what came of it."""

    def turn(self, state: TurnState, provider: Provider, session: str | None) -> AbstractContextManager[None]:
        return nullcontext()

    def attempt(self, state: TurnState, provider: Provider, request: Request) -> AbstractContextManager[None]:
        return nullcontext()

    def call(self, state: TurnState, call: ToolCallEnd) -> AbstractContextManager[None]:
        return nullcontext()


observer = Observer()
"""The one that watches every agent and runtime in this process."""
