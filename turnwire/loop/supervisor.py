"""The loop's side of a CLI, which runs a whole turn by itself and calls back for our tools."""

import asyncio
from collections.abc import Awaitable, Callable

from turnwire.blocks.events import BlocksWithdrawn, Event, ToolCallEnd, ToolResult, Waiting
from turnwire.classification.failure import Failure
from turnwire.loop.dispatcher import Dispatcher
from turnwire.loop.recorder import Recorder


class CliSupervisor:
    def __init__(self, dispatcher: Dispatcher, recorder: Recorder, stop: Callable[[Failure | Exception], None]) -> None:
        self._dispatcher = dispatcher
        self._recorder = recorder
        self._stop = stop
        self._calls: dict[str, asyncio.Task[ToolResult | Waiting]] = {}

    async def call_tool(self, call: ToolCallEnd) -> ToolResult:
        if call.block not in self._calls:
            self._calls[call.block] = self._dispatcher.start(call)
        result = await asyncio.shield(self._calls[call.block])
        assert isinstance(result, ToolResult), "an agent on a CLI has no tool that waits"
        if self._dispatcher.failure:
            self._stop(self._dispatcher.failure)
        return result

    async def process_started(self, pid: int) -> None:
        await self._guarded(self._recorder.process_started(pid))

    async def process_ended(self, pid: int) -> None:
        await self._guarded(self._recorder.process_ended(pid))

    def filtered(self, batch: list[Event]) -> list[Event]:
        """Our record of a call that we ran stands: the CLI can neither report its result again nor withdraw it."""
        kept: list[Event] = []
        for event in batch:
            if isinstance(event, BlocksWithdrawn):
                if blocks := [block for block in event.blocks if block not in self._calls]:
                    kept.append(BlocksWithdrawn(blocks))
            elif not (isinstance(event, ToolResult) and event.block in self._calls):
                kept.append(event)
        return kept

    async def _guarded(self, step: Awaitable[None]) -> None:
        """A recorder's error passes through the provider, and must not be taken for the provider's failure."""
        try:
            await step
        except Exception as error:
            self._stop(error)
            raise
