"""Pairs a CLI's request to run one of our tools with the call that its stream announced."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from turnwire.adapters.request import Supervisor
from turnwire.blocks.events import BlocksWithdrawn, Event, ToolCallEnd, ToolResult

PATIENCE = 60.0
"""Seconds that a request waits for its call's end, which it may overtake."""


class HostCalls:
    def __init__(self, supervisor: Supervisor | None, record: Callable[[ToolResult], None]) -> None:
        self._supervisor = supervisor
        self._record = record
        self._unclaimed: dict[str | None, ToolCallEnd] = {}
        self._announced = asyncio.Event()

    def add(self, event: Event) -> None:
        """Take note of an event that the loop has seen."""
        match event:
            case ToolCallEnd(executor="client", status="complete"):
                self._unclaimed[event.block] = event
                self._announced.set()
            case ToolResult():  # The CLI has refused the call itself.
                self._unclaimed.pop(event.block, None)
            case BlocksWithdrawn():
                for block in event.blocks:
                    self._unclaimed.pop(block, None)

    async def run(self, native_id: str | None, name: str | None, arguments: Any) -> ToolResult:
        """Have the loop run the call, once. Where the request has no native id, its name and arguments tell which."""
        call = None
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                while not (call := self._claim(native_id, name, arguments)):
                    self._announced.clear()
                    await self._announced.wait()
        if not (call and self._supervisor):
            return ToolResult(text=f"{name} did not run: the CLI's output holds no such call.", is_error=True)
        result = await self._supervisor.call_tool(call)
        self._record(result)
        return result

    def _claim(self, native_id: str | None, name: str | None, arguments: Any) -> ToolCallEnd | None:
        for call in self._unclaimed.values():
            if call.name == name and (call.id == native_id if native_id else call.input == arguments):
                return self._unclaimed.pop(call.block)
        return None
