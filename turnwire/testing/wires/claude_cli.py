"""`claude -p --output-format stream-json`, with its control protocol."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from turnwire.blocks.events import Json, Usage
from turnwire.testing.parts import Call, Cue, FilledReply, Part, Problem, Reasoning, text_of
from turnwire.testing.steps import End, Send, Step
from turnwire.testing.wires import anthropic
from turnwire.testing.wires.framing import TIMESTAMP, conversation_of, line, uuid

MODEL = anthropic.MODEL
CALL_PREFIX = "toolu"
KEEP_ALIVE = line({"type": "keep_alive"}).data
OPENING = 1
VERSION = "2.1.358"
STRUCTURED_OUTPUT = "StructuredOutput"

_ERRORS = {400: "invalid_request", 401: "authentication_failed", 402: "billing_error", 429: "rate_limit"}


@dataclass(frozen=True)
class RunCall(Send):
    """Where the CLI deals with a call. `data` is its result as the script has it, which a fake binary may overrule."""

    call: Call
    report: Callable[[str | list[Json], bool], Send]
    """Makes the line for a result's content, and whether it is an error."""
    spent: Usage | None
    """The turn's usage so far, if this is the last call of its message."""


class Failed(End):
    """The end of a turn that failed. The CLI exits there, unless it is reading more prompts."""


def stream(reply: FilledReply) -> Iterator[Step]:
    frames = ClaudeFrames(reply.cue)
    tools = sorted({part.name for part in reply.parts if isinstance(part, Call)})
    init = {"type": "system", "subtype": "init", "cwd": "/home/user/project", "tools": tools, "mcp_servers": []}
    yield frames.line(init | {"model": reply.model, "permissionMode": "default", "claude_code_version": VERSION})
    hops = reply.hops()
    stop_reason = anthropic.STOPS.get(reply.stop, reply.stop)
    spent = Usage()
    for number, (parts, usage) in enumerate(hops, 1):
        spent += usage
        calls = [part for part in parts if isinstance(part, Call)]
        message = anthropic.opening(f"msg_{reply.cue.serial:02}{number:02}", reply.model, usage)
        yield from frames.message(message, parts, anthropic.closing("tool_use" if calls else stop_reason, usage))
        for call in calls:
            yield frames.run(call, spent if call is calls[-1] else None)
    last_parts, _ = hops[-1]
    texts = [part.text for part in last_parts if not isinstance(part, Call | Reasoning)]
    result: Json = {"stop_reason": stop_reason, "num_turns": len(hops), "result": texts[-1] if texts else ""}
    result |= {"total_cost_usd": reply.cost_usd, "usage": anthropic.usage_of(reply.usage)}
    if reply.structured_output is not None:
        result["structured_output"] = reply.structured_output
    yield frames.result(result)


def error(problem: Problem, cue: Cue) -> Iterator[Step]:
    frames = ClaudeFrames(cue, first=1_000_000)
    text = f"API Error: {problem.status} {problem.message}"
    details = {"api_error_status": problem.status, "api_error_type": anthropic.error_type(problem)}
    message = anthropic.opening(uuid(cue.serial), "<synthetic>", Usage())
    message |= {"content": [{"type": "text", "text": text}], "stop_reason": "stop_sequence"}
    kind = _ERRORS.get(problem.status, "server_error" if problem.status >= 500 else "unknown")
    yield frames.turn_line("assistant", {"message": message, "error": kind, "is_api_error_message": True} | details)
    yield frames.result({"is_error": True, "terminal_reason": "api_error", "result": text} | details)
    yield Failed(1)


def interrupted(cue: Cue) -> Iterator[Step]:
    frames = ClaudeFrames(cue, first=1_000_000)
    yield frames.user_text("[Request interrupted by user]")
    yield frames.result(failure("error_during_execution", "aborted_streaming"))


def failure(subtype: str, reason: str | None, *errors: str) -> Json:
    """The fields of a result that has no answer."""
    return {"subtype": subtype, "terminal_reason": reason, "is_error": True, "errors": list(errors)}


def produced(name: str, content: str | list[Json]) -> object:
    """A tool's own output, from what the model is given of it."""
    return {"stdout": content, "stderr": "", "interrupted": False} if name == "Bash" else content


def missing_tool(name: str, why: str = "") -> str:
    return f"<tool_use_error>Error: No such tool available: {name}{why}</tool_use_error>"


class ClaudeFrames:
    """Makes the lines of one turn. Their ids count up from `first`."""

    def __init__(self, cue: Cue, first: int = 1) -> None:
        self._cue = cue
        self._numbers = itertools.count(first)

    def line(self, frame: Json) -> Send:
        return line(frame | {"session_id": conversation_of(self._cue), "uuid": self.new_id()})

    def turn_line(self, kind: str, fields: Json) -> Send:
        return self.line({"type": kind} | fields | {"parent_tool_use_id": None})

    def user_text(self, text: str, **fields: object) -> Send:
        return self.turn_line(
            "user", {"message": {"role": "user", "content": [{"type": "text", "text": text}]}} | fields
        )

    def result(self, fields: Json) -> Send:
        result: Json = {"type": "result", "subtype": "success", "is_error": False, "terminal_reason": "completed"}
        result |= {"duration_ms": 1, "duration_api_ms": 1, "num_turns": 1, "stop_reason": None, "total_cost_usd": 0}
        return self.line(result | {"usage": anthropic.usage_of(Usage()), "permission_denials": []} | fields)

    def message(self, message: Json, parts: list[Part], closing: list[Json]) -> Iterator[Step]:
        def events(*events: Json) -> Iterator[Step]:
            for event in events if self._cue.deltas else ():
                yield self.turn_line("stream_event", {"event": event, "api_message_id": message["id"]})

        yield from events({"type": "message_start", "message": message})
        for index, part in enumerate(parts):
            block = anthropic.block_of(part)
            *streamed, stop = block.events(index)
            yield from events(*streamed)
            if block.whole["type"] != "text" or part.text.strip():  # Blank text gets no snapshot.
                snapshot = message | {"content": [block.whole]}
                yield self.turn_line("assistant", {"message": snapshot, "timestamp": TIMESTAMP})
            yield from events(stop)
        yield from events(*closing)

    def run(self, call: Call, spent: Usage | None) -> RunCall:
        report = partial(self._tool_result, call)
        scripted = report(missing_tool(call.name), True) if call.result is None else report(call.result, call.is_error)
        return RunCall(scripted.data, call, report, spent)

    def new_id(self) -> str:
        return uuid(self._cue.serial, next(self._numbers))

    def _tool_result(self, call: Call, content: str | list[Json], is_error: bool) -> Send:
        output = produced(call.name, content)
        if is_error:
            content = text_of(content)
            output = f"Error: {content}"
        elif content in ("", [], [{"type": "text", "text": ""}]):
            content = f"({call.name} completed with no output)"
        result = {"tool_use_id": call.id, "type": "tool_result", "content": content, "is_error": is_error}
        message = {"role": "user", "content": [result]}
        return self.turn_line("user", {"message": message, "timestamp": TIMESTAMP, "tool_use_result": output})
