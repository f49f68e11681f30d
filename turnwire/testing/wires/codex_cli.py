"""`codex exec --json`: snapshots only, under ids of its own."""

from collections.abc import Iterator

from turnwire.blocks.events import Json, Usage
from turnwire.testing.parts import Call, Cue, FilledReply, Problem, Reasoning, result_of
from turnwire.testing.steps import End, Step
from turnwire.testing.wires import openai_chat
from turnwire.testing.wires.framing import encode, line

MODEL = openai_chat.MODEL
OPENING = 2
VERSION = "0.177.4"


def stream(reply: FilledReply) -> Iterator[Step]:
    yield line({"type": "thread.started", "thread_id": reply.conversation})
    yield line({"type": "turn.started"})
    for index, part in enumerate(reply.parts):
        item: Json = {"id": f"item_{index}"}
        if isinstance(part, Call):
            started, completed = _command(part) if part.name == "command_execution" else _mcp_call(part)
            item |= started
            yield line({"type": "item.started", "item": item | {"status": "in_progress"}})
            item |= completed | {"status": "failed" if result_of(part).is_error else "completed"}
        else:
            item |= {"type": "reasoning" if isinstance(part, Reasoning) else "agent_message", "text": part.text}
        yield line({"type": "item.completed", "item": item})
    yield line({"type": "turn.completed", "usage": usage_of(reply.usage)})


def error(problem: Problem, cue: Cue) -> Iterator[Step]:
    yield line({"type": "error", "message": wording(problem)})
    yield line({"type": "turn.failed", "error": {"message": wording(problem)}})
    yield End(1)


def usage_of(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input_tokens or 0,
        "cached_input_tokens": usage.cache_read_tokens or 0,
        "cache_write_input_tokens": usage.cache_write_tokens or 0,
        "output_tokens": usage.output_tokens or 0,
        "reasoning_output_tokens": usage.reasoning_tokens or 0,
    }


def wording(problem: Problem) -> str:
    """Codex has no codes: it quotes the body of a 400, and words the rest."""
    if problem.status == 400:
        return encode(openai_chat.error_body(problem)).decode()
    return f"unexpected status {problem.status} {Problem(problem.status).message}: {problem.message}"


def _command(call: Call) -> tuple[Json, Json]:
    started = {"type": call.name, "command": call.arguments.get("command"), "aggregated_output": "", "exit_code": None}
    return started, {"aggregated_output": result_of(call).text, "exit_code": int(result_of(call).is_error)}


def _mcp_call(call: Call) -> tuple[Json, Json]:
    started = {"type": "mcp_tool_call", "server": "tools", "tool": call.name, "arguments": call.arguments}
    result = {"content": [{"type": "text", "text": result_of(call).text}], "structured_content": None}
    return started | {"result": None, "error": None}, {"result": result}
