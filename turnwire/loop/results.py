"""The results that the loop gives to calls."""

from typing import Any

from turnwire.blocks.events import ToolCallEnd, ToolResult
from turnwire.blocks.jsontext import dumps, mend
from turnwire.loop.content import is_media, is_text, parts_from


def not_run(call: ToolCallEnd, reason: str) -> ToolResult:
    """For a call that had no effect. The reason is a whole sentence."""
    return error_result(call, f"The tool was not run. {reason}")


def outcome_unknown(call: ToolCallEnd, reason: str) -> ToolResult:
    """For a call that was stopped after it may have started. The reason is a whole sentence."""
    return error_result(call, f"Tool outcome unknown: it was stopped, and may or may not have taken effect. {reason}")


def raised(call: ToolCallEnd, error: BaseException) -> ToolResult:
    return error_result(call, f"{type(error).__name__}: {error}".removesuffix(": "))


def error_result(call: ToolCallEnd, text: str) -> ToolResult:
    return ToolResult(block=call.block, id=call.id, text=mend(text), is_error=True)


def returned(call: ToolCallEnd, value: Any) -> ToolResult:
    """The whole of what a tool returned: text as it is, images and files as parts, anything else as JSON."""
    if value is None or isinstance(value, str):
        return ToolResult(block=call.block, id=call.id, text=mend("".join([value or ""])))  # Never a subclass of str.
    items = value if isinstance(value, (list, tuple)) else [value]
    if media := [item for item in items if is_media(item)]:
        parts = parts_from([item for item in items if not is_media(item)])
        if all(map(is_text, parts)):
            text = "\n".join(part["text"] for part in parts)
            return ToolResult(block=call.block, id=call.id, text=mend(text), parts=mend(media))
    try:
        return ToolResult(block=call.block, id=call.id, text=_json_of(value))
    except (ValueError, TypeError, RecursionError) as error:
        return error_result(call, f"The tool ran, but its result cannot be written as JSON: {error}")


def _json_of(value: Any) -> str:
    from pydantic_core import to_jsonable_python

    plain = to_jsonable_python(mend(value), bytes_mode="base64", inf_nan_mode="strings", fallback=str)
    return str(mend(dumps(plain)))
