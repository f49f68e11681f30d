"""A conversation as both front ends show it: its blocks, its exchanges and their ids."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from msgspec.structs import replace

from turnwire.blocks.attempt import BlockState
from turnwire.blocks.events import (
    BLOCK_EVENTS,
    BlockEnd,
    BlockStart,
    Event,
    Json,
    TextEnd,
    ToolCallEnd,
    ToolProgress,
    ToolResult,
    TurnEnd,
    Usage,
    counts_only,
)
from turnwire.blocks.jsontext import dumps, input_of
from turnwire.blocks.messages import History, Message, parts_of
from turnwire.blocks.state import TurnState
from turnwire.host.disclosure import Disclosure
from turnwire.host.ui.run_request import without_none
from turnwire.runtime.views import StandingTurn

UNNAMED = "unknown"
"""Both protocols need a name for every call."""

_CONTENT = ("text", "image", "file")
_RESULT_FIELDS = ("text", "parts", "is_error", "truncated", "is_json", "denied", "callers_error")


class ShownBlock:
    """A block of a turn's state, or of a history, as a front end shows it."""

    def __init__(self, state: BlockState) -> None:
        self.state = state
        self.id, self.kind, self.parent = state.start.block, state.start.kind, state.parent
        self.result: ToolResult | None = None
        self.progress: ToolProgress | None = None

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
class Exchange:
    """A user's message, and the blocks of each message in the reply. It may span several turns."""

    key: str
    """Our ids are made from it. It comes from a turn's id where that is known, and else from a count."""
    input: list[Json]
    client_id: str | None = None
    turn: str | None = None
    """The turn that this message began."""
    place: int = 0
    """The message's position in the history."""
    replies: list[list[ShownBlock]] = field(default_factory=list)
    end: TurnEnd | None = None
    """Its last turn's ending, as a client may see it."""

    @property
    def message_id(self) -> str:
        return self.client_id or f"user-{self.key}"

    @property
    def blocks(self) -> list[ShownBlock]:
        return [block for reply in self.replies for block in reply]


def exchanges(
    history: History, line: Sequence[StandingTurn] = (), details: bool = False, nested: Sequence[Event] = ()
) -> list[Exchange]:
    """The history without system messages or feedback. The first holds what came before any user message."""
    disclosure, places = Disclosure(details), [turn.first_message for turn in line]
    scope = f"{line[0].id}-" if line else ""  # A supplied history begins a new line, so its counts start again.
    found = [Exchange(f"{scope}0", [])]
    latest: dict[str, Exchange] = {}  # By turn, the last that began in it.
    calls: dict[str | None, ShownBlock] = {}
    for place, message in enumerate(history):
        turn = line[count - 1] if (count := bisect_right(places, place)) else None
        prefix = f"{turn.id}-" if turn else scope
        if _is_from_user(message):
            began = turn.id if turn and turn.has_input and turn.id not in latest else None
            input = [part for part in _parts(message) if part["type"] in _CONTENT]
            found.append(Exchange(began or counted_key(found), input, message.get("id"), began, place))
            if turn:
                latest[turn.id] = found[-1]
        if message["role"] != "system" and (blocks := list(_blocks(message, f"{prefix}{place}", calls, disclosure))):
            found[-1].replies.append(blocks)
    if nested:
        _add_nested(found, _subagent_blocks(nested, disclosure))
    _give_endings(found[0], latest, line, disclosure)
    return found


def _subagent_blocks(events: Iterable[Event], disclosure: Disclosure) -> list[ShownBlock]:
    state = TurnState(events)
    blocks = [ShownBlock(each) for each in state.blocks.values() if each.parent and each.end and not each.withdrawn]
    for block in blocks:
        block.result = disclosure.result(result) if (result := state.results.get(block.id)) else None
    return blocks


def _add_nested(shown: list[Exchange], nested: Sequence[ShownBlock]) -> None:
    """Each goes to the end of the message with the call that it ran under, as it does live."""
    homes = {block.id: reply for exchange in shown for reply in exchange.replies for block in reply}
    for block in nested:
        if home := homes.get(block.parent or ""):
            home.append(block)
            homes[block.id] = home


def counted_key(earlier: Sequence[Exchange]) -> str:
    """The key of the next exchange, where its message began no stored turn: it was supplied, or steered one."""
    last = earlier[-1]
    scope = last.turn or last.key.rpartition("-")[0]
    return f"{scope}-{len(earlier)}" if scope else str(len(earlier))


def _give_endings(
    exchange: Exchange, latest: dict[str, Exchange], line: Sequence[StandingTurn], disclosure: Disclosure
) -> None:
    """A turn that was continued and its successors count as one, as they do live."""
    carried: Usage | None = None
    for turn in line:
        exchange, end = latest.get(turn.id, exchange), turn.end
        usage = end.usage if end else None
        usage = carried + (usage or Usage()) if carried else usage
        exchange.end = shown_ending(end, usage, disclosure) if end and not end.continues else None
        carried = None if exchange.end else usage


def shown_ending(end: TurnEnd, usage: Usage | None, disclosure: Disclosure) -> TurnEnd:
    """What a client is told of an ending."""
    failure = disclosure.failure(end.failure)
    return TurnEnd(
        failure=failure and replace(failure, native=None),
        usage=counts_only(usage),
        waiting=end.waiting,
        structured_output=end.structured_output,
    )


def _is_from_user(message: Message) -> bool:
    """The loop's feedback to the model has the user's role too."""
    return message["role"] == "user" and not message.get("feedback")


def _parts(message: Message) -> list[Json]:
    return cast(list[Json], parts_of(message)) if message.get("content") else []


def _blocks(
    message: Message, key: str, calls: dict[str | None, ShownBlock], disclosure: Disclosure
) -> Iterator[ShownBlock]:
    for index, part in enumerate(_parts(message)):
        if part["type"] == "tool_result":
            if call := calls.get(part.get("block") or part.get("id")):
                fields = {name: part[name] for name in _RESULT_FIELDS if name in part}
                call.result = disclosure.result(ToolResult(**fields))
        elif message["role"] == "assistant" and part["type"] in ("text", "reasoning", "refusal", "tool_call"):
            block = ShownBlock.ended(_end_of(part, part.get("block") or f"part-{key}-{index}"))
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
