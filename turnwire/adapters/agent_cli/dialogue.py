"""Our side of one run of a CLI: all that is written to its stdin."""

import asyncio
import json
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Coroutine
from contextlib import AsyncExitStack, suppress
from typing import Any, ClassVar

from turnwire.adapters.agent_cli.conversation import Checkpoint, Opening
from turnwire.adapters.agent_cli.host_calls import HostCalls
from turnwire.adapters.agent_cli.permission import Permit
from turnwire.adapters.parser import Parser
from turnwire.adapters.process import Process
from turnwire.adapters.request import Request
from turnwire.blocks.events import Event, Json, Native
from turnwire.blocks.jsontext import decode_leniently
from turnwire.classification.failure import ProviderError, provider_failure

STARTING = 60.0
"""Seconds in which a CLI prints its first frame. It needs no model for that, so the idle limit is far too long."""


class Dialogue(ABC):
    """A subclass speaks one CLI's protocol. When the turn is done, it ends the input and expects the exit."""

    package: ClassVar[str]
    """The npm package that installs the CLI."""
    oldest: ClassVar[str]
    """The first version that is known to keep the manual's promises."""
    process: Process
    """Set by `batches`."""

    def __init__(self, request: Request, opening: Opening, parser: Parser, permit: Permit | None) -> None:
        """Raise ValueError for a prompt that the CLI cannot take."""
        self.request = request
        self.opening = opening
        self.parser = parser
        self.permit = permit
        self.began = False
        """The CLI has printed a frame."""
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

    def check_version(self, reported: object) -> None:
        """Refuse a CLI that says it is too old. Call this before it gets the prompt."""
        version = re.search(r"\d+\.\d+\.\d+", reported) if isinstance(reported, str) else None
        if version and _numbers(version[0]) < _numbers(self.oldest):
            raise self.too_old(f"version {version[0]}")

    def too_old(self, which: str) -> ProviderError:
        message = f"{self.package} must be {self.oldest} or later, but this is {which}. "
        return ProviderError(provider_failure("PROVIDER_NOT_FOUND", f"{message}Run `npm install -g {self.package}`."))

    def conclude(self) -> list[Event]:
        """What can be said only once the output is over."""
        return []

    def finish(self) -> list[Event]:
        """The last events of a turn that came to its ending."""
        return self.checkpoint.events()

    async def batches(self, process: Process, resources: AsyncExitStack) -> AsyncGenerator[list[Event]]:
        """The turn's events, without the protocol's own lines."""
        self.process = process
        try:
            await self.begin(resources)
            self.spawn(self._await_beginning())
            while (lines := await process.read()) is not None:
                self.began = self.began or lines.startswith(b"{") or b"\n{" in lines
                if process.at_end and frame_in(lines.rpartition(b"\n")[2]):  # It lacks only its line break.
                    lines += b"\n"
                batch = self.feed(lines)
                yield [event for event in batch if not ((line := _line_of(event)) and self.is_control(line))]
                self._delivered(batch)
            if batch := self.conclude():
                yield batch
                self._delivered(batch)
        finally:
            self.closed = True
            for task in self._tasks:
                task.cancel()

    def _delivered(self, batch: list[Event]) -> None:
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

    async def _await_beginning(self) -> None:
        await asyncio.sleep(STARTING)
        if not self.began:
            message = f"The CLI did not answer `initialize` within {STARTING:g} seconds."
            raise ProviderError(provider_failure("PROVIDER_TIMEOUT", message, native={"stderr": self.process.stderr}))


def frame_in(line: bytes) -> Json:
    """The JSON object on a line, which is empty if the line holds anything else."""
    with suppress(ValueError, RecursionError):
        if isinstance(frame := decode_leniently(line), dict):
            return frame
    return {}


def _numbers(version: str) -> list[int]:
    return [int(number) for number in version.split(".")]


def _line_of(event: Event) -> Json | None:
    return event.data if isinstance(event, Native) and not event.message and isinstance(event.data, dict) else None
