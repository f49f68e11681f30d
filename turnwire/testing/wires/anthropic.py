"""Anthropic Messages."""

from collections.abc import Iterator
from typing import NamedTuple

from turnwire.blocks.events import Json, Usage
from turnwire.testing.parts import Call, Cue, FilledReply, Part, Problem, Reasoning
from turnwire.testing.steps import Step
from turnwire.testing.wires.framing import event

MODEL = "claude-sonnet-4-6"
CALL_PREFIX = "toolu"
KEEP_ALIVE = event({"type": "ping"}).data

STOPS = {"end": "end_turn", "length": "max_tokens", "filtered": "refusal", "pause": "pause_turn"}
STOPS |= {"invalid": "schema_enforcement_failed"}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class ContentBlock(NamedTuple):
    whole: Json
    empty: Json
    deltas: list[Json]

    def events(self, index: int) -> list[Json]:
        return [
            {"type": "content_block_start", "index": index, "content_block": self.empty},
            *({"type": "content_block_delta", "index": index, "delta": delta} for delta in self.deltas),
            {"type": "content_block_stop", "index": index},
        ]


def stream(reply: FilledReply) -> Iterator[Step]:
    yield event({"type": "message_start", "message": opening(f"msg_{reply.cue.serial:02}", reply.model, reply.usage)})
    for index, block in enumerate(_blocks(reply)):
        yield from map(event, block.events(index))
    yield from map(event, closing(STOPS.get(reply.stop, reply.stop), reply.usage))


def whole(reply: FilledReply) -> Json:
    return opening(f"msg_{reply.cue.serial:02}", reply.model, reply.usage) | {
        "content": [block.whole for block in _blocks(reply)],
        "stop_reason": STOPS.get(reply.stop, reply.stop),
        "usage": usage_of(reply.usage),
    }


def error(problem: Problem, cue: Cue) -> Iterator[Step]:
    yield event(error_body(problem))


def error_body(problem: Problem) -> Json:
    return {"type": "error", "error": {"type": error_type(problem), "message": problem.message}}


def error_type(problem: Problem) -> str:
    usual = "api_error" if problem.status >= 500 else "invalid_request_error"
    return problem.code or _ERROR_TYPES.get(problem.status, usual)


def opening(message_id: str, model: str, usage: Usage) -> Json:
    return {
        "id": message_id,
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": usage_of(usage, output_tokens=min(1, usage.output_tokens or 0)),
    }


def closing(stop_reason: str, usage: Usage) -> list[Json]:
    delta = {"stop_reason": stop_reason, "stop_sequence": None}
    return [{"type": "message_delta", "delta": delta, "usage": usage_of(usage)}, {"type": "message_stop"}]


def usage_of(usage: Usage, output_tokens: int | None = None) -> Json:
    """This wire counts cached tokens apart from `input_tokens`."""
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    counts: Json = {
        "input_tokens": (usage.input_tokens or 0) - read - written,
        "cache_creation_input_tokens": written,
        "cache_read_input_tokens": read,
        "output_tokens": usage.output_tokens or 0 if output_tokens is None else output_tokens,
    }
    if usage.reasoning_tokens is not None and output_tokens is None:
        counts["output_tokens_details"] = {"thinking_tokens": usage.reasoning_tokens}
    return counts


def block_of(part: Part) -> ContentBlock:
    if isinstance(part, Call):
        empty: Json = {"type": "tool_use", "id": part.id, "name": part.name, "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": delta} for delta in ("", *part.deltas)]
        return ContentBlock(empty | {"input": part.arguments}, empty, deltas)
    if isinstance(part, Reasoning):
        empty = {"type": "thinking", "thinking": "", "signature": ""}
        deltas = [{"type": "thinking_delta", "thinking": delta} for delta in part.deltas]
        deltas.append({"type": "signature_delta", "signature": part.signature})
        return ContentBlock(empty | {"thinking": part.text, "signature": part.signature}, empty, deltas)
    deltas = [{"type": "text_delta", "text": delta} for delta in part.deltas]
    return ContentBlock({"type": "text", "text": part.text}, {"type": "text", "text": ""}, deltas)


def _blocks(reply: FilledReply) -> Iterator[ContentBlock]:
    for part in reply.parts:
        block = block_of(part)
        if not isinstance(part, Call) or part.result is None:
            yield block
            continue
        # The MCP connector is the one way in which the API runs a tool of any name.
        connector = {"type": "mcp_tool_use", "server_name": "tools"}
        yield ContentBlock(block.whole | connector, block.empty | connector, block.deltas)
        content = [{"type": "text", "text": part.result}]
        result = {"type": "mcp_tool_result", "tool_use_id": part.id, "is_error": part.is_error, "content": content}
        yield ContentBlock(result, result, [])
