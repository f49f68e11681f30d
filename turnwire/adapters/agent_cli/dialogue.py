"""Our side of one run of a CLI: all that is written to its stdin."""

import asyncio
import json
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Coroutine
from contextlib import AsyncExitStack, suppress
from typing import Any, ClassVar

from turnwire.adapters.agent_cli.conversation import Opening, digest_of, mark
from turnwire.adapters.agent_cli.permission import Permit
from turnwire.adapters.agent_cli.process import CliProcess
from turnwire.adapters.building.request import Request
from turnwire.adapters.parsing.parser import Parser
from turnwire.blocks.events import BlockDelta, Event, Json, Native, ToolCallEnd, ToolResult
from turnwire.blocks.jsontext import decode_leniently
from turnwire.blocks.state import TurnState
from turnwire.classification.failure import ProviderError, provider_failure

PATIENCE = 60.0
"""Seconds that a request waits for its call's end, which it may overtake."""
STARTING = 60.0
"""Seconds in which a CLI prints its first frame. It needs no model for that, so the idle limit is far too long."""


class Dialogue(ABC):
    """A subclass speaks one CLI's protocol. When the turn is done, it ends the input and expects the exit."""

    package: ClassVar[str]
    """The npm package that installs the CLI."""
    oldest: ClassVar[str]
    """The first version that is known to keep the manual's promises."""
    process: CliProcess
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
        self._seen = TurnState()  # Of the events that the reader has seen. A call must not run before that.
        self._has_seen_more = asyncio.Event()
        self._claimed: set[str] = set()  # The calls that the CLI has asked us to run, by block.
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
        """The last events of a turn that came to its ending: the conversation's mark, in its last message."""
        homes = [block.start.message for block in self._seen.blocks.values() if not block.parent]
        return [Native(mark(self.digest(), self.opening.fixed), homes[-1])] if homes else []

    def digest(self) -> str:
        """Of the history that the CLI's conversation holds by now."""
        return digest_of([*self.request.history, *self._seen.messages()])

    async def batches(self, process: CliProcess, resources: AsyncExitStack) -> AsyncGenerator[list[Event]]:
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
        """Go on from a batch that the reader has seen."""
        self._record(batch)
        self.respond([line for event in batch if (line := _line_of(event))])

    def _record(self, events: list[Event]) -> None:
        for event in events:
            is_echo = isinstance(event, ToolResult) and event.block in self._seen.results  # The loop drops it too.
            if not (is_echo or isinstance(event, BlockDelta)):
                self._seen.extend([event])
                self._has_seen_more.set()

    async def run_call(self, native_id: str | None, name: str | None, arguments: Any) -> ToolResult:
        """Have the loop run the call that the CLI asks for, once its stream has announced it, and only once."""
        call = None
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                while not (call := self._claim(native_id, name, arguments)):
                    self._has_seen_more.clear()
                    await self._has_seen_more.wait()
        if not (call and self.request.supervisor):
            return ToolResult(text=f"{name} did not run: the CLI's output holds no such call.", is_error=True)
        result = await self.request.supervisor.call_tool(call)
        self._record([result])
        return result

    def _claim(self, native_id: str | None, name: str | None, arguments: Any) -> ToolCallEnd | None:
        """Where the CLI's request has no native id, its name and arguments tell which call it means."""
        for block, call in self._seen.open_calls.items():
            is_meant = call.name == name and (call.id == native_id if native_id else call.input == arguments)
            if is_meant and call.status == "complete" and block not in self._claimed:
                self._claimed.add(block)
                return call
        return None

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
