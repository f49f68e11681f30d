"""`claude -p --output-format stream-json`, with its control protocol."""

import itertools
from collections.abc import Iterator

from turnwire.blocks.events import Json, Usage
from turnwire.testing.parts import Call, Cue, Draft, Part, Problem, Reasoning, result_of, text_of
from turnwire.testing.steps import AskClient, End, Send, Step
from turnwire.testing.wires import anthropic
from turnwire.testing.wires.framing import TIMESTAMP, conversation_of, line, mcp_result, uuid

MODEL = anthropic.MODEL
CALL_PREFIX = "toolu"
KEEP_ALIVE = line({"type": "keep_alive"}).data
OPENING = 1
VERSION = "2.1.358"

_ERRORS = {400: "invalid_request", 401: "authentication_failed", 402: "billing_error", 429: "rate_limit"}


def stream(draft: Draft) -> Iterator[Step]:
    frames = _ClaudeFrames(draft.cue)
    tools = sorted({part.name for part in draft.parts if isinstance(part, Call)})
    init = {"type": "system", "subtype": "init", "cwd": "/home/user/project", "tools": tools, "mcp_servers": []}
    yield frames.line(init | {"model": draft.model, "permissionMode": "default", "claude_code_version": VERSION})
    hops = draft.hops()
    stop_reason = anthropic.STOPS.get(draft.stop, draft.stop)
    for number, (parts, usage) in enumerate(hops, 1):
        calls = [part for part in parts if isinstance(part, Call)]
        message = anthropic.opening(f"msg_{draft.cue.serial:02}{number:02}", draft.model, usage)
        yield from frames.message(message, parts, anthropic.closing("tool_use" if calls else stop_reason, usage))
        for call in calls:
            yield frames.permit(call) if call.ask else frames.run(call)
    last_parts, _ = hops[-1]
    texts = [part.text for part in last_parts if not isinstance(part, Call | Reasoning)]
    result: Json = {"stop_reason": stop_reason, "num_turns": len(hops), "result": texts[-1] if texts else ""}
    result |= {"total_cost_usd": draft.cost_usd, "usage": anthropic.usage_of(draft.usage)}
    if draft.structured_output is not None:
        result["structured_output"] = draft.structured_output
    yield frames.result(result)


def error(problem: Problem, cue: Cue) -> Iterator[Step]:
    frames = _ClaudeFrames(cue, first=1_000_000)
    text = f"API Error: {problem.status} {problem.message}"
    details = {"api_error_status": problem.status, "api_error_type": anthropic.error_type(problem)}
    message = anthropic.opening(uuid(cue.serial), "<synthetic>", Usage())
    message |= {"content": [{"type": "text", "text": text}], "stop_reason": "stop_sequence"}
    kind = _ERRORS.get(problem.status, "server_error" if problem.status >= 500 else "unknown")
    yield frames.turn_line("assistant", {"message": message, "error": kind, "is_api_error_message": True} | details)
    yield frames.result({"is_error": True, "terminal_reason": "api_error", "result": text} | details)
    yield End(1)


def interrupted(cue: Cue) -> Iterator[Step]:
    frames = _ClaudeFrames(cue, first=1_000_000)
    notice = {"role": "user", "content": [{"type": "text", "text": "[Request interrupted by user]"}]}
    yield frames.turn_line("user", {"message": notice})
    ending = {"subtype": "error_during_execution", "terminal_reason": "aborted_streaming", "errors": []}
    yield frames.result(ending | {"is_error": True})


def control_request(request_id: str, request: Json) -> Json:
    return {"type": "control_request", "request_id": request_id, "request": request}


def mcp_request(request_id: str, server: str, message: Json) -> Json:
    request = {"subtype": "mcp_message", "server_name": server, "message": {"jsonrpc": "2.0"} | message}
    return control_request(request_id, request)


def mcp_answer(answer: Json) -> Json:
    """The MCP result in a control response, with an error at either level as a tool's error."""
    response = answer["response"]
    reply = (response.get("response") or {}).get("mcp_response")
    return mcp_result(reply or {"error": {"message": response.get("error")}})


class _ClaudeFrames:
    def __init__(self, cue: Cue, first: int = 1) -> None:
        self._cue = cue
        self._numbers = itertools.count(first)

    def line(self, frame: Json) -> Send:
        return line(frame | {"session_id": conversation_of(self._cue), "uuid": self._uuid()})

    def turn_line(self, kind: str, fields: Json) -> Send:
        return self.line({"type": kind} | fields | {"parent_tool_use_id": None})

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

    def permit(self, call: Call) -> AskClient:
        def proceed(answer: Json) -> Iterator[Step]:
            decision = answer["response"].get("response") or {}
            if decision.get("behavior") == "allow":
                yield self.run(call, decision.get("updatedInput"))
            else:
                yield self._tool_result(call, decision.get("message") or "Permission was denied.", is_error=True)

        request = {"subtype": "can_use_tool", "tool_name": call.name, "input": call.arguments, "tool_use_id": call.id}
        return AskClient(self.run(call).data, control_request(self._uuid(), request), proceed)

    def run(self, call: Call, arguments: Json | None = None) -> Send:
        if call.result is not None:
            return self._tool_result(call, call.result, is_error=call.is_error)
        unknown = f"<tool_use_error>Error: {result_of(call).text}</tool_use_error>"
        missing = self._tool_result(call, unknown, is_error=True)
        if not call.name.startswith("mcp__"):
            return missing

        def report(answer: Json) -> Iterator[Step]:
            result = mcp_answer(answer)
            content = [_model_part(part) for part in result.get("content", [])]
            yield self._tool_result(call, content, is_error=bool(result.get("isError")))

        server, _, name = call.name.removeprefix("mcp__").partition("__")
        params = {"name": name, "arguments": arguments or call.arguments, "_meta": {"claudecode/toolUseId": call.id}}
        message = {"method": "tools/call", "params": params, "id": next(self._numbers)}
        return AskClient(missing.data, mcp_request(self._uuid(), server, message), report)

    def _tool_result(self, call: Call, content: str | list[Json], *, is_error: bool) -> Send:
        produced: object = content
        if is_error:
            content = text_of(content)
            produced = f"Error: {content}"
        elif isinstance(content, str):
            produced = {"stdout": content, "stderr": "", "interrupted": False}
        if content in ("", [], [{"type": "text", "text": ""}]) and not is_error:
            content = f"({call.name} completed with no output)"
        result = {"tool_use_id": call.id, "type": "tool_result", "content": content, "is_error": is_error}
        message = {"role": "user", "content": [result]}
        return self.turn_line("user", {"message": message, "timestamp": TIMESTAMP, "tool_use_result": produced})

    def _uuid(self) -> str:
        return uuid(self._cue.serial, next(self._numbers))


def _model_part(part: Json) -> Json:
    if part.get("type") != "image":
        return part
    return {"type": "image", "source": {"type": "base64", "media_type": part["mimeType"], "data": part["data"]}}
