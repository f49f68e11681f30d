"""A trace's messages and blocks, each with the places where it began and ended."""

from collections import defaultdict
from typing import Literal

from msgspec import Struct

from turnwire.blocks import events as ev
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
    """Any run of events will do, even one that begins or stops in the middle of a block."""

    def __init__(self, trace: Trace) -> None:
        self.messages: list[MessageOutline] = []
        self.notices: list[NoticeOutline] = []
        self.stray_results: list[ResultOutline] = []
        self.endings: list[tuple[Ending, int]] = []
        """Each with its frame."""
        self._last = trace.place(len(trace.frames))
        self._messages: dict[str, MessageOutline] = {}
        self._blocks: dict[str, BlockOutline] = {}
        self._deltas: dict[str, list[str]] = defaultdict(list)
        for event, frame in zip(trace.events, trace.origins, strict=True):
            if isinstance(event, ev.BlockDelta):
                self._deltas[event.block].append(event.delta)
            elif isinstance(event, Ending):
                self.endings.append((event, frame))
            elif not isinstance(event, ev.Native):
                self._add(event, trace.place(frame))
        for block in self._blocks.values():
            if block.status == "open":
                block.text, block.deltas = "".join(self._deltas[block.block]), len(self._deltas[block.block])

    def _add(self, event: ev.Event, place: Place) -> None:
        match event:
            case ev.MessageStart():
                self._messages.pop(event.message, None)  # Files that were joined use the same ids again.
                message = self._message(event.message, place)
                message.native_id, message.model = event.native_id, event.model
                message.dialect, message.parent = event.dialect, event.parent
            case ev.MessageEnd():
                message = self._message(event.message, place)
                message.stop, message.native_stop = event.stop, event.native_stop
                message.usage, message.end = event.usage, place
            case ev.BlockStart():
                self._start(event, event.message, place)
            case ev.BlockEnd():
                self._end(self._blocks.get(event.block) or self._start(event, "", place), event, place)
            case ev.ToolResult():
                self._result(event, place)
            case ev.BlocksWithdrawn():
                for block in filter(None, map(self._blocks.get, event.blocks)):
                    block.withdrawn = place
            case ev.Notice() | ev.Feedback():
                self.notices.append(NoticeOutline(event.text, place))

    def _message(self, message: str, place: Place) -> MessageOutline:
        if message not in self._messages:
            self._messages[message] = MessageOutline(message=message, start=place, end=self._last, blocks=[])
            self.messages.append(self._messages[message])
        return self._messages[message]

    def _start(self, event: ev.BlockStart | ev.BlockEnd, message: str, place: Place) -> BlockOutline:
        block = BlockOutline(
            block=event.block, kind=event.kind, status="open", text="", deltas=0, start=place, end=self._last
        )
        if isinstance(event, ev.ToolCallStart):
            block.id, block.name, block.executor = event.id, event.name, event.executor
        self._blocks[event.block] = block
        self._message(message, place).blocks.append(block)
        return block

    def _end(self, block: BlockOutline, event: ev.BlockEnd, place: Place) -> None:
        deltas = self._deltas.pop(event.block, [])
        block.status, block.text, block.native = event.status, event.text, event.native
        block.deltas, block.end = len(deltas), place
        if event.replaced:
            block.streamed = "".join(deltas)
        if isinstance(event, ev.ToolCallEnd):
            block.id, block.name, block.executor = event.id, event.name, event.executor
        elif isinstance(event, ev.TextEnd):
            block.citations = len(event.citations or ())

    def _result(self, event: ev.ToolResult, place: Place) -> None:
        result = ResultOutline(
            id=event.id,
            text=event.text,
            shown=event.shown,
            is_error=event.is_error,
            truncated=event.truncated,
            place=place,
        )
        if call := self._blocks.get(event.block or ""):
            call.result = result
        else:
            self.stray_results.append(result)
