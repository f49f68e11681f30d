"""Text and content parts, as callers and tools hand them to the loop."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import mend
from turnwire.blocks.messages import History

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
        if not (is_text(part) or is_media(part)):
            raise ValueError(
                f"Part {place} of the input is not text, an image or a file: {part!r:.80}. "
                "Use a string, tw.image() or tw.file(); earlier messages go in history=."
            )
    if not any(is_media(part) or part["text"].strip() for part in parts):
        raise ValueError("The input is empty.")
    return cast(list[Json], mend(parts))


def parts_from(items: Sequence[Any]) -> list[Any]:
    return [{"type": "text", "text": item} if isinstance(item, str) else item for item in items]


def is_text(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)


def is_media(part: Any) -> bool:
    # Exact keys, because a tool's own JSON may well hold {"type": "file", "url": ..., "size": ...}.
    return (
        isinstance(part, dict)
        and part.get("type") in ("image", "file")
        and part.keys() <= {"type", "url", "data", "media_type", "name"}
        and all(isinstance(value, str) for value in part.values())
        and ("url" in part or part.keys() >= {"data", "media_type"})
    )


def checked_history(history: History) -> History:
    """The history, if it is a list of messages. Raises ValueError, naming the first that is not one."""
    if not isinstance(history, (list, tuple)):
        raise ValueError(f"A history is a list of messages, such as outcome.history; got {type(history).__name__}.")
    for place, message in enumerate(history):
        if not _is_message(message):
            raise ValueError(
                f"Message {place} of the history needs a role and content, as text or typed parts: {message!r:.80}. "
                "Convert OpenAI-style messages with tw.from_openai()."
            )
    return history


def _is_message(message: Any) -> bool:
    if not isinstance(message, dict) or message.get("role") not in ("system", "user", "assistant", "tool"):
        return False
    content = message.get("content")
    if isinstance(content, list):
        return all(isinstance(part, dict) and "type" in part for part in content)
    return isinstance(content, str) and message["role"] != "tool" and "tool_calls" not in message
