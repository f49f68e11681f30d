"""A syrupy extension that writes events as a few short lines.

Ids, deltas, list prices and the providers' own data are left out, so a snapshot changes only when the meaning does.
"""

import re
from collections.abc import Sequence
from typing import Any

from turnwire.adapters.wire import built_in
from turnwire.blocks.events import (
    AttemptEnd,
    AttemptStart,
    AttemptUpdate,
    BaseEvent,
    BlockDelta,
    BlockEnd,
    BlockStart,
    BlocksWithdrawn,
    Json,
    MessageEnd,
    MessageStart,
    Native,
    Notice,
    StreamEnd,
    ToolCallEnd,
    ToolProgress,
    ToolResult,
    TurnEnd,
    to_dict,
)
from turnwire.extras import needs_extra

with needs_extra("testing"):
    from syrupy.extensions.amber import AmberSnapshotExtension

_UNSTABLE = {"type", "block", "message", "id", "native_id", "request_id", "previous", "conversation", "issuer"}
_NOISE = {"native", "dialect", "native_stop", "data", "answers", "known_cost_usd", "is_json", "denied", "callers_error"}
_LEFT_OUT = (BlockStart, BlockDelta, AttemptStart, AttemptUpdate, AttemptEnd)


class EventSnapshot(AmberSnapshotExtension):
    """Stores a list of events in a syrupy snapshot as short lines. The `event_snapshot` fixture uses it."""

    def serialize(self, data: Any, **options: Any) -> str:
        """Write `data` for the snapshot. Anything but a list of events is written by syrupy, with its `options`."""
        if data and isinstance(data, list | tuple) and all(isinstance(event, BaseEvent) for event in data):
            return snapshot_text(data)
        return super().serialize(data, **options)


def snapshot_text(events: Sequence[BaseEvent]) -> str:
    """One line for each event but attempts, and blocks' starts and deltas. Blocks are numbered as they start."""
    starts = [event.block for event in events if isinstance(event, BlockStart)]
    numbers = {block: f"#{number}" for number, block in enumerate(starts, 1)}
    hidden = _UNSTABLE | _NOISE | ({"cost_usd"} if any(map(_shows_a_list_price, events)) else set())
    return "\n".join(_line(event, numbers, hidden) for event in events if not isinstance(event, _LEFT_OUT))


def _shows_a_list_price(event: BaseEvent) -> bool:
    """Whether the cost may follow a price list, which changes. The Claude CLI states its own, with its total usage."""
    if isinstance(event, MessageStart):
        return event.dialect != "claude-cli" and event.dialect in built_in()
    return isinstance(event, AttemptEnd) and event.cost_usd is not None and not event.usage


def _line(event: BaseEvent, numbers: dict[str, str], hidden: set[str]) -> str:
    def number(block: str | None) -> str:
        return numbers.get(block or "", "#?")

    facts = {key: value for key, value in to_dict(event).items() if key not in hidden}
    words = [event.type]
    match event:
        case MessageStart(parent=str(parent)):
            words += ["under", number(facts.pop("parent", parent))]
        case BlockEnd():
            words = [f"  {number(event.block)} {event.kind}", *_block(event, facts)]
        case ToolResult():
            words = [f"  {number(event.block)} result", repr(facts.pop("text"))]
        case ToolProgress():
            words = [f"  {number(event.block)} progress", repr(event.data)]
        case BlocksWithdrawn():
            words += map(number, facts.pop("blocks"))
        case Notice():  # Its numbers are delays and byte counts, which differ from run to run.
            words.append(repr(re.sub(r"\d+(\.\d+)?", "N", facts.pop("text"))))
        case Native(data={"type": str(kind)} | {"method": str(kind)}):
            words.append(repr(kind))
        case MessageEnd() | StreamEnd() | TurnEnd():
            facts |= {name: count for name, count in facts.pop("usage", {}).items() if count and name != "native"}
            if failure := facts.pop("failure", None):
                words.append(failure["code"])
            words += (f"{number(wait['block'])} waits for {wait['kind']}" for wait in facts.pop("waiting", ()))
    return " ".join([*words, *(key if value is True else f"{key}={value!r}" for key, value in facts.items())])


def _block(end: BlockEnd, facts: Json) -> list[str]:
    """The block's words, which are taken out of `facts`."""
    words = [repr(facts.pop("text"))]
    if isinstance(end, ToolCallEnd):
        # Parsed arguments read the same however the provider spaced them.
        words = [str(facts.pop("name", None)), repr(facts.pop("input", end.text))]
        words += ["by provider"] if facts.pop("executor") == "provider" else []
    return words + (["cut"] if facts.pop("status") == "cut" else [])
