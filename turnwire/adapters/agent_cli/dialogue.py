"""Our side of one run of a CLI: all that is written to its stdin."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from typing import Any

from turnwire.adapters.agent_cli.conversation import Checkpoint, Opening
from turnwire.adapters.agent_cli.host_calls import HostCalls
from turnwire.adapters.agent_cli.permission import Permit
from turnwire.adapters.parser import Parser
from turnwire.adapters.process import Process
from turnwire.adapters.request import Request
from turnwire.blocks.events import Event, Json, Native


class Dialogue(ABC):
    """A subclass speaks one CLI's protocol, and calls `process.end_input()` when the turn needs nothing more."""

    process: Process
    """Set before `begin`."""

    def __init__(self, request: Request, opening: Opening, parser: Parser, permit: Permit | None) -> None:
        """Raise ValueError for a prompt that the CLI cannot take."""
        self.request = request
        self.opening = opening
        self.parser = parser
        self.permit = permit
        self.closed = False
        self.checkpoint = Checkpoint(request.history, opening.fixed)
        self.calls = HostCalls(request.supervisor, self.checkpoint.add)
        self._tasks: set[asyncio.Task[None]] = set()

    @abstractmethod
    async def begin(self, resources: AsyncExitStack) -> None:
        """Start the turn. `resources` are released once the process is gone."""

    @abstractmethod
    def feed(self, lines: bytes) -> list[Event]:
        """Parse output. This is the place to raise `ConversationGone`, before the parser takes it for a failure."""

    @abstractmethod
    def is_control(self, line: Json) -> bool:
        """Whether this `native` line belongs to the protocol, and is kept from the reader."""

    @abstractmethod
    def respond(self, lines: list[Json]) -> None:
        """Act on the `native` lines of a batch, control or not. There may be none."""

    def finish(self) -> list[Event]:
        """The last events of a turn that came to its ending."""
        return self.checkpoint.events()

    def for_reader(self, batch: list[Event]) -> list[Event]:
        return [event for event in batch if not ((line := _line_of(event)) and self.is_control(line))]

    def delivered(self, batch: list[Event]) -> None:
        """Go on from a batch that the reader has seen. A call must not run before that."""
        for event in batch:
            self.checkpoint.add(event)
            self.calls.add(event)
        self.respond([line for event in batch if (line := _line_of(event))])

    def send(self, line: Json) -> None:
        self.process.write(json.dumps(line).encode() + b"\n")

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Do this while the reading goes on. If it raises, the attempt fails."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.process.fail(error)

    def close(self) -> None:
        self.closed = True
        for task in self._tasks:
            task.cancel()


def _line_of(event: Event) -> Json | None:
    return event.data if isinstance(event, Native) and not event.message and isinstance(event.data, dict) else None
