"""A trace's messages and blocks, each with the places where it began and ended."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Literal, NamedTuple

from msgspec import Struct

from turnwire.blocks import events as ev
from turnwire.blocks.attempt import BlockState, MessageState
from turnwire.blocks.state import TurnState
from turnwire.inspector.trace import Ending, Place, Trace


class PartOutline(Struct, kw_only=True, omit_defaults=True):
    """An image or a file in a result, without its data."""

    type: str
    media_type: str | None = None
    name: str | None = None
    """Its file's name, or else its URL or its upload's id."""
    size: int | None = None
    digest: str | None = None
    """The start of a hash, which tells two of one size apart."""

    @property
    def title(self) -> str:
        facts = [self.name, self.media_type, None if self.size is None else f"{self.size:,} bytes"]
        return f"{self.type} ({', '.join(filter(None, facts))})" if any(facts) else self.type


class ResultOutline(Struct, kw_only=True, omit_defaults=True):
    id: str | None = None
    text: str
    shown: str | None = None
    is_error: bool = False
    truncated: bool = False
    parts: list[PartOutline] = []
    place: Place


class BlockOutline(Struct, kw_only=True, omit_defaults=True):
    block: str
    kind: ev.Kind
    id: str | None = None
    name: str | None = None
    executor: ev.Executor | None = None
    status: ev.Status | Literal["open"]
    text: str
    deltas: int
    streamed: str | None = None
    """The deltas joined, where a snapshot replaced them."""
    native: ev.Json | None = None
    citations: int = 0
    start: Place
    end: Place
    withdrawn: Place | None = None
    result: ResultOutline | None = None

    @property
    def title(self) -> str:
        return f"call {self.name or 'with no name'}" if self.kind == "tool_call" else self.kind


class MessageOutline(Struct, kw_only=True, omit_defaults=True):
    message: str
    native_id: str | None = None
    model: str | None = None
    dialect: str | None = None
    parent: str | None = None
    stop: ev.Stop | None = None
    native_stop: str | None = None
    usage: ev.Usage | None = None
    start: Place
    end: Place
    blocks: list[BlockOutline]


class NoticeOutline(Struct, omit_defaults=True):
    text: str
    place: Place
    attempt: Place | None = None
    """If it tells of an attempt that failed at `place`, where that began."""
    retry: Place | None = None
    """Where the next attempt began."""
    parent: str | None = None


class OutlineRow(NamedTuple):
    depth: int
    """How many calls deep its subagent runs."""
    item: MessageOutline | BlockOutline | NoticeOutline
    is_end: bool = False
    """A message has two rows, one before its blocks and one after."""


def rows(messages: Sequence[MessageOutline], notices: Sequence[NoticeOutline]) -> Iterator[OutlineRow]:
    """Everything in the order to read it in: that of the input, but with each subagent under its call."""
    items: list[MessageOutline | NoticeOutline] = [*messages, *notices]
    items.sort(key=lambda item: (item.start if isinstance(item, MessageOutline) else item.place).offset)
    calls: dict[str | None, OutlineRow] = {}  # The latest of each id, since files that were joined repeat their ids.
    under: dict[int | None, list[OutlineRow]] = defaultdict(list)
    for item in items:
        call = calls.get(item.parent)
        depth, siblings = (call.depth + 1, under[id(call)]) if call else (0, under[None])
        siblings.append(OutlineRow(depth, item))
        if isinstance(item, MessageOutline):
            blocks = {block.block: OutlineRow(depth, block) for block in item.blocks}
            calls.update(blocks.items())
            siblings += [*blocks.values(), OutlineRow(depth, item, is_end=True)]
    pending = under[None][::-1]
    while pending:
        yield (row := pending.pop())
        pending += reversed(under.get(id(row), ()))


class Outline:
    """The state that a trace's events lead to, with the places where each part of it came."""

    def __init__(self, trace: Trace) -> None:
        self.state = state = TurnState()
        self.notices: list[NoticeOutline] = []
        self.stray_results: list[ResultOutline] = []
        self.endings: list[tuple[Ending, int]] = []
        """Each with its frame."""
        self._last = trace.end
        self._places: dict[int, Place] = {}  # By the identity of an event: files that were joined repeat their ids.
        self._blocks: dict[BlockState | None, BlockOutline] = {}
        self._attempts: dict[str | None, Place] = {}  # Where the latest began, by the call whose subagent made it.
        self._failures: dict[str | None, NoticeOutline] = {}
        self._unexplained: NoticeOutline | None = None
        events, taken = trace.events, 0
        for at in [at for at, event in enumerate(events) if not isinstance(event, ev.BlockDelta)]:
            state.extend(events[taken:at])  # Deltas need no place, and are nearly all of a long trace.
            event, frame, taken = events[at], trace.origins[at], at + 1
            block = state.blocks.get(event.block) if isinstance(event, ev.BlockEnd) else None
            deltas = block.deltas if block else []
            state.extend((event,))
            if isinstance(event, Ending):
                self.endings.append((event, frame))
                self._failures, self._unexplained = {}, None
            elif not isinstance(event, ev.Native):
                self._note(event, trace.place(frame), deltas)
        state.extend(events[taken:])
        self.messages = [self._message(message) for attempt in state.all_requests for message in attempt.messages]

    def _note(self, event: ev.Event, place: Place, deltas: list[str]) -> None:
        self._places[id(event)], blocks = place, self.state.blocks
        match event:
            case ev.BlockEnd():
                self._blocks[blocks[event.block]] = self._block(blocks[event.block], deltas)
            case ev.ToolResult():
                result = ResultOutline(
                    id=event.id,
                    text=event.text,
                    shown=event.shown,
                    is_error=event.is_error,
                    truncated=event.truncated,
                    parts=[_part(part) for part in event.parts or ()],
                    place=place,
                )
                if (call := blocks.get(event.block or "")) in self._blocks:
                    self._blocks[call].result = result
                else:
                    self.stray_results.append(result)
            case ev.BlocksWithdrawn():
                for block in filter(self._blocks.__contains__, map(blocks.get, event.blocks)):
                    self._blocks[block].withdrawn = place
            case ev.Notice() if self._unexplained:  # The loop's own words for the retry.
                self._unexplained.text, self._unexplained = event.text, None
            case ev.Notice() | ev.Feedback():
                self.notices.append(NoticeOutline(event.text, place))
            case ev.AttemptStart(parent=parent):
                self._attempts[parent] = place
                self._unexplained = None
                if failed := self._failures.pop(parent, None):
                    failed.retry = place
            case ev.AttemptEnd(failure=failure, parent=parent) if failure:
                start = self._attempts.get(parent, place)
                failed = NoticeOutline(f"An attempt failed with {failure}", place, start, parent=parent)
                self._failures[parent] = self._unexplained = failed
                self.notices.append(failed)

    def _place(self, event: object) -> Place:
        return self._places.get(id(event), self._last)

    def _message(self, message: MessageState) -> MessageOutline:
        start, end = message.start, message.final
        blocks = [self._blocks.get(block) or self._block(block, block.deltas) for block in message.blocks]
        return MessageOutline(
            message=start.message,
            native_id=start.native_id,
            model=start.model,
            dialect=start.dialect,
            parent=start.parent,
            stop=end.stop,
            native_stop=end.native_stop,
            usage=end.usage,
            start=self._places.get(id(start)) or (blocks[0].start if blocks else self._place(end)),
            end=self._place(end),
            blocks=blocks,
        )

    def _block(self, block: BlockState, deltas: list[str]) -> BlockOutline:
        end = block.final
        call = end if isinstance(end, ev.ToolCallEnd) else None
        return BlockOutline(
            block=end.block,
            kind=end.kind,
            id=call.id if call else None,
            name=call.name if call else None,
            executor=call.executor if call else None,
            status=end.status if block.end else "open",
            text=end.text,
            deltas=len(deltas),
            streamed="".join(deltas) if end.replaced else None,
            native=end.native,
            citations=len(end.citations or ()) if isinstance(end, ev.TextEnd) else 0,
            start=self._places.get(id(block.start)) or self._place(end),
            end=self._place(end),
            withdrawn=self._last if block.withdrawn else None,
        )


def _part(part: ev.Json) -> PartOutline:
    said = {key: value for key, value in part.items() if isinstance(value, str)}
    data = said.get("data")
    return PartOutline(
        type=said.get("type", "file"),
        media_type=said.get("media_type"),
        name=said.get("name") or said.get("url") or said.get("file_id"),
        size=None if data is None else len(data.rstrip("=")) * 3 // 4,
        digest=None if data is None else sha256(data.encode()).hexdigest()[:12],
    )
