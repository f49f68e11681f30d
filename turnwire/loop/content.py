"""Text, content parts and histories, as callers and tools hand them to the loop."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import msgspec

from turnwire.adapters.validation import is_media, validate
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import mend
from turnwire.blocks.messages import History, Message

Input = str | Sequence[str | Mapping[str, Any]]
"""Text, or a list of text and content parts."""


def checked_input(input: Input) -> str | list[Json]:
    """A copy of the input that every store and wire accepts. Raises ValueError, naming the fault."""
    if isinstance(input, str):
        if not input.strip():
            raise ValueError("The input is empty.")
        return cast(str, mend(input))
    if not isinstance(input, (list, tuple)):
        raise ValueError(f"The input must be text or a list of content parts; got {type(input).__name__}.")
    parts = parts_from(input)
    for place, part in enumerate(parts):
        if not is_part(part):
            raise ValueError(
                f"Part {place} of the input is not text, an image or a file: {part!r:.80}. "
                "Use a string, tw.image() or tw.file(); earlier messages go in history=."
            )
    if not any(part["type"] != "text" or part["text"].strip() for part in parts):
        raise ValueError("The input is empty.")
    return cast(list[Json], mend(parts))


def checked_history(history: History) -> list[Message]:
    """A copy of the history, which its owner's later changes cannot reach. Raises ValueError, naming the fault."""
    if isinstance(history, str) or not isinstance(history, Sequence):
        raise ValueError(f"A history is a list of messages, such as outcome.history; got {type(history).__name__}.")
    validate(history)
    try:
        return copy_of(history)
    except TypeError as error:
        raise ValueError(f"The history is not plain JSON: {error}.") from None


def copy_of(history: History) -> list[Message]:
    return cast(list[Message], msgspec.to_builtins(list(history)))


def parts_from(items: Sequence[Any]) -> list[Any]:
    return [{"type": "text", "text": item} if isinstance(item, str) else item for item in items]


def is_part(value: Any) -> bool:
    """Exact keys, because a tool's own JSON may well hold {"type": "file", "url": ..., "size": ...}."""
    if not (isinstance(value, dict) and all(isinstance(field, str) for field in value.values())):
        return False
    if value.get("type") == "text":
        return value.keys() == {"type", "text"}
    return is_media(value) and value.keys() <= {"type", "url", "data", "media_type", "name"}
