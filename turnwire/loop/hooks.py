"""Where other code attaches to the loop: hooks shape its requests and calls, a recorder keeps, an observer watches."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from turnwire.adapters.building.request import Request
from turnwire.adapters.provider import Attempt, Provider
from turnwire.blocks.events import Event, Json, ToolCallEnd, ToolResult, Usage
from turnwire.blocks.jsontext import encodable
from turnwire.blocks.messages import History, Message, copy_of
from turnwire.blocks.state import TurnState
from turnwire.classification.failure import Failure, aborted
from turnwire.loop.tools import Call, Tool

Emit = Callable[[Sequence[Event]], None]
"""Adds events to the turn: to its state, and then to its recorder."""


class Abort(Exception):
    """Ends the turn as `caller-abort`, with no retry and no fallback. Raise it in a hook or a tool, with the reason."""

    @staticmethod
    def within(error: BaseException) -> "Abort | None":
        """Find the abort that an `error` is, or that it holds as a task group's does."""
        if isinstance(error, BaseExceptionGroup):
            return next(filter(None, map(Abort.within, error.exceptions)), None)
        return error if isinstance(error, Abort) else None

    @property
    def failure(self) -> Failure:
        """The turn's failure, whose message is the reason."""
        return aborted(encodable(str(self))) if str(self) else aborted()


class Hop:
    """Holds a request that is about to be made. What `before_hop` changes here holds for that request alone.

    Attributes:
        history: The context: the conversation as the model is about to get it. It is a copy.
        system: The system text.
        tools: The tools on offer. One that is taken out cannot be called.
        provider: The model that is to be asked.
        context: What the turn was given as its context.
        session: The session's id, on a runtime.
        number: Which hop of the turn it is, from 1.
        usage: The tokens that the turn has used so far.
        is_summary: `history` is an old part of the context, on its way to be summarised.
    """

    def __init__(
        self,
        history: History,
        system: str | None,
        tools: list[Tool | Json],
        provider: Provider,
        context: Any,
        session: str | None,
        number: int,
        usage: Usage,
        is_summary: bool,
    ) -> None:
        self.history: list[Message] = copy_of(history)
        self.system = system
        self.tools = tools
        self.provider = provider
        self.context = context
        self.session = session
        self.number = number
        self.usage = usage
        self.is_summary = is_summary


BeforeHop = Callable[[Hop], Awaitable[object] | None]
"""A hook that may change a request, or raise `Abort`."""
AroundCall = Callable[[Call, Callable[[], Awaitable[Any]]], Any]
"""A hook that gets a call and the means to run it. What it gives is the call's result."""


class Recorder(ABC):
    """Keeps a turn's events. If any method raises, the turn stops, and `Engine.run` raises that error after cleanup."""

    @abstractmethod
    def append(self, events: Sequence[Event]) -> None:
        """Take the next events. There is at least one, and the sequence is not changed afterwards."""

    async def pace(self) -> None:
        """Awaited after each batch from the provider, to hold the stream back. An abort cancels it."""
        return

    async def commit(self) -> None:
        """Awaited before a CLI is let go on, since what has been appended must then outlast a crash."""
        return

    async def steer(self, emit: Emit) -> None:
        """Awaited before a hop, to `emit` the messages that the user has sent meanwhile. An abort cancels it."""
        return

    async def call_started(self, call: ToolCallEnd) -> None:
        """Awaited before a tool runs, and again when a call that waited runs with its answer."""
        return

    async def call_finished(self, result: ToolResult) -> None:
        """Awaited once the result of a started call is appended, or if it goes on to wait while others still run."""
        return

    def conversation_used(self, provider: Provider, id: str) -> None:
        """Called when a CLI names the conversation that it stores, and again when its attempt has ended."""
        return

    async def process_started(self, pid: int) -> None:
        """Awaited before the process group that `pid` leads is given any work."""
        return

    async def process_ended(self, pid: int) -> None:
        """Awaited once nothing of that group is left, or it is held for a later turn."""
        return


class Observer:
    """Lets a tracer watch. Each method wraps a piece of work, after which `state` says what came of it."""

    def turn(self, state: TurnState, provider: Provider, session: str | None) -> AbstractContextManager[None]:
        return nullcontext()

    def attempt(
        self, state: TurnState, provider: Provider, request: Request, attempt: Attempt
    ) -> AbstractContextManager[None]:
        return nullcontext()

    def call(self, state: TurnState, call: ToolCallEnd, tool: Tool) -> AbstractContextManager[None]:
        return nullcontext()


observer = Observer()
"""The one that watches every agent and runtime in this process."""
