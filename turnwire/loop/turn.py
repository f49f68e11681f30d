"""A turn as its caller holds it."""

import asyncio
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, Generic, Self

from turnwire.blocks.context import detached_history
from turnwire.blocks.events import Event, TurnStart, Waiting, detached
from turnwire.blocks.messages import History
from turnwire.blocks.retry import opening_events
from turnwire.classification.failure import aborted
from turnwire.loop.engine import AgentSetup, Engine
from turnwire.loop.hooks import Recorder
from turnwire.loop.limits import Halt
from turnwire.loop.outcome import Outcome, Output


class Turn(ABC, Generic[Output]):
    """Lets you follow, abort and await one running turn. Leaving its `async with` before the ending aborts it.

    Iterate it with `async for` to get its events.

    Attributes:
        id: The turn's id.
    """

    id: str
    _output: type | None = None

    @abstractmethod
    def __aiter__(self) -> AsyncIterator[Event]:
        """The events from `turn.start` to `turn.end`, as often as they are asked for."""

    @abstractmethod
    def abort(self) -> None:
        """Stop the turn, from any thread. After its ending this does nothing."""

    @abstractmethod
    async def outcome(self) -> Outcome[Output]:
        """Wait for the ending. A failure is a value on the outcome."""

    async def outputs(self) -> AsyncIterator[Output]:
        """Yield the structured answer each time that it grows, with None for a model's fields that have yet to come.

        These are not checked, and a retry or a correction starts them afresh. If the turn succeeds, the last
        is its checked output.
        """
        if self._output is None:
            raise TypeError("This turn's agent has no output= type.")
        from turnwire.loop.partial import partial_outputs

        async for value in partial_outputs(self, self._output):
            yield value
        if (output := (await self.outcome()).output) is not None:
            yield output

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.abort()
        await self.outcome()


class _Memory(Recorder):
    def __init__(self, start: TurnStart) -> None:
        self.events: list[Event] = opening_events(start)
        self.changed = asyncio.Event()
        self._is_read = False
        self._batches = 0

    def append(self, events: Sequence[Event]) -> None:
        self.events += events
        self.changed.set()

    async def pace(self) -> None:
        # Readers see each batch, and may abort, before the loop acts on it. Other tasks need a turn only now and then.
        self._batches += 1
        if self._is_read or self._batches % 16 == 1:
            await asyncio.sleep(0)

    async def follow(self, task: asyncio.Task[Outcome]) -> AsyncIterator[Event]:
        self._is_read, seen = True, 0
        while seen < len(self.events) or not task.done():
            if seen == len(self.events):
                self.changed.clear()
                await self.changed.wait()
            batch, seen = self.events[seen:], len(self.events)
            for event in batch:
                yield detached(event)
        task.result()


class LocalTurn(Turn):
    """A turn that is kept in memory. It runs from the moment that it is made."""

    def __init__(
        self, agent: AgentSetup, start: TurnStart, history: History, context: Any, waiting: Sequence[Waiting] = ()
    ) -> None:
        self.id = os.urandom(12).hex()
        self._output = agent.output
        self._thread = threading.get_ident()
        self._memory, self._halt = _Memory(start), Halt()
        engine = Engine(agent, self._memory, self._halt, start, history=history, waiting=waiting, context=context)
        self._task = asyncio.create_task(
            self._run(
                engine,
                partial(Outcome, history, engine.state, agent.output, context, asked=waiting, copy=detached_history),
            )
        )
        changed = self._memory.changed
        self._task.add_done_callback(lambda _: changed.set())

    async def _run(self, engine: Engine, outcome: Callable[..., Outcome]) -> Outcome:
        began = monotonic()
        self._memory.append([await engine.run()])
        return outcome(seconds=monotonic() - began)

    def __aiter__(self) -> AsyncIterator[Event]:
        return self._memory.follow(self._task)

    def abort(self) -> None:
        if threading.get_ident() == self._thread:
            self._halt.stop(aborted())
        else:
            with suppress(RuntimeError):  # The loop has closed, so the turn is over.
                self._task.get_loop().call_soon_threadsafe(self._halt.stop, aborted())

    async def outcome(self) -> Outcome:
        return await asyncio.shield(self._task)
