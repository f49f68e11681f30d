"""From what a tool returned or raised to its call's result."""

import logging
import traceback
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from turnwire.blocks.events import Json, ToolCallEnd, ToolResult, error_result
from turnwire.blocks.jsontext import dumps, mend
from turnwire.classification.redaction import redact_text
from turnwire.loop.content import is_part, parts_from

logger = logging.getLogger("turnwire.tools")


class ToolError(Exception):
    """Raise it in a tool for an error result that holds just `content`: anything that the tool could return."""

    def __init__(self, content: Any) -> None:
        super().__init__(content)
        self.content = content


def raised(call: ToolCallEnd, error: BaseException, secrets: Sequence[str]) -> ToolResult:
    if isinstance(error, ToolError):
        return replace(returned(call, error.content), is_error=True)
    return error_result(call, reported(call, error, secrets))


def reported(call: ToolCallEnd, error: BaseException, secrets: Sequence[str]) -> str:
    """Log an exception from a tool's code with its traceback, and describe it for the model. Neither holds a key."""
    if logger.isEnabledFor(logging.ERROR):
        details = (type(error), error, error.__traceback__)
        record = logger.makeRecord(
            logger.name, logging.ERROR, __file__, 0, "The tool %r raised.", (call.name,), details
        )
        record.exc_text = redact_text("".join(traceback.format_exception(error)).rstrip(), secrets)
        logger.handle(record)
    return redact_text(_described(error), secrets)


def returned(call: ToolCallEnd, value: Any) -> ToolResult:
    """The whole of what a tool returned: text as it is, images and files as parts, anything else as JSON."""
    if value is None or isinstance(value, str):
        return _from_parts(call, parts_from([value or ""]))
    items = value if isinstance(value, (list, tuple)) else [value]
    if any(map(is_part, items)) and all(isinstance(item, str) or is_part(item) for item in items):
        return _from_parts(call, parts_from(items))
    try:
        return ToolResult(block=call.block, id=call.id, text=_json_of(value))
    except (ValueError, TypeError, RecursionError) as error:
        return error_result(call, f"The tool ran, but its result cannot be written as JSON: {error}")


def _described(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):  # Its own text only counts its errors.
        return "; ".join(map(_described, error.exceptions))
    try:
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:  # Its `__str__` is the tool's code too.
        return type(error).__name__


def _from_parts(call: ToolCallEnd, parts: list[Json]) -> ToolResult:
    text = "\n".join(part["text"] for part in parts if part["type"] == "text")
    media = [part for part in parts if part["type"] != "text"]
    return ToolResult(block=call.block, id=call.id, text=mend(text), parts=mend(media) or None)


def _json_of(value: Any) -> str:
    from pydantic_core import to_jsonable_python

    plain = to_jsonable_python(mend(value), bytes_mode="base64", inf_nan_mode="null", fallback=str)
    return str(mend(dumps(plain)))
