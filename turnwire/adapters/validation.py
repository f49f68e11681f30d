"""The check that a history has the documented shape, with errors that say where it does not."""

from collections.abc import Sequence
from typing import Any

_PART_TYPES = {
    "system": ("text",),
    "user": ("text", "image", "file", "tool_result"),
    "assistant": ("text", "tool_call", "reasoning", "refusal", "tool_result", "native"),
    "tool": ("tool_result",),
}
_ROLES = ", ".join(_PART_TYPES)
_WITHOUT_TEXT = ("tool_call", "native", "image", "file")
_OPENAI_PART_TYPES = ("image_url", "input_audio")
_CONVERT = "is in OpenAI's style. Convert the list with turnwire.from_openai()"


def validate(history: Any) -> None:
    """Raise ValueError for the first message that is malformed."""
    if isinstance(history, str) or not isinstance(history, Sequence):
        raise ValueError(f"A history is a list of messages, not a {type(history).__name__}.")
    for index, message in enumerate(history):
        if fault := _message_fault(message):
            raise ValueError(f"Message {index} of the history {fault}.")


def is_media(part: Any) -> bool:
    if not isinstance(part, dict) or part.get("type") not in ("image", "file"):
        return False
    return bool(part["url"] if "url" in part else part.get("data") and part.get("media_type"))


def _message_fault(message: Any) -> str | None:
    if not isinstance(message, dict):
        return f"is a {type(message).__name__}, not a dict with a role and content"
    role, content = message.get("role"), message.get("content")
    if "tool_call_id" in message or message.get("tool_calls"):
        return _CONVERT
    if not isinstance(role, str) or role not in _PART_TYPES:
        return _CONVERT if role == "developer" else f"has the role {role!r}, which is not one of {_ROLES}"
    if isinstance(content, str) and role != "tool":
        return None
    if not isinstance(content, list):
        needed = "a list of tool_result parts" if role == "tool" else "a string or a list of parts"
        return f"needs {needed} as its content"
    for part in content:
        if fault := _part_fault(part, _PART_TYPES[role]):
            return fault
    return None


def _part_fault(part: Any, allowed: tuple[str, ...]) -> str | None:
    if not isinstance(part, dict):
        return f"has a part that is a {type(part).__name__}, not a dict with a type"
    kind = part.get("type")
    if kind not in allowed:
        if kind in _OPENAI_PART_TYPES:
            return _CONVERT
        return f"has a part of type {kind!r} where only {', '.join(allowed)} can stand"
    if kind not in _WITHOUT_TEXT:
        return None if isinstance(part.get("text"), str) else f"has a {kind} part whose text is not a string"
    if kind in ("image", "file") and not is_media(part):
        return _CONVERT if "file" in part else f"has a part of type {kind!r} with neither url, nor data and media_type"
    return None
