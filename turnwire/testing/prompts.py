"""The text of a request's last message, in any API's dialect, for the rows that have `when`."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

_HISTORIES = ("messages", "input", "contents")
_NOT_TEXT = {"role", "type", "id", "call_id", "tool_call_id", "tool_use_id", "toolUseId", "name", "status"}
_NOT_TEXT |= {"cache_control", "cachePoint", "source", "inlineData", "image", "image_url", "file_data", "is_error"}


def last_message(body: Any) -> str:
    """The results of one round count as one message, and system messages as none."""
    history = next((body[key] for key in _HISTORIES if key in body), "") if isinstance(body, dict) else ""
    match history:
        case [*_, {"role": "user", "content": str(text)}]:
            return text
    if isinstance(history, list):
        said = [each for each in reversed(history) if _kind(each) not in ("system", "developer")]
        history = [*takewhile(lambda each: _kind(each) in ("tool", "function_call_output"), said)][::-1] or said[:1]
    return "\n".join(_texts(history))


def _kind(message: Any) -> Any:
    return message.get("role") or message.get("type") if isinstance(message, dict) else None


def _texts(value: Any, *, is_result: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            if is_result or key not in _NOT_TEXT:
                yield from _texts(item, is_result=is_result or key in ("response", "json"))
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, is_result=is_result)
    elif value is not None:
        yield str(value)
