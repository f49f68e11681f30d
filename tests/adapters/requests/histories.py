"""Short ways to write the histories that these tests send."""

import json

from turnwire.adapters.building.request import ToolSpec

WIRES = ["anthropic", "openai-chat", "openai-responses", "gemini"]
WEATHER = ToolSpec("weather", "Today's weather.", {"type": "object", "properties": {"city": {"type": "string"}}})
PNG = {"type": "image", "media_type": "image/png", "data": "cG5n"}
PDF = {"type": "file", "media_type": "application/pdf", "data": "cGRm", "name": "a.pdf"}


def _parts(parts):
    return [text(part) if isinstance(part, str) else part for part in parts]


def user(*parts):
    return {"role": "user", "content": _parts(parts or ["Hi"])}


def assistant(*parts, **facts):
    return {"role": "assistant", "content": _parts(parts), **facts}


def tool(*results):
    return {"role": "tool", "content": list(results)}


def text(words, **facts):
    return {"type": "text", "text": words, **facts}


def reasoning(words, **native):
    return {"type": "reasoning", "text": words, "native": native}


def call(id=None, city="Oslo", **facts):
    part = {"type": "tool_call", "id": id, "name": "weather", "input": {"city": city}, "executor": "client", **facts}
    return {key: value for key, value in part.items() if value is not None}


def result(id=None, words="Rain", **facts):
    return {"type": "tool_result", "text": words, **({"id": id} if id else {}), **facts}


def exchanges(dialect, body):
    """Each call in a body as (id, arguments, result), paired the way that its API pairs them."""
    if dialect == "gemini":
        parts = [part for content in body["contents"] for part in content["parts"]]
        calls = [part["functionCall"] for part in parts if "functionCall" in part]
        results = [part["functionResponse"]["response"] for part in parts if "functionResponse" in part]
        return [(c.get("id"), c["args"], *r.values()) for c, r in zip(calls, results, strict=True)]
    if dialect == "anthropic":
        blocks = [block for message in body["messages"] for block in message["content"]]
        calls = {b["id"]: b["input"] for b in blocks if b["type"] == "tool_use"}
        results = {b["tool_use_id"]: b["content"] for b in blocks if b["type"] == "tool_result"}
    elif dialect == "openai-chat":
        messages = body["messages"]
        calls = {c["id"]: json.loads(c["function"]["arguments"]) for m in messages for c in m.get("tool_calls", ())}
        results = {m["tool_call_id"]: m["content"] for m in messages if m["role"] == "tool"}
    else:
        calls = {i["call_id"]: json.loads(i["arguments"]) for i in body["input"] if i.get("type") == "function_call"}
        results = {i["call_id"]: i["output"] for i in body["input"] if i.get("type") == "function_call_output"}
    return [(id, arguments, results[id]) for id, arguments in calls.items()]


def conversation(body):
    return body.get("messages") or body.get("input") or body["contents"]
