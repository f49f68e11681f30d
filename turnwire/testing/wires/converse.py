"""Bedrock's Converse, in AWS's binary event stream."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from turnwire.adapters.parsing import eventstream
from turnwire.blocks.events import Json, Usage
from turnwire.testing.parts import Call, Cue, FilledReply, Problem, Reasoning
from turnwire.testing.steps import Send, Step
from turnwire.testing.wires.framing import encode

MODEL = "us.anthropic.claude-sonnet-4-6"
CALL_PREFIX = "tooluse"
STREAM_TYPE = eventstream.CONTENT_TYPE

_STRING = 7  # The type of a header's value.
_STOPS = {"end": "end_turn", "length": "max_tokens", "filtered": "guardrail_intervened", "refusal": "content_filtered"}
_STOPS |= {"invalid": "malformed_tool_use"}
_EXCEPTIONS = {
    401: "UnrecognizedClientException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
    504: "ModelTimeoutException",
    529: "ServiceUnavailableException",
}


def frame(payload: bytes, headers: dict[str, str]) -> bytes:
    """One frame of an event stream."""
    fields = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), _STRING, len(value.encode())) + value.encode()
        for name, value in headers.items()
    )
    return eventstream.framed(fields, payload)


def event(name: str, payload: Json, kind: str = "event") -> Send:
    headers = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    return Send(frame(encode(payload), headers))


KEEP_ALIVE = event("ping", {}).data  # Bedrock sends none, and AWS's clients skip an event that they do not know.


class _Block(NamedTuple):
    whole: Json
    start: Json | None
    deltas: list[Json]


def stream(reply: FilledReply) -> Iterator[Step]:
    yield event("messageStart", {"role": "assistant"})
    for index, block in enumerate(_blocks(reply)):
        place = {"contentBlockIndex": index}
        if block.start:
            yield event("contentBlockStart", place | {"start": block.start})
        for delta in block.deltas:
            yield event("contentBlockDelta", place | {"delta": delta})
        yield event("contentBlockStop", place)
    yield event("messageStop", _stop(reply))
    yield event("metadata", _metadata(reply.usage))


def whole(reply: FilledReply) -> Json:
    message = {"content": [block.whole for block in _blocks(reply)], "role": "assistant"}
    return {"output": {"message": message}} | _stop(reply) | _metadata(reply.usage)


def error(problem: Problem, cue: Cue) -> Iterator[Step]:
    name = "ModelStreamErrorException" if problem.status == 424 and not problem.code else _exception(problem)
    yield event(name[0].lower() + name[1:], error_body(problem), "exception")


def error_body(problem: Problem) -> Json:
    return {"message": problem.message}


def error_headers(problem: Problem) -> dict[str, str]:
    return {"x-amzn-errortype": f"{_exception(problem)}:http://internal.amazon.com/coral/com.amazon.bedrock/"}


def _exception(problem: Problem) -> str:
    usual = "InternalServerException" if problem.status >= 500 else "ValidationException"
    return problem.code or _EXCEPTIONS.get(problem.status, usual)


def _stop(reply: FilledReply) -> Json:
    return {"stopReason": _STOPS.get(reply.stop, reply.stop)}


def _metadata(usage: Usage) -> Json:
    """This wire counts cached tokens apart from `inputTokens`."""
    cached = {"cacheReadInputTokens": usage.cache_read_tokens, "cacheWriteInputTokens": usage.cache_write_tokens}
    counts = {name: count for name, count in cached.items() if count is not None}
    fresh = (usage.input_tokens or 0) - sum(counts.values())
    counts |= {"inputTokens": fresh, "outputTokens": usage.output_tokens or 0, "totalTokens": usage.total_tokens}
    return {"metrics": {"latencyMs": 100}, "usage": counts}


def _blocks(reply: FilledReply) -> Iterator[_Block]:
    for part in reply.parts:
        if isinstance(part, Call):
            yield from _call(part)
        elif isinstance(part, Reasoning):
            signed = {"signature": part.signature} if part.signature else {}
            pieces = [*({"text": delta} for delta in part.deltas), *filter(None, [signed])]
            content = {"reasoningContent": {"reasoningText": {"text": part.text} | signed}}
            yield _Block(content, None, [{"reasoningContent": piece} for piece in pieces])
        else:
            yield _Block({"text": part.text}, None, [{"text": delta} for delta in part.deltas])


def _call(call: Call) -> Iterator[_Block]:
    use: Json = {"name": call.name, "toolUseId": call.id} | ({} if call.result is None else {"type": "server_tool_use"})
    deltas = [{"toolUse": {"input": delta}} for delta in call.deltas]
    yield _Block({"toolUse": use | {"input": call.arguments}}, {"toolUse": use}, deltas)
    if call.result is not None:
        status = "error" if call.is_error else "success"
        result: Json = {"status": status, "toolUseId": call.id, "type": f"{call.name}_result"}
        content = [{"text": call.result}]
        yield _Block({"toolResult": result | {"content": content}}, {"toolResult": result}, [{"toolResult": content}])
