"""The books that both encoders keep: which blocks stand, which are open, and what the client has been told."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, cast

import msgspec

from turnwire.blocks.events import (
    BlockDelta,
    BlockEnd,
    BlockStart,
    BlocksWithdrawn,
    Event,
    Json,
    Kind,
    MessageStart,
    Notice,
    StreamEnd,
    TextEnd,
    ToolCallEnd,
    ToolCallStart,
    ToolResult,
    TurnEnd,
    TurnStart,
)
from turnwire.blocks.jsontext import dumps, input_of
from turnwire.blocks.messages import History, Message, parts_of
from turnwire.blocks.state import TurnState
from turnwire.classification.failure import Failure, interrupted
from turnwire.host.disclosure import Disclosure
from turnwire.host.ui.run_request import RunRequest, without_none

# Blocks as a front end shows them, whether they come from live events or from a history.

UNNAMED = "unknown"
"""Both protocols need a name for every call."""


@dataclass(slots=True)
class Result:
    text: str
    media: list[Json]
    is_error: bool
    truncated: bool

    @classmethod
    def of(cls, event: ToolResult, details: bool) -> "Result":
        event = Disclosure(details).result(event)
        return cls(event.text, event.parts or [], event.is_error, event.truncated)


@dataclass(slots=True)
class Block:
    id: str
    kind: Kind
    pieces: list[str] = field(default_factory=list)
    parent: str | None = None
    """The call that started the subagent which wrote it."""
    is_open: bool = False
    is_cut: bool = False
    citations: list[Any] | None = None
    name: str | None = None
    by_provider: bool = False
    input: Any = None
    result: Result | None = None

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def sources(self) -> list[Json]:
        """The web pages that it cites. The rest of a citation is the provider's own data."""
        pages = {page["url"]: page for citation in self.citations or () for page in _pages(citation)}
        return list(pages.values())

    @property
    def marks(self) -> Json:
        """What neither protocol has a field for."""
        return without_none(refusal=self.kind == "refusal" or None, cut=self.is_cut or None)


@dataclass(slots=True)
class Exchange:
    """A user's message, and the blocks of each message in the reply."""

    number: int
    """How many user messages there are up to here. Ids are made from it, as a history holds none."""
    input: list[Json]
    replies: list[list[Block]] = field(default_factory=list)


def exchanges(history: History, details: bool) -> list[Exchange]:
    """The history without system messages or feedback. The first exchange holds what came before any user message."""
    found = [Exchange(0, [])]
    calls: dict[str | None, Block] = {}
    for place, message in enumerate(history):
        if _is_from_user(message):
            found.append(Exchange(len(found), [part for part in _parts(message) if _is_content(part)]))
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


def _is_content(part: Json) -> bool:
    return part["type"] in ("text", "image", "file")


def _blocks(message: Message, place: int, calls: dict[str | None, Block], details: bool) -> Iterator[Block]:
    for index, part in enumerate(_parts(message)):
        if part["type"] == "tool_result":
            if call := calls.get(part.get("block") or part.get("id")):
                fields = {key: part[key] for key in ("text", "parts", "is_error", "truncated") if key in part}
                call.result = Result.of(ToolResult(**fields), details)
        elif message["role"] == "assistant" and part["type"] in ("text", "reasoning", "refusal", "tool_call"):
            block = _block(part, part.get("block") or f"part-{place}-{index}")
            if block.kind == "tool_call":
                calls[block.id] = calls[part.get("id")] = block
            yield block


def _block(part: Json, id: str) -> Block:
    text = part.get("text") or ("" if part.get("input") is None else dumps(part["input"]))
    block = Block(id, part["type"], [text], is_cut=part.get("status") == "cut", citations=part.get("citations"))
    if block.kind == "tool_call":
        block.name = part.get("name") or UNNAMED
        block.by_provider = part.get("executor") == "provider"
        block.input = input_of(text, part.get("status", "complete"))
    return block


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


SSE_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}

_json = msgspec.json.Encoder().encode


class Encoder(ABC):
    """One response. `history` is the conversation before the turn.

    Notices, failures' messages and failed tools' output may hold paths or keys, so they are sent only with `details`.
    """

    headers: ClassVar[dict[str, str]]

    def __init__(self, request: RunRequest, history: History, *, details: bool = False) -> None:
        self.ended = False
        self._request = request
        self._history = history
        self._details = details
        self._held = request.held
        self._begun = False
        self._input: str | list[Json] | None = None
        self._blocks: dict[str, Block] = {}  # Those that the client was shown, in that order.
        self._nameless: dict[str, Block] = {}
        self._earlier_results: dict[str, Result] = {}
        self._state = TurnState()  # Without the deltas, which `_blocks` has.

    def feed(self, event: Event) -> list[Json]:
        """The chunks for one event. After the ending there are none."""
        if self.ended:
            return []
        if isinstance(event, BlockDelta) and (block := self._blocks.get(event.block)):
            block.pieces.append(event.delta)
            return self._delta(block, event.delta)
        if self._begun:
            return self._translate(event)
        self._begun = True
        self._input = event.input if isinstance(event, TurnStart) else self._bare_input()
        return self._begin() + self._translate(event)

    def resume(self, seen: Iterable[Event]) -> list[Json]:
        """For a reconnect, in place of feeding `seen`: chunks that bring any client to where those events lead."""
        self._held = None
        for event in seen:
            if isinstance(event, TurnEnd | StreamEnd):
                return (self._begin() if self._begun else []) + self.feed(event)
            self.feed(event)
        return self._begin() if self._begun else []

    def close(self) -> list[Json]:
        """End of input. If the ending never came, open blocks are cut and the response fails."""
        return self.feed(TurnEnd(failure=interrupted("The events stopped before the turn's ending.")))

    def sse(self, chunks: list[Json]) -> bytes:
        return b"".join([b"data: %b\n\n" % _json(chunk) for chunk in chunks])

    async def stream(self, events: AsyncIterable[Event]) -> AsyncGenerator[bytes, None]:
        """The response's body. If `events` raises, the client is told of a failure before the error goes on."""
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

    def _translate(self, event: Event) -> list[Json]:
        if isinstance(event, MessageStart):
            self._message_starts(event.parent)
        self._state.extend((event,))
        match event:
            case BlockStart():
                return self._start(event)
            case BlockDelta() if event.block in self._nameless:
                self._nameless[event.block].pieces.append(event.delta)
            case BlockEnd():
                return self._end(event)
            case ToolResult() if not self._is_withdrawn(event.block):
                return self._take_result(event)
            case BlocksWithdrawn():
                gone = [self._blocks.pop(block) for block in event.blocks if block in self._blocks]
                return self._corrected(gone) if gone else []
            case Notice() if self._details:
                return [self._notice(event.text)]
            case TurnEnd() | StreamEnd():
                return self._take_ending(event)
        return []

    def _start(self, event: BlockStart) -> list[Json]:
        block = Block(event.block, event.kind, parent=self._state.blocks[event.block].parent, is_open=True)
        if isinstance(event, ToolCallStart):
            block.name, block.by_provider = event.name, event.executor == "provider"
            if not block.name:  # Neither protocol can open a call without its name.
                self._nameless[block.id] = block
                return []
        return self._show(block)

    def _show(self, block: Block) -> list[Json]:
        chunks = self._before(block) + self._opened(block)
        self._blocks[block.id] = block
        return chunks

    def _opened(self, block: Block) -> list[Json]:
        """The block's opener, and its text so far."""
        text = block.text
        return self._opener(block) + (self._delta(block, text) if text else [])

    def _end(self, event: BlockEnd) -> list[Json]:
        block = self._blocks.get(event.block) or self._nameless.get(event.block)
        if not block:
            return []
        shown_name = block.name
        block.pieces, block.is_cut = [event.text], event.status == "cut"
        if isinstance(event, TextEnd):
            block.citations = event.citations
        elif isinstance(event, ToolCallEnd):
            block.name, block.input = event.name or block.name, event.input
            block.by_provider = event.executor == "provider"
        differs = block.id in self._blocks and (event.replaced or block.name != shown_name)
        return self._shut(block, differs)

    def _shut(self, block: Block, differs: bool = False) -> list[Json]:
        chunks = []
        if self._nameless.pop(block.id, None):
            block.name = block.name or UNNAMED
            chunks = self._show(block)
        block.is_open = False
        return chunks + (self._replaced(block) if differs else self._closer(block))

    def _take_result(self, event: ToolResult) -> list[Json]:
        result = Result.of(event, self._details)
        if event.block and event.block not in self._blocks:
            self._earlier_results[event.block] = result
            return self._earlier_result(event.block, result)
        chunks = []
        if event.block:
            call = self._blocks[event.block]
        else:  # Both clients need a call to hang a result on.
            id = f"unannounced-{len(self._history)}-{len(self._blocks) + len(self._state.blocks)}"
            call = Block(id, "tool_call", ["{}"], name=UNNAMED, by_provider=True, input={})
            chunks = self._show(call) + self._closer(call)
        call.result = result
        return chunks + self._result(call, result)

    def _take_ending(self, event: TurnEnd | StreamEnd) -> list[Json]:
        self.ended = True
        chunks = []
        for block in [*self._blocks.values(), *self._nameless.values()]:
            if block.is_open:
                block.is_cut = True
                chunks += self._shut(block)
        end = TurnEnd(
            failure=event.failure and self._disclosed(event.failure),
            usage=self._state.usage,
            waiting=event.waiting if isinstance(event, TurnEnd) else None,
            structured_output=event.structured_output,
        )
        return chunks + self._ending(end)

    def _disclosed(self, failure: Failure) -> Failure:
        return msgspec.structs.replace(Disclosure(self._details).failure(failure), native=None)

    def _is_withdrawn(self, block: str | None) -> bool:
        return bool((known := self._state.blocks.get(block or "")) and known.withdrawn)

    def _message_starts(self, parent: str | None) -> None:
        """Called while the state still ends on the message before."""
        return

    def _before(self, block: Block) -> list[Json]:
        """What must precede a block the first time that it is shown."""
        return []

    @abstractmethod
    def _begin(self) -> list[Json]:
        """The first chunks. Where nobody knows what the client holds, they rebuild all that came before."""

    @abstractmethod
    def _opener(self, block: Block) -> list[Json]: ...

    @abstractmethod
    def _delta(self, block: Block, delta: str) -> list[Json]: ...

    @abstractmethod
    def _closer(self, block: Block) -> list[Json]: ...

    @abstractmethod
    def _replaced(self, block: Block) -> list[Json]:
        """Close a block whose text or name is not what was streamed."""

    @abstractmethod
    def _corrected(self, blocks: list[Block]) -> list[Json]:
        """Put the client right about blocks that have changed or gone."""

    @abstractmethod
    def _result(self, call: Block, result: Result) -> list[Json]: ...

    @abstractmethod
    def _earlier_result(self, call: str, result: Result) -> list[Json]:
        """For a call that an earlier turn made."""

    @abstractmethod
    def _notice(self, text: str) -> Json: ...

    @abstractmethod
    def _ending(self, end: TurnEnd) -> list[Json]: ...
