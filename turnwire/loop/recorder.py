"""Where a turn's events go."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from turnwire.blocks.events import Event, ToolCallEnd, ToolResult


class Recorder(ABC):
    """If any method raises, the turn stops, and `Execution.run` raises that error once it has cleaned up."""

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
