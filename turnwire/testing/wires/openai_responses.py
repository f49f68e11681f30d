"""OpenAI Responses."""

from collections.abc import Iterator
from typing import NamedTuple

from turnwire.blocks.events import Json, Usage
from turnwire.testing.parts import Call, Cue, FilledReply, Problem, Reasoning, Refusal, Text
from turnwire.testing.steps import Step
from turnwire.testing.wires import openai_chat
from turnwire.testing.wires.framing import CREATED, event

MODEL = openai_chat.MODEL

error_body = openai_chat.error_body
_INCOMPLETE = {"length": "max_output_tokens", "filtered": "content_filter"}
_INCOMPLETE |= {"invalid": "malformed_function_call", "other": "other"}


class ScriptedItem(NamedTuple):
    whole: Json
    empty: Json
    """What differs from `whole` when the item is added."""
    events: list[tuple[str, Json]]


def stream(reply: FilledReply) -> Iterator[Step]:
    for number, (kind, fields) in enumerate(_events(reply)):
        yield event({"type": f"response.{kind}", "sequence_number": number} | fields)


def whole(reply: FilledReply) -> Json:
    reason = _INCOMPLETE.get(reply.stop)
    return _response(reply.cue, reply.model) | {
        "status": "incomplete" if reason else "completed",
        "incomplete_details": {"reason": reason} if reason else None,
        "output": [item.whole for item in _items(reply)],
        "usage": _usage(reply.usage),
    }


def error(problem: Problem, cue: Cue) -> Iterator[Step]:
    details = error_body(problem)["error"]
    failed = {"status": "failed", "error": {"code": details["code"] or details["type"], "message": problem.message}}
    yield event({"type": "error", "error": details})
    yield event({"type": "response.failed", "response": _response(cue, cue.model or MODEL) | failed})


def _response(cue: Cue, model: str) -> Json:
    return {
        "id": f"resp_{cue.serial:02}",
        "object": "response",
        "created_at": CREATED,
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "model": model,
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": None,
    }


def _events(reply: FilledReply) -> Iterator[tuple[str, Json]]:
    for kind in ("created", "in_progress"):
        yield kind, {"response": _response(reply.cue, reply.model)}
    for index, item in enumerate(_items(reply)):
        yield "output_item.added", {"output_index": index, "item": item.whole | item.empty}
        for kind, fields in item.events:
            yield kind, {"item_id": item.whole["id"], "output_index": index} | fields
        yield "output_item.done", {"output_index": index, "item": item.whole}
    response = whole(reply)
    yield response["status"], {"response": response}


def _items(reply: FilledReply) -> Iterator[ScriptedItem]:
    for index, part in enumerate(reply.parts):
        number = f"{reply.cue.serial:02}{index:02}"
        if isinstance(part, Call):
            yield _function_call(part, number) if part.result is None else _mcp_call(part)
        elif isinstance(part, Reasoning):
            yield _reasoning(part, number)
        else:
            yield _message(part, number)


def _message(part: Text | Refusal, number: str) -> ScriptedItem:
    kind, key = ("refusal", "refusal") if isinstance(part, Refusal) else ("output_text", "text")
    logprobs: Json = {} if isinstance(part, Refusal) else {"logprobs": []}
    content: Json = {"type": kind, key: part.text} | logprobs | ({"annotations": []} if logprobs else {})
    place = {"content_index": 0}
    return ScriptedItem(
        {"id": f"msg_{number}", "type": "message", "status": "completed", "role": "assistant", "content": [content]},
        {"status": "in_progress", "content": []},
        [
            ("content_part.added", place | {"part": content | {key: ""}}),
            *((f"{kind}.delta", place | {"delta": delta} | logprobs) for delta in part.deltas),
            (f"{kind}.done", place | {key: part.text} | logprobs),
            ("content_part.done", place | {"part": content}),
        ],
    )


def _reasoning(part: Reasoning, number: str) -> ScriptedItem:
    summary = {"type": "summary_text", "text": part.text}
    place: Json = {"summary_index": 0}
    return ScriptedItem(
        {"id": f"rs_{number}", "type": "reasoning", "encrypted_content": part.signature, "summary": [summary]},
        {"summary": []},
        [
            ("reasoning_summary_part.added", place | {"part": summary | {"text": ""}}),
            *(("reasoning_summary_text.delta", place | {"delta": delta}) for delta in part.deltas),
            ("reasoning_summary_text.done", place | {"text": part.text}),
            ("reasoning_summary_part.done", place | {"part": summary}),
        ],
    )


def _function_call(call: Call, number: str) -> ScriptedItem:
    item = {"id": f"fc_{number}", "type": "function_call", "status": "completed", "call_id": call.id}
    return ScriptedItem(
        item | {"name": call.name, "arguments": call.text},
        {"status": "in_progress", "arguments": ""},
        _argument_events("function_call", call),
    )


def _mcp_call(call: Call) -> ScriptedItem:
    """A remote MCP server is the one way in which the API runs a tool of any name."""
    status = "failed" if call.is_error else "completed"
    item: Json = {"id": call.id, "type": "mcp_call", "status": status, "server_label": "tools", "name": call.name}
    nothing = {"output": None, "error": None}
    return ScriptedItem(
        item | {"arguments": call.text} | nothing | {"error" if call.is_error else "output": call.result},
        {"status": "in_progress", "arguments": ""} | nothing,
        [("mcp_call.in_progress", {}), *_argument_events("mcp_call", call), (f"mcp_call.{status}", {})],
    )


def _argument_events(kind: str, call: Call) -> list[tuple[str, Json]]:
    deltas = [(f"{kind}_arguments.delta", {"delta": delta}) for delta in call.deltas]
    return [*deltas, (f"{kind}_arguments.done", {"name": call.name, "arguments": call.text})]


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input_tokens or 0,
        "input_tokens_details": {
            "cached_tokens": usage.cache_read_tokens or 0,
            "cache_write_tokens": usage.cache_write_tokens or 0,
        },
        "output_tokens": usage.output_tokens or 0,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
        "total_tokens": usage.total_tokens,
    }
