"""Blocks as a front end shows them, whether they come from live events or from a history."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, cast

from turnwire.blocks.events import Json, Kind, ToolResult
from turnwire.blocks.jsontext import dumps, input_of
from turnwire.blocks.messages import History, Message, parts_of
from turnwire.host.disclosure import Disclosure
from turnwire.host.ui.run_request import without_none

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
