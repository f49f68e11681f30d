"""`gemini --acp`: the agent's side of an Agent Client Protocol conversation with one prompt."""

import itertools
import json
import re
from collections.abc import Iterator

from turnwire.blocks.events import Json
from turnwire.testing.parts import Call, CallResult, Cue, FilledReply, Problem, Prose, Reasoning, result_of, text_of
from turnwire.testing.steps import AskClient, Send, Step
from turnwire.testing.wires import gemini, gemini_cli
from turnwire.testing.wires.framing import encode, line

MODEL = gemini.MODEL
OPENING = 2

ENVELOPE: Json = {"jsonrpc": "2.0"}
_CONTEXT_WINDOW = 1_048_576
_MCP_NAME = re.compile(r"mcp_(?P<server_name>[^_]+)_(?P<tool_name>.+)")
_STOPS = {"length": "max_tokens", "refusal": "refusal"}
_REASONS = {"length": "length", "filtered": "content_filter", "refusal": "content_filter"}
_OPTIONS = [
    {"optionId": "proceed_always", "name": "Allow for this session", "kind": "allow_always"},
    {"optionId": "proceed_once", "name": "Allow", "kind": "allow_once"},
    {"optionId": "cancel", "name": "Reject", "kind": "reject_once"},
]
_KINDS = {"run_shell_command": "execute", "read_file": "read", "write_file": "edit", "replace": "edit"}


def stream(reply: FilledReply) -> Iterator[Step]:
    frames = _AcpFrames(reply.conversation)
    yield line(ENVELOPE | {"id": 1, "result": greeting(gemini_cli.VERSION)})
    yield line(ENVELOPE | {"id": 2, "result": opened(reply.conversation, reply.model)})
    for parts, spent in reply.hops():
        for part in parts:
            if not isinstance(part, Call):
                yield from frames.prose(part)
        yield frames.update("usage_update", {"used": spent.total_tokens, "size": _CONTEXT_WINDOW})
        for part in parts:
            if isinstance(part, Call):
                yield from frames.call(part)
    usage = {
        "inputTokens": reply.usage.input_tokens or 0,
        "outputTokens": reply.usage.output_tokens or 0,
        "totalTokens": reply.usage.total_tokens,
    }
    yield _ending(reply.cue, {"result": {"stopReason": _STOPS.get(reply.stop, "end_turn"), "usage": usage}})


def error(problem: Problem, cue: Cue) -> Iterator[Step]:
    body = gemini.error_body(problem)
    yield _ending(cue, {"error": {"code": body["error"]["code"], "message": encode(body).decode()}})


def interrupted(cue: Cue) -> Iterator[Step]:
    yield _ending(cue, {"result": {"stopReason": "cancelled"}})


def greeting(version: str) -> Json:
    return {
        "protocolVersion": 1,
        "authMethods": [],
        "agentInfo": {"name": "gemini-cli", "title": "Gemini CLI", "version": version},
        "agentCapabilities": {
            "loadSession": True,
            "promptCapabilities": {"image": True, "audio": True, "embeddedContext": True},
            "mcpCapabilities": {"http": True, "sse": True},
        },
    }


def telemetry(stop: str | None) -> str:
    """The record of one reply, as the CLI writes it to its telemetry file."""
    reasons = [_REASONS.get(stop or "", "stop")]
    attributes = {"event.name": "gemini_cli.api_response", "role": "main", "finish_reasons": reasons}
    return json.dumps({"attributes": attributes}, indent=2) + "\n"


def opened(conversation: str, model: str) -> Json:
    """The answer to `session/new` and `session/load`."""
    models = {"availableModels": [{"modelId": model, "name": model}], "currentModelId": model}
    return {"sessionId": conversation, "modes": {"availableModes": [], "currentModeId": "default"}, "models": models}


def replayed(conversation: str, prompt: str, answer: str) -> Iterator[Send]:
    """An earlier turn, as `session/load` tells it again before it answers."""
    frames = _AcpFrames(conversation)
    yield frames.chunk("user_message_chunk", prompt)
    yield frames.chunk("agent_message_chunk", answer)


def _ending(cue: Cue, fields: Json) -> Send:
    return line(ENVELOPE | {"id": cue.request_id} | fields)


class _AcpFrames:
    def __init__(self, conversation: str) -> None:
        self._place = {"sessionId": conversation}
        self._request_ids = itertools.count()

    def update(self, kind: str, fields: Json) -> Send:
        params = self._place | {"update": {"sessionUpdate": kind} | fields}
        return line(ENVELOPE | {"method": "session/update", "params": params})

    def chunk(self, kind: str, text: str) -> Send:
        return self.update(kind, {"content": {"type": "text", "text": text}})

    def prose(self, part: Prose) -> list[Send]:
        if isinstance(part, Reasoning):  # A thought comes whole.
            return [self.chunk("agent_thought_chunk", part.text)]
        return [self.chunk("agent_message_chunk", delta) for delta in part.deltas]

    def call(self, call: Call) -> Iterator[Step]:
        mcp = _MCP_NAME.fullmatch(call.name)
        asks = call.ask or bool(mcp and call.result is None)  # No server of the client's is allowed in advance.
        status = "pending" if asks else "in_progress"
        details = self._identity(call) | {"status": status, "title": call.name, "content": [], "locations": []}
        yield self.update("tool_call", details)
        if mcp:
            details |= {"_meta": {"gemini-cli": {"mcp": mcp.groupdict()}}}

        def proceed(answer: Json) -> Iterator[Step]:
            if answer.get("result", {}).get("outcome", {}).get("optionId", "cancel") == "cancel":
                yield self._finished(call, CallResult(f'Tool "{call.name}" was canceled by the user.', is_error=True))
            else:
                yield self._run(call)

        request = self._request("session/request_permission", self._place | {"options": _OPTIONS, "toolCall": details})
        yield AskClient(self._run(call).data, request, proceed) if asks else self._run(call)

    def _run(self, call: Call) -> Send:
        def report(result: Json) -> Iterator[Step]:
            yield self._finished(call, CallResult(text_of(result["content"]), bool(result.get("isError"))))

        scripted = self._finished(call, result_of(call))
        request = {"method": "tools/call", "params": {"name": call.name, "arguments": call.arguments}}
        return AskClient(scripted.data, request, report) if call.result is None else scripted

    def _finished(self, call: Call, result: CallResult) -> Send:
        content = [{"type": "content", "content": {"type": "text", "text": result.text}}] if result.text else []
        fields = {"status": "failed" if result.is_error else "completed", "content": content}
        return self.update("tool_call_update", self._identity(call) | fields)

    def _identity(self, call: Call) -> Json:
        return {"toolCallId": gemini_cli.tool_id(call), "kind": _KINDS.get(call.name, "other")}

    def _request(self, method: str, params: Json) -> Json:
        return ENVELOPE | {"id": next(self._request_ids), "method": method, "params": params}
