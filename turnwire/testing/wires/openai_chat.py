"""OpenAI Chat Completions, with reasoning in `reasoning_content` as compatible servers send it."""

from collections.abc import Iterator

from turnwire.blocks.events import Json, Usage
from turnwire.testing.parts import Call, Cue, FilledReply, Problem, Prose, Reasoning, Refusal, Text
from turnwire.testing.steps import Send, Step
from turnwire.testing.wires.framing import CREATED, data

MODEL = "gpt-5.5"

_FIELDS: dict[type[Prose], str] = {Text: "content", Reasoning: "reasoning_content", Refusal: "refusal"}
_STOPS = {"tool_use": "tool_calls", "length": "length", "filtered": "content_filter"}
_STOPS |= {"invalid": "malformed_function_call", "other": "other"}
_ERROR_CODES = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}


def stream(reply: FilledReply) -> Iterator[Step]:
    envelope = _envelope(reply, "chat.completion.chunk")

    def chunk(delta: Json, finish_reason: str | None = None) -> Send:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return data(envelope | {"choices": [choice]})

    yield chunk({"role": "assistant", "content": "", "refusal": None})
    index = 0
    for part in reply.parts:
        if isinstance(part, Call):
            yield chunk({"tool_calls": [{"index": index} | _call(part, "")]})
            for delta in part.deltas:
                yield chunk({"tool_calls": [{"index": index, "function": {"arguments": delta}}]})
            index += 1
        else:
            yield from (chunk({_FIELDS[type(part)]: delta}) for delta in part.deltas)
    yield chunk({}, _STOPS.get(reply.stop, "stop"))
    if reply.cue.usage:
        yield data(envelope | {"choices": [], "usage": _usage(reply.usage)})
    yield Send(b"data: [DONE]\n\n")


def whole(reply: FilledReply) -> Json:
    message: Json = {"role": "assistant", "content": None, "refusal": None}
    for part in reply.parts:
        if isinstance(part, Call):
            message.setdefault("tool_calls", []).append(_call(part, part.text))
        else:
            field = _FIELDS[type(part)]
            message[field] = (message.get(field) or "") + part.text
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _STOPS.get(reply.stop, "stop")}
    return _envelope(reply, "chat.completion") | {"choices": [choice], "usage": _usage(reply.usage)}


def error(problem: Problem, cue: Cue) -> Iterator[Step]:
    yield data(error_body(problem))


def error_body(problem: Problem) -> Json:
    kind = "server_error" if problem.status >= 500 else "invalid_request_error"
    kind = "requests" if problem.status == 429 else kind
    overloaded = "server_is_overloaded" if problem.status in (503, 529) else None
    code = problem.code or _ERROR_CODES.get(problem.status, overloaded)
    return {"error": {"message": problem.message, "type": kind, "param": None, "code": code}}


def _envelope(reply: FilledReply, kind: str) -> Json:
    return {"id": f"chatcmpl-{reply.cue.serial:02}", "object": kind, "created": CREATED, "model": reply.model}


def _call(call: Call, arguments: str) -> Json:
    if call.result is not None:
        raise ValueError(f"Chat Completions runs no tool itself, so the call to {call.name} cannot have a result.")
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _usage(usage: Usage) -> Json:
    cached = {"cached_tokens": usage.cache_read_tokens or 0}
    if usage.cache_write_tokens is not None:
        cached["cache_write_tokens"] = usage.cache_write_tokens
    return {
        "prompt_tokens": usage.input_tokens or 0,
        "completion_tokens": usage.output_tokens or 0,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": cached,
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
    }
