"""The checkpoint that a CLI leaves in a history, and the calls at which it says that the CLI waits."""

from typing import Any, NamedTuple

from turnwire.blocks.events import Json, ToolCallEnd
from turnwire.blocks.messages import History, Message, ResultPart, call_end, calls_of, parts_of

CHECKPOINT = "turnwire.checkpoint"
"""The type of its native part. Stored histories hold this name."""


class MidTurn(NamedTuple):
    """The end of a history that stops in the middle of a CLI's turn."""

    checkpoint: Json
    end: int
    """How many messages there are up to the one with the checkpoint. Only results and the user's words follow."""
    calls: list[tuple[ToolCallEnd, ResultPart | None]]
    """Those for which the CLI had no result, each with the one that the history has for it by now."""

    @property
    def open_calls(self) -> list[ToolCallEnd]:
        return [call for call, result in self.calls if not result]


def checkpoint_of(message: Message) -> Json:
    """The data of a message's checkpoint, which is empty if it has none."""
    for part in parts_of(message) if message.get("content") else ():
        match part:
            case {"type": "native", "data": dict(data)} if data.get("type") == CHECKPOINT:
                return data
    return {}


def mid_turn_of(history: History) -> MidTurn | None:
    end = len(history)
    while end and history[end - 1]["role"] != "assistant":
        end -= 1
    checkpoint = checkpoint_of(history[end - 1]) if end else {}
    match checkpoint:
        case {"replies": int(replies), "answered": list(answered)} if replies > 0:
            start = [place for place in range(end) if history[place]["role"] == "assistant"][-replies:][0]
        case _:
            return None
    parts: list[Any] = [part for message in history[start:] for part in parts_of(message)]
    results = {part.get("block") or part.get("id"): part for part in parts if part["type"] == "tool_result"}
    known = {part.get("block") for each in history[start:end] for part in parts_of(each) if "result" in part["type"]}
    calls = [
        (call_end(part), results.get(part["block"]) or results.get(part.get("id", "")))
        for message in history[start:end]
        for part in calls_of(message)
        if "block" in part and part.get("status") != "cut" and not (part["block"] in known or part["block"] in answered)
    ]
    return MidTurn(checkpoint, end, calls)
