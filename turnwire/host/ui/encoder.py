"""What both front ends share: blocks as a client shows them, and the encoder that follows a turn's state."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, cast

import msgspec
from msgspec.structs import replace

from turnwire.blocks.events import (
    BLOCK_EVENTS,
    BlockDelta,
    BlockEnd,
    BlockStart,
    BlocksWithdrawn,
    Event,
    Json,
    MessageStart,
    Notice,
    Retried,
    StreamEnd,
    TextEnd,
    ToolCallEnd,
    ToolCallStart,
    ToolResult,
    TurnEnd,
    TurnStart,
    counts_only,
)
from turnwire.blocks.jsontext import dumps, input_of
from turnwire.blocks.messages import History, Message, parts_of
from turnwire.blocks.retry import rewound
from turnwire.blocks.state import BlockState, TurnState
from turnwire.classification.failure import interrupted
from turnwire.host.disclosure import Disclosure
from turnwire.host.ui.run_request import RunRequest, without_none

SSE_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}
UNNAMED = "unknown"
"""Both protocols need a name for every call."""

_CONTENT = ("text", "image", "file")
_json = msgspec.json.Encoder().encode


class ShownBlock:
    """A block of a turn's state, or of a history, as a front end shows it."""

    def __init__(self, state: BlockState) -> None:
        self.state = state
        self.id, self.kind, self.parent = state.start.block, state.start.kind, state.parent
        self.result: ToolResult | None = None

    @classmethod
    def ended(cls, end: BlockEnd) -> "ShownBlock":
        return cls(BlockState(cast(BlockStart, BLOCK_EVENTS[end.kind].start(end.block, "")), None, end=end))

    @property
    def text(self) -> str:
        return self.state.end.text if self.state.end else "".join(self.state.deltas)

    @property
    def is_open(self) -> bool:
        return not self.state.end

    @property
    def is_cut(self) -> bool:
        return self.state.end is not None and self.state.end.status == "cut"

    @property
    def name(self) -> str | None:
        return self._fact("name") or UNNAMED if self.kind == "tool_call" else None

    @property
    def input(self) -> Any:
        """A call's arguments, or their text if that is not JSON."""
        return self.text if (input := getattr(self.state.end, "input", None)) is None else input

    @property
    def by_provider(self) -> bool:
        return self.kind == "tool_call" and self._fact("executor") == "provider"

    @property
    def sources(self) -> list[Json]:
        """The web pages that it cites. The rest of a citation is the provider's own data."""
        citations = getattr(self.state.end, "citations", None)
        return list({page["url"]: page for page in _pages(citations)}.values()) if citations else []

    @property
    def marks(self) -> Json:
        """What neither protocol has a field for."""
        marks = {"refusal": True} if self.kind == "refusal" else {}
        return marks | {"cut": True} if self.is_cut else marks

    def _fact(self, name: str) -> str | None:
        """A call's name or executor, from its end if that says it, and else from its start."""
        return getattr(self.state.end, name, None) or getattr(self.state.start, name, None)


@dataclass(slots=True)
class ShownTurn:
    """A user's message, and the blocks of each message in the reply."""

    number: int
    """How many user messages there are up to here. Ids are made from it, as a history holds none."""
    input: list[Json]
    replies: list[list[ShownBlock]] = field(default_factory=list)


def shown_turns(history: History, details: bool) -> list[ShownTurn]:
    """The history without system messages or feedback. The first turn holds what came before any user message."""
    found = [ShownTurn(0, [])]
    calls: dict[str | None, ShownBlock] = {}
    for place, message in enumerate(history):
        if _is_from_user(message):
            found.append(ShownTurn(len(found), [part for part in _parts(message) if part["type"] in _CONTENT]))
        if message["role"] != "system" and (blocks := list(_blocks(message, place, calls, details))):
            found[-1].replies.append(blocks)
    return found


def count_user_messages(history: History) -> int:
    return sum(map(_is_from_user, history))


def input_parts(input: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": input}] if isinstance(input, str) else input


def _is_from_user(message: Message) -> bool:
    """The loop's feedback to the model has the user's role too."""
    return message["role"] == "user" and not message.get("feedback")


def _parts(message: Message) -> list[Json]:
    return cast(list[Json], parts_of(message)) if message.get("content") else []


def _blocks(message: Message, place: int, calls: dict[str | None, ShownBlock], details: bool) -> Iterator[ShownBlock]:
    for index, part in enumerate(_parts(message)):
        if part["type"] == "tool_result":
            if call := calls.get(part.get("block") or part.get("id")):
                fields = {key: part[key] for key in ("text", "parts", "is_error", "truncated") if key in part}
                call.result = Disclosure(details).result(ToolResult(**fields))
        elif message["role"] == "assistant" and part["type"] in ("text", "reasoning", "refusal", "tool_call"):
            block = ShownBlock.ended(_end_of(part, part.get("block") or f"part-{place}-{index}"))
            if block.kind == "tool_call":
                calls[block.id] = calls[part.get("id")] = block
            yield block


def _end_of(part: Json, id: str) -> BlockEnd:
    text = part.get("text") or ("" if part.get("input") is None else dumps(part["input"]))
    status, executor = part.get("status", "complete"), part.get("executor", "client")
    if part["type"] == "tool_call":
        return ToolCallEnd(id, text, status, name=part.get("name"), executor=executor, input=input_of(text, status))
    if part["type"] == "text":
        return TextEnd(id, text, status, citations=part.get("citations"))
    return cast(BlockEnd, BLOCK_EVENTS[part["type"]].end(id, text, status))


def _pages(citation: Any) -> Iterator[Json]:
    """Anthropic and Responses put the address at the top; Chat Completions and Gemini nest it."""
    if isinstance(citation, dict):
        url, title = citation.get("url") or citation.get("uri"), citation.get("title")
        if isinstance(url, str) and url.startswith(("https://", "http://")):
            yield without_none(url=url, title=title if isinstance(title, str) else None)
        citation = list(citation.values())
    if isinstance(citation, list):
        for inner in citation:
            yield from _pages(inner)


class Encoder(ABC):
    """Turns the events of one turn, or of one bare stream, into one response for a front end.

    An interrupted turn and the successors that continue it make one response.

    Args:
        request: What the client asked for, from `read_request`. For a reconnect, the two ids alone.
        history: The conversation before the turn.
        details: Send notices, failures' messages and failed tools' output, which may hold paths or keys.
    """

    headers: ClassVar[dict[str, str]]

    def __init__(self, request: RunRequest, history: History, *, details: bool = False) -> None:
        self.ended = False
        self._request = request
        self._history = history
        self._details = details
        self._disclosure = Disclosure(details)
        self._held = request.held
        self._begun = False
        self._input: str | list[Json] | None = None
        self._state = TurnState()
        self._blocks: dict[str, ShownBlock] = {}  # Those that the client was shown, in that order.
        self._unfinished: list[ToolResult] = []  # Held back until it is known whether a successor supersedes them.
        self._is_continued = False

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
        self._begun = True
        if isinstance(event, TurnStart) and event.retried:
            self._history = rewound(self._history, event.retried)
        self._input = event.input if isinstance(event, TurnStart) else self._bare_input()
        return self._begin() + self._translate(event)

    def resume(self, seen: Iterable[Event]) -> list[Json]:
        """Give the chunks that bring a client that reconnects to where the events `seen` lead. Do not feed those."""
        self._held = None
        for event in seen:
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

    @property
    def _earlier_results(self) -> dict[str, ToolResult]:
        """Those of calls that an earlier turn made, by block."""
        return {call: result for call, result in self._state.results.items() if call and call not in self._state.blocks}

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
            case BlocksWithdrawn():
                gone = [self._blocks.pop(block) for block in event.blocks if block in self._blocks]
                return self._corrected(gone) if gone else []
            case Notice() if self._details:
                return [self._aside("notice", {"text": event.text})]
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
        if result.block and result.block not in self._blocks:
            return self._earlier_result(result.block, result)
        chunks = []
        if result.block:
            call = self._blocks[result.block]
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
        failure = self._disclosure.failure(event.failure)
        end = TurnEnd(
            failure=failure and replace(failure, native=None),
            usage=counts_only(self._state.usage),
            waiting=event.waiting if isinstance(event, TurnEnd) else None,
            structured_output=event.structured_output,
        )
        return chunks + self._ending(end)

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
    def _earlier_result(self, call: str, result: ToolResult) -> list[Json]:
        """For a call that an earlier turn made."""

    @abstractmethod
    def _aside(self, name: str, data: Json) -> Json:
        """A chunk of our own, which is no part of any message."""

    @abstractmethod
    def _ending(self, end: TurnEnd) -> list[Json]: ...
