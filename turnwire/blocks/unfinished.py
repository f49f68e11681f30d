"""Closing what a run of events left open, when its tracker is gone: a reader left early, or a process died."""

from collections.abc import Iterable

from turnwire.blocks.events import (
    BLOCK_EVENTS,
    BlockDelta,
    BlockEnd,
    BlockStart,
    Event,
    MessageEnd,
    MessageStart,
    ToolCallEnd,
    ToolCallStart,
)
from turnwire.blocks.jsontext import input_of


def closing_events(events: Iterable[Event]) -> list[Event]:
    """A `cut` end for each open block, with what had arrived, then an end for each open message."""
    blocks: dict[str, tuple[BlockStart, list[str]]] = {}
    messages: dict[str, MessageEnd] = {}
    for event in events:
        if isinstance(event, BlockDelta):
            if event.block in blocks:
                blocks[event.block][1].append(event.delta)
        elif isinstance(event, BlockStart):
            blocks[event.block] = event, []
        elif isinstance(event, BlockEnd):
            blocks.pop(event.block, None)
        elif isinstance(event, MessageStart):
            messages[event.message] = MessageEnd(event.message)
        elif isinstance(event, MessageEnd):
            messages.pop(event.message, None)
    return [*(_cut(start, "".join(deltas)) for start, deltas in blocks.values()), *messages.values()]


def _cut(start: BlockStart, text: str) -> Event:
    if not isinstance(start, ToolCallStart):
        return BLOCK_EVENTS[start.kind].end(start.block, text, "cut")
    executor, input = start.executor or "client", input_of(text, "cut")
    return ToolCallEnd(start.block, text, "cut", id=start.id, name=start.name, executor=executor, input=input)
