"""`gemini --output-format stream-json`: deltas only, and no reasoning."""

from collections.abc import Iterator

from turnwire.blocks.events import Json, Usage
from turnwire.testing.parts import Call, Cue, FilledReply, Problem, Reasoning, result_of
from turnwire.testing.steps import End, Send, Step
from turnwire.testing.wires import gemini
from turnwire.testing.wires.framing import TIMESTAMP, line

MODEL = gemini.MODEL
OPENING = 2
VERSION = "0.72.0"


def stream(reply: FilledReply) -> Iterator[Step]:
    yield _line("init", {"session_id": reply.conversation, "model": reply.model})
    yield _line("message", {"role": "user", "content": reply.cue.prompt})
    for part in reply.parts:
        if isinstance(part, Call):
            yield from _call(part)
        elif not isinstance(part, Reasoning):
            for delta in part.deltas:
                yield _line("message", {"role": "assistant", "content": delta, "delta": True})
    calls = sum(isinstance(part, Call) for part in reply.parts)
    yield _line("result", {"status": "success", "stats": _stats(reply.usage, reply.model, calls)})


def error(problem: Problem, cue: Cue) -> Iterator[Step]:
    reported = gemini.error_body(problem)["error"]
    details = {"type": problem.code or "Error", "message": f"[API Error: {reported['message']}]"}
    yield _line("result", {"status": "error", "error": details, "stats": _stats(Usage(), cue.model or MODEL, 0)})
    yield End(reported["code"] % 256)


def tool_id(call: Call) -> str:
    return f"{call.name}__{call.id}"


def _call(call: Call) -> Iterator[Step]:
    yield _line("tool_use", {"tool_name": call.name, "tool_id": tool_id(call), "parameters": call.arguments})
    text, is_error = result_of(call)
    failure = {"status": "error", "error": {"type": "execution_failed", "message": text}} if is_error else {}
    yield _line("tool_result", {"tool_id": tool_id(call), "status": "success", "output": text} | failure)


def _stats(usage: Usage, model: str, calls: int) -> Json:
    cached = usage.cache_read_tokens or 0
    counts = {
        "total_tokens": usage.total_tokens,
        "input_tokens": usage.input_tokens or 0,
        "output_tokens": (usage.output_tokens or 0) - (usage.reasoning_tokens or 0),
        "cached": cached,
        "input": (usage.input_tokens or 0) - cached,
    }
    return counts | {"duration_ms": 1, "tool_calls": calls, "models": {model: counts}}


def _line(kind: str, fields: Json) -> Send:
    return line({"type": kind, "timestamp": TIMESTAMP} | fields)
