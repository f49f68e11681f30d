"""The fold from events to messages."""

from collections.abc import Iterable
from typing import Any, NamedTuple, cast

from turnwire.blocks.events import (
    BlockDelta,
    BlockEnd,
    BlockStart,
    BlocksWithdrawn,
    Event,
    Feedback,
    Json,
    MessageEnd,
    MessageStart,
    Native,
    Stop,
    StreamEnd,
    ToolResult,
    TurnEnd,
    TurnStart,
    to_dict,
)
from turnwire.blocks.messages import Message, Part
from turnwire.blocks.stops import FINISHED
from turnwire.blocks.unfinished import closing_events
from turnwire.classification.failure import Failure


def fold(events: Iterable[Event]) -> list[Message]:
    """The messages that these events add to a conversation.

    Withdrawn blocks and subagents' messages are left out, and a block that never ended is kept as cut.
    """
    return Fold(events).messages()


class FinalText(NamedTuple):
    text: str
    cut: bool


def is_commentary(block: BlockEnd) -> bool:
    """Whether the model marked this text as a remark on the way to its answer, as OpenAI's do."""
    return block.kind == "text" and (block.native or {}).get("phase") == "commentary"


class _Draft:
    """An assistant message in the making."""

    def __init__(self, start: MessageStart) -> None:
        self.start = start
        self.end: MessageEnd | None = None
        self.content: list[str | ToolResult | Native] = []  # A string is a block's id.
        self.results: list[ToolResult] = []

    @property
    def stop(self) -> Stop | None:
        return self.end.stop if self.end else None


class Fold:
    def __init__(self, events: Iterable[Event]) -> None:
        self._entries: list[_Draft | Message] = []
        self._drafts: dict[str, _Draft] = {}
        self._homes: dict[str, _Draft] = {}
        self._ends: dict[str, BlockEnd] = {}
        self._earlier_results: list[ToolResult] = []
        self._conversation: str | None = None
        events = events if isinstance(events, list) else list(events)
        for event in events:
            if not isinstance(event, BlockDelta):
                self._add(event)
        if not all(draft.end for draft in self._drafts.values()):
            for event in closing_events(events):
                self._add(event)

    def blocks(self) -> list[BlockEnd]:
        """The end of each standing block, subagents' too, in the order in which they started."""
        return [self._ends[block] for block in self._homes if block in self._ends]

    def messages(self) -> list[Message]:
        # Answers to the previous turn's calls come before this turn's input, right after the calls themselves.
        messages = _tool_messages(self._earlier_results)
        for entry in self._entries:
            messages += self._messages_of(entry) if isinstance(entry, _Draft) else [entry]
        if self._conversation and messages:
            messages[-1] = {**messages[-1], "conversation": self._conversation}
        return messages

    def answer(self, failure: Failure | None) -> FinalText:
        """The text that answers the user, and whether it stopped short. `failure` is how the events ended."""
        drafts = [entry for entry in self._entries if isinstance(entry, _Draft)]
        if not drafts:
            return FinalText("", cut=False)
        stop, kinds = drafts[-1].stop, {block.kind for block in self._blocks_of(drafts[-1])}
        if failure and failure.cause == "provider" and stop and stop in FINISHED and drafts[-1].results:
            return FinalText("", cut=True)  # The message that was to follow these results never began.
        cut = stop not in FINISHED or bool(failure and not stop) or (stop == "tool_use" and "tool_call" not in kinds)
        texts: list[BlockEnd] = []
        while drafts:
            texts[:0] = (block for block in self._blocks_of(drafts.pop()) if block.kind == "text" and block.text)
            # Earlier words count if they were paused in mid-answer, or if a finished last message adds none.
            if (texts or cut or "refusal" in kinds) and not (drafts and self._runs_on(drafts[-1])):
                break
        texts = [block for block in texts if not is_commentary(block)] or texts
        return FinalText("".join(block.text for block in texts), cut or any(b.status == "cut" for b in texts))

    @property
    def runs_on(self) -> bool:
        """The last message was paused in mid-text, which the next will finish."""
        return bool(self._drafts) and self._runs_on(next(reversed(self._drafts.values())))

    def _blocks_of(self, draft: _Draft) -> list[BlockEnd]:
        return [self._ends[item] for item in draft.content if isinstance(item, str) and item in self._ends]

    def _runs_on(self, draft: _Draft) -> bool:
        """Whether the next message goes on with this one's text. Anthropic pauses only between its own tools."""
        ends_in_call = any(block.kind == "tool_call" for block in self._blocks_of(draft)[-1:])
        return draft.stop == "pause" and draft.start.dialect != "anthropic" and not ends_in_call

    def _add(self, event: Event) -> None:
        match event:
            case MessageStart():
                self._drafts[event.message] = draft = _Draft(event)
                if not event.parent:
                    self._entries.append(draft)
            case BlockStart() if event.message in self._drafts:
                self._homes[event.block] = draft = self._drafts[event.message]
                draft.content.append(event.block)
            case BlockEnd():
                self._ends[event.block] = event
            case MessageEnd() if event.message in self._drafts:
                self._drafts[event.message].end = event
            case BlocksWithdrawn():
                for block in event.blocks:
                    self._ends.pop(block, None)
            case ToolResult(message=str(message)) | Native(message=str(message)) if message in self._drafts:
                self._drafts[message].content.append(event)
            case ToolResult(block=str(block)):
                (self._homes[block].results if block in self._homes else self._earlier_results).append(event)
            case Feedback(text=text):
                self._entries.append({"role": "user", "content": [{"type": "text", "text": text}], "feedback": True})
            case TurnStart(input=str(text)):
                self._entries.append({"role": "user", "content": [{"type": "text", "text": text}]})
            case TurnStart(input=list(parts)):
                self._entries.append({"role": "user", "content": cast(list[Part], parts)})
            case StreamEnd() | TurnEnd():
                self._conversation = event.conversation

    def _messages_of(self, draft: _Draft) -> list[Message]:
        standing = [item for item in draft.content if self._stands(item)]
        end = draft.end or MessageEnd(draft.start.message)
        # Native parts stand alone only in a message that came to its stop and had nothing withdrawn.
        stands_alone = end.stop and len(standing) == len(draft.content)
        if not standing or not (stands_alone or any(isinstance(item, str) for item in standing)):
            return []
        start = draft.start
        facts = {"dialect": start.dialect, "issuer": start.issuer, "model": start.model}
        facts |= {"stop": end.stop, "native": cast(Any, end.native)}
        content = [_part_of(self._ends[item] if isinstance(item, str) else item) for item in standing]
        message = {"role": "assistant", "content": content} | {key: fact for key, fact in facts.items() if fact}
        order = {item: place for place, item in enumerate(standing) if isinstance(item, str)}
        results = sorted(filter(self._stands, draft.results), key=lambda result: order[result.block or ""])
        return [cast(Message, message), *_tool_messages(results)]

    def _stands(self, item: str | ToolResult | Native) -> bool:
        block = item.block if isinstance(item, ToolResult) else item
        return not isinstance(block, str) or block in self._ends or block not in self._homes


def _tool_messages(results: list[ToolResult]) -> list[Message]:
    return [{"role": "tool", "content": [_part_of(result) for result in results]}] if results else []


def _part_of(event: BlockEnd | ToolResult | Native) -> Part:
    part: Json = to_dict(event)
    part["type"] = event.kind if isinstance(event, BlockEnd) else event.type.replace(".", "_")
    part.pop("message", None)
    part.pop("replaced", None)
    if part.get("status") == "complete":
        del part["status"]
    if part["type"] not in ("tool_call", "tool_result"):
        part.pop("block", None)
    return cast(Part, part)
