"""`gemini --acp`: the agent's side of an Agent Client Protocol conversation with one prompt."""

import itertools
from collections.abc import Iterator

from turnwire.blocks.events import Json
from turnwire.testing.parts import Call, Cue, Draft, Problem, Reasoning, Result, text_of
from turnwire.testing.steps import Ask, Send, Step
from turnwire.testing.wires import gemini, gemini_cli
from turnwire.testing.wires.framing import encode, line

MODEL = gemini.MODEL
CALL_PREFIX = "call"
KEEP_ALIVE = b"\n"
OPENING = 2

ENVELOPE: Json = {"jsonrpc": "2.0"}
GREETING = {
    "protocolVersion": 1,
    "authMethods": [],
    "agentInfo": {"name": "gemini-cli", "title": "Gemini CLI", "version": gemini_cli.VERSION},
    "agentCapabilities": {
        "loadSession": True,
        "promptCapabilities": {"image": True, "audio": True, "embeddedContext": True},
        "mcpCapabilities": {"http": True, "sse": True},
    },
}
_STOPS = {"length": "max_tokens", "refusal": "refusal"}
_OPTIONS = [
    {"optionId": "proceed_always", "name": "Allow for this session", "kind": "allow_always"},
    {"optionId": "proceed_once", "name": "Allow", "kind": "allow_once"},
    {"optionId": "cancel", "name": "Reject", "kind": "reject_once"},
]
_KINDS = {"run_shell_command": "execute", "read_file": "read", "write_file": "edit", "replace": "edit"}


def stream(draft: Draft) -> Iterator[Step]:
    printer = _Printer(draft.conversation)
    yield line(ENVELOPE | {"id": 1, "result": GREETING})
    yield line(ENVELOPE | {"id": 2, "result": opened(draft.conversation, draft.model)})
    for part in draft.parts:
        if isinstance(part, Call):
            yield from printer.call(part)
        else:
            kind = "agent_thought_chunk" if isinstance(part, Reasoning) else "agent_message_chunk"
            for delta in [part.text] if isinstance(part, Reasoning) else part.deltas:  # A thought comes whole.
                yield printer.update(kind, {"content": {"type": "text", "text": delta}})
    usage = {
        "inputTokens": draft.usage.input_tokens or 0,
        "outputTokens": draft.usage.output_tokens or 0,
        "totalTokens": draft.usage.total_tokens,
    }
    yield _ending(draft.cue, {"result": {"stopReason": _STOPS.get(draft.stop, "end_turn"), "usage": usage}})


def error(problem: Problem, cue: Cue) -> Iterator[Step]:
    body = gemini.error_body(problem)
    yield _ending(cue, {"error": {"code": body["error"]["code"], "message": encode(body).decode()}})


def interrupted(cue: Cue) -> Iterator[Step]:
    yield _ending(cue, {"result": {"stopReason": "cancelled"}})


def opened(conversation: str, model: str) -> Json:
    """The answer to `session/new` and `session/load`."""
    models = {"availableModels": [{"modelId": model, "name": model}], "currentModelId": model}
    return {"sessionId": conversation, "modes": {"availableModes": [], "currentModeId": "default"}, "models": models}


def _ending(cue: Cue, fields: Json) -> Send:
    return line(ENVELOPE | {"id": cue.request_id} | fields)


class _Printer:
    def __init__(self, conversation: str) -> None:
        self._place = {"sessionId": conversation}
        self._request_ids = itertools.count()

    def update(self, kind: str, fields: Json) -> Send:
        params = self._place | {"update": {"sessionUpdate": kind} | fields}
        return line(ENVELOPE | {"method": "session/update", "params": params})

    def call(self, call: Call) -> Iterator[Step]:
        status = "pending" if call.ask else "in_progress"
        details = self._identity(call) | {"status": status, "title": call.name, "content": [], "locations": []}
        yield self.update("tool_call", details)

        def proceed(answer: Json) -> Iterator[Step]:
            if answer.get("result", {}).get("outcome", {}).get("optionId", "cancel") == "cancel":
                yield self._finished(call, Result(f'Tool "{call.name}" was canceled by the user.', is_error=True))
            else:
                yield self._run(call)

        request = self._request("session/request_permission", self._place | {"options": _OPTIONS, "toolCall": details})
        yield Ask(self._run(call).data, request, proceed) if call.ask else self._run(call)

    def _run(self, call: Call) -> Send:
        def report(answer: Json) -> Iterator[Step]:
            result = answer.get("result") or {"content": answer["error"]["message"], "isError": True}
            yield self._finished(call, Result(text_of(result["content"]), bool(result.get("isError"))))

        scripted = self._finished(call, call.outcome)
        request = ENVELOPE | {
            "id": 1,
            "method": "tools/call",
            "params": {"name": call.name, "arguments": call.arguments},
        }
        return Ask(scripted.data, request, report) if call.result is None else scripted

    def _finished(self, call: Call, result: Result) -> Send:
        content = [{"type": "content", "content": {"type": "text", "text": result.text}}] if result.text else []
        fields = {"status": "failed" if result.is_error else "completed", "content": content}
        return self.update("tool_call_update", self._identity(call) | fields)

    def _identity(self, call: Call) -> Json:
        return {"toolCallId": gemini_cli.tool_id(call), "kind": _KINDS.get(call.name, "other")}

    def _request(self, method: str, params: Json) -> Json:
        return ENVELOPE | {"id": next(self._request_ids), "method": method, "params": params}
