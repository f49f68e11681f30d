"""Finds what a reply holds beside its blocks: other choices, audio, images, sources, and blocks of unknown kinds."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from turnwire.blocks.attempt import MessageState
from turnwire.blocks.events import Json, Native, TextEnd
from turnwire.blocks.jsontext import dumps

EXCERPT = 300
_BASE64 = re.compile(r"(data:[\w/+.-]+;base64,)?[\w+/=-]{500,}")
_ATTACHED = (
    "annotations", "citations", "groundingMetadata", "images", "promptFeedback", "related_questions", "search_results",
    "stop_details", "stop_sequence", "trace", "urlContextMetadata",
)  # fmt: skip
_READ_PARTS = ("text", "output_text", "thinking", "reasoning")
_ECHOES = ("userMessage", "user_message")


class OtherContent(NamedTuple):
    text: str
    data: Any


def other_choices(kept: Any, dialect: str | None) -> Iterator[tuple[int, Json]]:
    """Each choice after the first in what a parser kept, with its index, as a frame in which it is the only one."""
    match dialect, kept:
        case "gemini", {"index": int(index)} if index and not kept.keys().isdisjoint(("content", "finishReason")):
            yield index, {"candidates": [kept | {"index": 0}]}
        case "openai-chat", {"choices": list(choices)}:
            for choice in choices:
                if isinstance(choice, dict) and type(place := choice.get("index")) is int and place:
                    yield place, {"id": kept.get("id"), "model": kept.get("model"), "choices": [choice | {"index": 0}]}


def kept_content(kept: Sequence[tuple[int, Native]], dialect: str | None) -> Iterator[tuple[int, OtherContent]]:
    """The content among what a parser kept, each with the frame in which it began."""
    fields: dict[str, tuple[int, list[Any]]] = {}
    for frame, event in kept:
        match event.data:
            case block if event.message:
                yield frame, _block(block)
            case {"choices": list(choices)}:
                for name, piece in _unread_fields(choices):
                    fields.setdefault(name, (frame, []))[1].append(piece)
            case {"type": "item.completed", "item": item} | {"method": "item/completed", "params": {"item": item}}:
                if isinstance(item, dict) and item.get("type") not in _ECHOES:
                    yield frame, _block(item)
            case {"type": str(name)} if dialect == "openai-responses" and not name.startswith("response."):
                yield frame, _block(event.data)  # A part of a message, or an item that was never done.
    for name, (frame, pieces) in fields.items():
        yield frame, _described(f"the field {name}", _joined(pieces))


def attached_content(message: MessageState) -> Iterator[OtherContent]:
    """The sources and explanations that came with a message."""
    native = message.final.native or {}
    ends = [block.final for block in message.blocks]
    cited = [each for end in ends if isinstance(end, TextEnd) for each in end.citations or ()]
    for name, data in (native | ({"citations": cited} if cited else {})).items():
        if name in _ATTACHED and data:
            yield _described(name, data)


def _unread_fields(choices: list[Any]) -> Iterator[tuple[str, Any]]:
    from turnwire.adapters.wires.openai_chat.parser import READ

    for choice in choices:
        if not isinstance(choice, dict) or choice.get("index"):
            continue
        for said in (choice.get("delta"), choice.get("message")):
            for name, value in said.items() if isinstance(said, dict) else ():
                if name == "content" and isinstance(value, list):
                    value = [part for part in value if isinstance(part, dict) and part.get("type") not in _READ_PARTS]
                elif name in READ:
                    continue
                if value:
                    yield name, value


def _joined(pieces: list[Any]) -> Any:
    """Put a field's deltas together."""
    if all(isinstance(piece, str) for piece in pieces):
        return pieces[0] if len(pieces) > 2 and len(set(pieces)) == 1 else "".join(pieces)
    if all(isinstance(piece, list) for piece in pieces):
        return [item for piece in pieces for item in piece]
    if all(isinstance(piece, dict) for piece in pieces):
        keys = dict.fromkeys(key for piece in pieces for key in piece)
        return {key: _joined([piece[key] for piece in pieces if piece.get(key) is not None]) for key in keys}
    return pieces[0] if len(pieces) == 1 else pieces


def _block(block: Any) -> OtherContent:
    name = (block.get("type") or next(iter(block), None)) if isinstance(block, dict) else None
    return _described(f"a block of the kind {str(name)[:80]}", block)


def _described(what: str, data: Any) -> OtherContent:
    text = dumps(data := _without_blobs(data))
    return OtherContent(f"The reply also holds {what}: {text[:EXCERPT]}{'…' * (len(text) > EXCERPT)}", data)


def _without_blobs(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_blobs(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_blobs(item) for item in value]
    return f"({len(value):,} characters of base64)" if isinstance(value, str) and _BASE64.fullmatch(value) else value
