"""The encoder that both front ends share. It follows a turn's state, and each protocol spells the chunks."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, Container, Iterable, Sequence
from typing import ClassVar, cast

import msgspec
from msgspec.structs import replace

from turnwire.blocks.events import (
    BlockDelta,
    BlockEnd,
    BlockStart,
    BlocksWithdrawn,
    Event,
    Json,
    MessageStart,
    Notice,
    Retried,
    Steered,
    StreamEnd,
    ToolCallEnd,
    ToolCallStart,
    ToolProgress,
    ToolResult,
    TurnEnd,
    TurnStart,
)
from turnwire.blocks.messages import History
from turnwire.blocks.retry import rewound
from turnwire.blocks.state import TurnState, fold
from turnwire.classification.failure import interrupted
from turnwire.host.disclosure import Disclosure
from turnwire.host.ui.run_request import RunRequest, input_parts
from turnwire.host.ui.shown import Exchange, ShownBlock, counted_key, exchanges, shown_ending
from turnwire.runtime.views import StandingTurn

SSE_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}

_json = msgspec.json.Encoder().encode


class Encoder(ABC):
    """Turns the events of one turn, or of one bare stream, into one response for a front end.

    An interrupted turn and the successors that continue it make one response.

    Args:
        request: What the client asked for, from `read_request`. For a reconnect, the two ids alone.
        history: The conversation before the turn.
        details: Send notices, failures' messages and failed tools' output, which may hold paths or keys.
        line: The runtime's `line`, up to this one. Ids that are made from them never repeat.
        nested: The events of earlier turns that had subagents, whose messages a history does not hold.

    Attributes:
        headers: The HTTP headers that its response needs.
    """

    headers: ClassVar[dict[str, str]]

    def __init__(
        self,
        request: RunRequest,
        history: History,
        *,
        details: bool = False,
        line: Sequence[StandingTurn] = (),
        nested: Sequence[Event] = (),
    ) -> None:
        self.ended = False
        self._request = request
        self._history = history
        self._details = details
        self._disclosure = Disclosure(details)
        self._line = line
        self._nested = nested
        self._in_step = request.held is not None  # The client holds just what came before this response.
        self._begun = False
        self._earlier: list[Exchange] = []
        self._earlier_calls: dict[str, ShownBlock] = {}  # The last of those exchanges may still have calls open.
        self._new: Exchange | None = None  # The one that this turn begins, if it has an input.
        self._state = TurnState()
        self._blocks: dict[str, ShownBlock] = {}  # Those that the client was shown, in that order.
        self._unfinished: list[ToolResult] = []  # Held back until it is known whether a successor supersedes them.
        self._is_continued = self._is_steered = False

    @classmethod
    def encode(
        cls, events: AsyncIterable[Event], request: RunRequest, history: History, *, details: bool = False
    ) -> AsyncGenerator[bytes, None]:
        """Encode a turn or a bare stream as the body of a response, to send with `HEADERS`.

        Args:
            events: The turn or the stream.
            request: What the client asked for, from `read_request`.
            history: The conversation before the turn.
            details: Send notices, failures' messages and failed tools' output, which may hold paths or keys.
        """
        return cls(request, history, details=details).stream(events)

    def feed(self, event: Event) -> list[Json]:
        """Give the chunks for the next `event`. After the ending there are none."""
        if self.ended:
            return []
        if isinstance(event, BlockDelta) and (block := self._blocks.get(event.block)):
            block.state.deltas.append(event.delta)  # As `extend` would, without its call.
            return self._delta(block, event.delta)
        if self._begun:
            return self._translate(event)
        self._take_start(event if isinstance(event, TurnStart) else TurnStart(self._bare_input()))
        return self._begin() + self._translate(event)

    def resume(self, seen: Iterable[Event]) -> list[Json]:
        """Give the chunks that bring a client that reconnects to where the events `seen` lead. Do not feed those."""
        self._in_step = False
        for event in self._since_steered(list(seen)):
            if isinstance(event, StreamEnd) or (isinstance(event, TurnEnd) and not event.continues):
                return (self._begin() if self._begun else []) + self.feed(event)
            self.feed(event)
        return self._begin() if self._begun else []

    def close(self) -> list[Json]:
        """Give the chunks for the end of input. With no ending so far, open blocks are cut and the response fails."""
        return self.feed(TurnEnd(failure=interrupted("The events stopped before the turn's ending.")))

    def leave(self) -> list[Json]:
        """Give the chunks for a response that stops while its turn goes on elsewhere. They ask for a reconnect."""
        return [] if self.ended else [self._aside("reconnect", {})]

    def sse(self, chunks: list[Json]) -> bytes:
        """Write `chunks` as the bytes of server-sent events."""
        return b"".join([b"data: %b\n\n" % _json(chunk) for chunk in chunks])

    async def stream(self, events: AsyncIterable[Event]) -> AsyncGenerator[bytes, None]:
        """Feed `events` and close, giving the response's body. If they raise, the client is told of a failure."""
        try:
            async for event in events:
                if chunks := self.feed(event):
                    yield self.sse(chunks)
        except Exception:
            yield self.sse(self.close())
            raise
        if chunks := self.close():
            yield self.sse(chunks)

    def _bare_input(self) -> str | list[Json] | None:
        """A bare stream does not say what it answers: it is the history's last message, or else the request's."""
        return None if self._history and self._history[-1]["role"] == "user" else self._request.input

    def _since_steered(self, events: list[Event]) -> list[Event]:
        """A message that steers a turn begins a reply of its own, so all that came before it is history."""
        for place, event in reversed(list(enumerate(events))):
            if isinstance(event, Steered):
                retried = events[0].retried if isinstance(events[0], TurnStart) else None
                self._history, self._is_steered = [*rewound(self._history, retried), *fold(events[:place])], True
                return [TurnStart(event.input, message_id=event.message_id), *events[place + 1 :]]
        return events

    def _take_start(self, start: TurnStart) -> None:
        self._begun = True
        if start.retried:
            self._history = rewound(self._history, start.retried)
        self._earlier = exchanges(self._history, self._line, self._details, self._nested)
        self._earlier_calls = {block.id: block for block in self._earlier[-1].blocks if block.kind == "tool_call"}
        if start.input is not None:
            key = self._line[-1].id if self._line and not self._is_steered else counted_key(self._earlier)
            self._new = Exchange(key, input_parts(start.input), start.message_id)
        elif start.retried or (self._earlier[-1].replies and not start.answers):
            # The client has dropped the reply, or holds what is taken back.
            self._in_step = False

    def _translate(self, event: Event) -> list[Json]:
        """Keep from the client what only marks the place where one turn gave way to its successor."""
        match event:
            case ToolResult(unfinished=str()) if not getattr(self._blocks.get(event.block or ""), "parent", None):
                self._unfinished.append(event)
                return []
            case TurnEnd(continues=True):
                self._is_continued = True
                return []
            case TurnStart(retried=Retried() as retried):
                return self._release({*retried.reopened, *retried.withdrawn}) + self._chunks(event)
            case TurnEnd():  # Without its own total, the state counts the requests of all the turns.
                return self._release(()) + self._chunks(replace(event, usage=None) if self._is_continued else event)
        return self._chunks(event)

    def _release(self, superseded: Container[str | None]) -> list[Json]:
        results, self._unfinished = self._unfinished, []
        return [chunk for result in results if result.block not in superseded for chunk in self._chunks(result)]

    def _chunks(self, event: Event) -> list[Json]:
        chunks = self._message_starts(event.parent) if isinstance(event, MessageStart) else []
        event = self._disclosure.result(event) if isinstance(event, ToolResult) else event
        self._state.extend((event,))
        match event:
            case ToolCallStart() if not event.name:  # Neither protocol can open a call without its name.
                pass
            case BlockStart():
                return self._show(ShownBlock(self._state.blocks[event.block]))
            case BlockEnd() if not self._is_withdrawn(event.block):
                return self._end(event)
            case ToolResult() if not self._is_withdrawn(event.block):
                return self._take_result(event)
            case ToolProgress() if call := self._call(event.block):
                call.progress = event
                return [] if call.result else self._progress(call, event)
            case BlocksWithdrawn():
                gone = [self._blocks.pop(block) for block in event.blocks if block in self._blocks]
                return self._corrected(gone) if gone else []
            case Notice() if self._details:
                return [self._aside("notice", {"text": event.text})]
            case Steered():
                return [self._aside("steered", {}), *self._take_ending(TurnEnd())]
            case TurnEnd() | StreamEnd():
                return self._take_ending(event)
        return chunks

    def _show(self, block: ShownBlock) -> list[Json]:
        chunks = self._before(block) + self._opened(block)
        self._blocks[block.id] = block
        return chunks

    def _opened(self, block: ShownBlock) -> list[Json]:
        """The block's opener, and its text so far."""
        text = block.text
        return self._opener(block) + (self._delta(block, text) if text else [])

    def _end(self, end: BlockEnd) -> list[Json]:
        if not (block := self._blocks.get(end.block)):
            block = ShownBlock(self._state.blocks[end.block])
            return self._show(block) + self._closer(block)
        is_renamed = isinstance(start := block.state.start, ToolCallStart) and start.name != block.name
        return self._replaced(block) if end.replaced or is_renamed else self._closer(block)

    def _take_result(self, result: ToolResult) -> list[Json]:
        chunks = []
        if result.block:
            if not (call := self._call(result.block)):
                return []
        else:  # Both clients need a call to hang a result on.
            id = f"unannounced-{len(self._history)}-{len(self._blocks) + len(self._state.blocks)}"
            call = ShownBlock.ended(ToolCallEnd(id, "{}", "complete", executor="provider", input={}))
            chunks = self._show(call) + self._closer(call)
        call.result = result
        return chunks + self._result(call, result)

    def _take_ending(self, event: TurnEnd | StreamEnd) -> list[Json]:
        self.ended = True
        ends = [block.final for block in self._state.blocks.values() if not block.end]
        chunks = [chunk for end in ends for chunk in self._translate(cast(Event, end))]
        if isinstance(event, StreamEnd):
            event = TurnEnd(failure=event.failure, structured_output=event.structured_output)
        return chunks + self._ending(shown_ending(event, self._state.usage, self._disclosure))

    def _call(self, block: str) -> ShownBlock | None:
        return self._blocks.get(block) or self._earlier_calls.get(block)

    def _is_withdrawn(self, block: str | None) -> bool:
        return bool((known := self._state.blocks.get(block or "")) and known.withdrawn)

    @abstractmethod
    def _message_starts(self, parent: str | None) -> list[Json]:
        """Called while the state still ends on the message before."""

    def _before(self, block: ShownBlock) -> list[Json]:
        """What must precede a block the first time that it is shown."""
        return []

    @abstractmethod
    def _begin(self) -> list[Json]:
        """The first chunks. Where nobody knows what the client holds, they rebuild all that came before."""

    @abstractmethod
    def _opener(self, block: ShownBlock) -> list[Json]: ...

    @abstractmethod
    def _delta(self, block: ShownBlock, delta: str) -> list[Json]: ...

    @abstractmethod
    def _closer(self, block: ShownBlock) -> list[Json]: ...

    @abstractmethod
    def _replaced(self, block: ShownBlock) -> list[Json]:
        """Close a block whose text or name is not what was streamed."""

    @abstractmethod
    def _corrected(self, blocks: list[ShownBlock]) -> list[Json]:
        """Put the client right about blocks that have changed or gone."""

    @abstractmethod
    def _result(self, call: ShownBlock, result: ToolResult) -> list[Json]: ...

    @abstractmethod
    def _progress(self, call: ShownBlock, progress: ToolProgress) -> list[Json]: ...

    @abstractmethod
    def _aside(self, name: str, data: Json) -> Json:
        """A chunk of our own, which is no part of any message."""

    @abstractmethod
    def _ending(self, end: TurnEnd) -> list[Json]: ...
