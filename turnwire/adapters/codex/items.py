"""Codex's items and errors. `exec` writes their keys in snake case, and the app-server in camel case."""

import re
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from turnwire.adapters.content import Content, read_content
from turnwire.blocks.block import Call
from turnwire.blocks.events import Json, Usage
from turnwire.blocks.jsontext import count_of, dumps, label
from turnwire.blocks.tracker import Tracker
from turnwire.classification.failure import Failure, provider_failure
from turnwire.classification.http import classify_error

# The keys that hold each call's input.
_INPUTS = {
    "command_execution": ("command",),
    "file_change": ("changes",),
    "web_search": ("query", "action"),
    "image_view": ("path",),
    "image_generation": ("revised_prompt",),
}
_NOT_INPUT = ("id", "type", "status", "result", "error", "duration_ms", "started_at_ms", "completed_at_ms")
_OMITTED = re.compile(r"\n\.\.\. \d+ bytes omitted \.\.\.\n")


@lru_cache(1024)
def snake(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


@lru_cache(1024)
def is_call(item_type: str) -> bool:
    family = snake(item_type)
    return family in _INPUTS or family.endswith("_tool_call")


def read_call(tracker: Tracker, item: Json, *, done: bool) -> None:
    """A call's input is whole when its item starts, except a web search's, which comes when it is done.

    The item's keys are in snake case.
    """
    family = snake(item["type"])
    call = tracker.call(item.get("id"))
    if not call or call.answered:
        name = item.get("tool") if "arguments" in item else item["type"]
        ours = family == "dynamic_tool_call"
        message = tracker.message()
        call = message.start_call(len(message.blocks), item.get("id"), name, executor="client" if ours else "provider")
    if not call.ended and (done or family != "web_search"):
        call.snapshot_input(item["arguments"] if "arguments" in item else _input_of(item, family))
        call.end("complete")
    if done:
        _read_result(tracker, call, item, family)


def _read_result(tracker: Tracker, call: Call, item: Json, family: str) -> None:
    text, parts, has_more = _output_of(item)
    failed = item.get("status") in ("failed", "declined") or item.get("success") is False or bool(item.get("error"))
    native = {key: item[key] for key in ("exit_code", "server") if item.get(key) is not None}
    if has_more:
        native["result"] = item.get("result") or item.get("content_items")
    truncated = family == "command_execution" and bool(_OMITTED.search(text))
    tracker.result(call, text=text, parts=parts, is_error=failed, truncated=truncated, native=native or None)


def _input_of(item: Json, family: str) -> Json:
    keys = _INPUTS.get(family) or [key for key in item if key not in _NOT_INPUT]
    return {key: item[key] for key in keys if item.get(key) is not None}


def _output_of(item: Json) -> Content:
    if error := item.get("error"):
        return Content(str(error.get("message") or dumps(error)) if isinstance(error, dict) else str(error))
    result = item.get("result")
    if isinstance(result, dict) and "content" in result:
        content = read_content(result["content"])
        structured = result.get("structured_content") or result.get("structuredContent")
        if structured and not result["content"]:
            return Content(dumps(structured))
        return content._replace(has_more=True) if structured else content
    return read_content(item.get("aggregated_output") or item.get("content_items") or result)


def usage_of(raw: Json) -> Usage:
    figures = {snake(key): count_of(figure) for key, figure in raw.items()}
    return Usage(
        input_tokens=figures.get("input_tokens"),
        output_tokens=figures.get("output_tokens"),
        reasoning_tokens=figures.get("reasoning_output_tokens"),
        cache_read_tokens=figures.get("cached_input_tokens"),
        cache_write_tokens=figures.get("cache_write_input_tokens"),
    )


def words_of(error: Json) -> str:
    return ": ".join(filter(None, (label(error.get("message")), label(error.get("additionalDetails")))))


def failure_of(error: Json) -> Failure:
    """`exec` has only prose. The app-server adds a kind: a name, or an object under that name with the HTTP status."""
    kind: Any = error.get("codexErrorInfo")
    status = None
    if isinstance(kind, dict) and kind:
        kind, details = next(iter(kind.items()))
        status = (details or {}).get("httpStatusCode")
    if words_of(error).startswith("Missing environment variable"):  # The one that should hold the key.
        return provider_failure("PROVIDER_AUTH", words_of(error), native=error)
    said = {"message": words_of(error) or "The turn failed.", "code": kind and snake(kind)}
    return replace(classify_error(said, status=status if type(status) is int else None), native=error)
