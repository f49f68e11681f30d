"""The log of an ACP agent that says only what the protocol defines."""

from collections.abc import Iterator

from turnwire.blocks.events import Json
from turnwire.testing.parts import Call, Cue, FilledReply, Problem, Reasoning, result_of
from turnwire.testing.steps import Send, Step
from turnwire.testing.wires import gemini_acp
from turnwire.testing.wires.framing import line

MODEL = "model"
OPENING = 2

_STOPS = {"length": "max_tokens", "refusal": "refusal", "filtered": "refusal"}

interrupted = gemini_acp.interrupted


def stream(reply: FilledReply) -> Iterator[Step]:
    def update(kind: str, **fields: object) -> Send:
        params = {"sessionId": reply.conversation, "update": {"sessionUpdate": kind, **fields}}
        return _frame({"method": "session/update", "params": params})

    yield _frame({"id": 1, "result": {"protocolVersion": 1, "agentCapabilities": {}}})
    yield _frame({"id": 2, "result": gemini_acp.opened(reply.conversation, reply.model)})
    for parts, _ in reply.hops():
        for part in parts:
            if isinstance(part, Call):
                yield update("tool_call", toolCallId=part.id, name=part.name, title=part.name, rawInput=part.arguments)
                continue
            kind = "agent_thought_chunk" if isinstance(part, Reasoning) else "agent_message_chunk"
            yield from (update(kind, content=_text(delta)) for delta in part.deltas)
        for call in (part for part in parts if isinstance(part, Call)):
            result = result_of(call)
            status, content = "failed" if result.is_error else "completed", _text(result.text)
            yield update(
                "tool_call_update", toolCallId=call.id, status=status, content=[{"type": "content", "content": content}]
            )
    spent = reply.usage
    usage = {"inputTokens": spent.input_tokens, "outputTokens": spent.output_tokens, "totalTokens": spent.total_tokens}
    usage |= {"thoughtTokens": spent.reasoning_tokens, "cachedReadTokens": spent.cache_read_tokens}
    ending = {"stopReason": _STOPS.get(reply.stop, "end_turn"), "usage": usage}
    yield _frame({"id": reply.cue.request_id, "result": ending})


def error(problem: Problem, cue: Cue) -> Iterator[Step]:
    data = {"details": f"{problem.status} {problem.message}"}
    yield _frame({"id": cue.request_id, "error": {"code": -32603, "message": "Internal error", "data": data}})


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _frame(fields: Json) -> Send:
    return line(gemini_acp.ENVELOPE | fields)
