"""A trace's messages and blocks, each with the places where it began and ended."""

from typing import Literal

from msgspec import Struct

from turnwire.blocks import events as ev
from turnwire.blocks.attempt import BlockState, MessageState
from turnwire.blocks.state import TurnState
from turnwire.inspector.trace import Ending, Place, Trace


class ResultOutline(Struct, kw_only=True, omit_defaults=True):
    id: str | None = None
    text: str
    shown: str | None = None
    is_error: bool = False
    truncated: bool = False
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


class NoticeOutline(Struct):
    text: str
    place: Place


class Outline:
    """The state that a trace's events lead to, with the places where each part of it came."""

    def __init__(self, trace: Trace) -> None:
        self.state = state = TurnState()
        self.notices: list[NoticeOutline] = []
        self.stray_results: list[ResultOutline] = []
        self.endings: list[tuple[Ending, int]] = []
        """Each with its frame."""
        self._last = trace.place(len(trace.frames))
        self._places: dict[int, Place] = {}  # By the identity of an event: files that were joined repeat their ids.
        self._blocks: dict[BlockState | None, BlockOutline] = {}
        events, taken = trace.events, 0
        for at in [at for at, event in enumerate(events) if not isinstance(event, ev.BlockDelta)]:
            state.extend(events[taken:at])  # Deltas need no place, and are nearly all of a long trace.
            event, frame, taken = events[at], trace.origins[at], at + 1
            block = state.blocks.get(event.block) if isinstance(event, ev.BlockEnd) else None
            deltas = block.deltas if block else []
            state.extend((event,))
            if isinstance(event, Ending):
                self.endings.append((event, frame))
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
                    place=place,
                )
                if (call := blocks.get(event.block or "")) in self._blocks:
                    self._blocks[call].result = result
                else:
                    self.stray_results.append(result)
            case ev.BlocksWithdrawn():
                for block in filter(self._blocks.__contains__, map(blocks.get, event.blocks)):
                    self._blocks[block].withdrawn = place
            case ev.Notice() | ev.Feedback():
                self.notices.append(NoticeOutline(event.text, place))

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
