"""What the loop knows of its turn. Every event passes through here on its way to the recorder."""

from collections.abc import Sequence

from turnwire.blocks.events import (
    BlockDelta,
    BlocksWithdrawn,
    Event,
    MessageEnd,
    StreamEnd,
    ToolCallEnd,
    ToolResult,
    Usage,
)
from turnwire.blocks.fold import fold
from turnwire.blocks.messages import History, Message, parts_of
from turnwire.loop.recorder import Recorder


class Transcript:
    def __init__(self, recorder: Recorder, history: History) -> None:
        self._recorder = recorder
        self._history = list(history)
        self._unfolded: list[Event] = []
        self._usage_before_attempt: Usage | None = None
        self.usage: Usage | None = None
        self.cost_usd: float | None = None
        self.open_calls: dict[str, ToolCallEnd] = {}
        """The calls that are ours to run and have no result yet, by block."""
        self.round = 0
        """Goes up when the model calls a tool after it was given a result."""
        self._answered = True

    @property
    def tokens(self) -> int:
        return self.usage.total_tokens if self.usage else 0

    def emit(self, events: Sequence[Event]) -> list[Event]:
        """Record the events, all but a closing `stream.end`. Returns those that are not deltas."""
        outline: list[Event] = [event for event in events if not isinstance(event, BlockDelta)]
        for event in outline:
            self.note(event)
        if outline and isinstance(outline[-1], StreamEnd):
            events = events[:-1]
        if events:
            self._recorder.append(events)
        return outline

    def note(self, event: Event) -> None:
        """Take an event into account without recording it."""
        self._unfolded.append(event)
        match event:
            case ToolCallEnd(executor="client"):
                self.open_calls[event.block] = event
                if self._answered:
                    self.round += 1
                    self._answered = False
            case ToolResult(block=str(block)):
                self.open_calls.pop(block, None)
                self._answered = True
            case BlocksWithdrawn():
                for block in event.blocks:
                    self.open_calls.pop(block, None)
            case MessageEnd(usage=Usage() as usage):
                self.usage = (self.usage or Usage()) + usage
            case StreamEnd():
                if event.usage:
                    self.usage = (self._usage_before_attempt or Usage()) + event.usage
                if event.cost_usd is not None:
                    self.cost_usd = (self.cost_usd or 0) + event.cost_usd
                self._usage_before_attempt = self.usage

    def history(self) -> list[Message]:
        """The conversation so far. Ask between hops: each hop is folded once."""
        self._history += fold(self._unfolded)
        self._unfolded = []
        return self._history.copy()

    def release(self) -> None:
        """Let go of the conversation. A turn's objects refer to each other, so only a full collection frees them."""
        self._history, self._unfolded = [], []


def unanswered_calls(history: History) -> list[ToolCallEnd]:
    """The complete calls, ours to run, that the history ends on without a result."""
    answered: set[str | None] = set()
    for message in reversed(history):
        parts = parts_of(message) if message.get("content") else []
        answered |= {part.get("block") or part.get("id") for part in parts if part["type"] == "tool_result"}
        if message["role"] != "tool":
            return [
                ToolCallEnd(
                    part["block"],
                    part.get("text", ""),
                    "complete",
                    id=part.get("id"),
                    name=part.get("name"),
                    executor="client",
                    input=part.get("input"),
                )
                for part in parts
                if part["type"] == "tool_call"
                and "block" in part
                and part.get("executor") != "provider"
                and part.get("status") != "cut"
                and answered.isdisjoint((part["block"], part.get("id", "")))
            ]
    return []
