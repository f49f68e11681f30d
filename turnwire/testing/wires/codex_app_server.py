"""`codex app-server`: the server's side of a JSON-RPC conversation with one turn."""

import itertools
import re
from collections.abc import Iterator

from turnwire.blocks.events import Json, Usage
from turnwire.testing.parts import Call, Cue, FilledReply, Problem, Prose, Reasoning, result_of
from turnwire.testing.steps import AskClient, Send, Step
from turnwire.testing.wires import codex_cli
from turnwire.testing.wires.framing import CREATED, conversation_of, line, uuid

MODEL = codex_cli.MODEL
OPENING = 5

GREETING = {"userAgent": f"codex/{codex_cli.VERSION}", "platformFamily": "unix", "platformOs": "linux"}


def stream(reply: FilledReply) -> Iterator[Step]:
    frames = _CodexFrames(reply.cue)
    thread = opened(reply.conversation, reply.model)
    yield line({"id": 1, "result": GREETING})
    yield line({"id": 2, "result": thread})
    yield line({"method": "thread/started", "params": {"thread": thread["thread"]}})
    yield line({"id": reply.cue.request_id, "result": {"turn": frames.turn("inProgress")}})
    yield frames.turn_line("turn/started", "inProgress")
    total = Usage()
    for number, (parts, usage) in enumerate(reply.hops(), 1):
        for index, part in enumerate(parts):
            if isinstance(part, Call):
                yield from frames.call(part)
            else:
                yield from frames.prose(part, f"{reply.cue.serial:02}{number:02}_{index}")
        total += usage
        counts = {"total": _usage(total), "last": _usage(usage)}
        yield frames.notify("thread/tokenUsage/updated", {"tokenUsage": counts})
    yield frames.turn_line("turn/completed", "completed")


def error(problem: Problem, cue: Cue) -> Iterator[Step]:
    frames = _CodexFrames(cue)
    details = {"message": codex_cli.wording(problem), "codexErrorInfo": problem.code or "other"}
    yield frames.notify("error", {"error": details, "willRetry": False})
    yield frames.turn_line("turn/completed", "failed", details)


def interrupted(cue: Cue) -> Iterator[Step]:
    yield _CodexFrames(cue).turn_line("turn/completed", "interrupted")


def opened(conversation: str, model: str) -> Json:
    """The answer to `thread/start` and `thread/resume`."""
    thread = {"id": conversation, "model": model, "createdAt": CREATED, "status": {"type": "idle"}, "turns": []}
    return {"thread": thread | {"cliVersion": codex_cli.VERSION}, "model": model, "modelProvider": "openai"}


def _usage(usage: Usage) -> Json:
    """The counts of `codex exec`, in camel case."""
    counts = {"total_tokens": usage.total_tokens} | codex_cli.usage_of(usage)
    return {re.sub("_(.)", lambda gap: gap[1].upper(), name): count for name, count in counts.items()}


class _CodexFrames:
    def __init__(self, cue: Cue) -> None:
        self._place = {"threadId": conversation_of(cue), "turnId": uuid(cue.serial, 1)}
        self._request_ids = itertools.count()

    def notify(self, method: str, params: Json) -> Send:
        return line({"method": method, "params": self._place | params})

    def turn(self, status: str, error: Json | None = None) -> Json:
        return {"id": self._place["turnId"], "items": [], "status": status, "error": error}

    def turn_line(self, method: str, status: str, error: Json | None = None) -> Send:
        params = {"threadId": self._place["threadId"], "turn": self.turn(status, error)}
        return line({"method": method, "params": params})

    def prose(self, part: Prose, number: str) -> Iterator[Step]:
        if isinstance(part, Reasoning):
            item: Json = {"type": "reasoning", "id": f"rs_{number}", "summary": [], "content": []}
            method, place = "item/reasoning/summaryTextDelta", {"itemId": item["id"], "summaryIndex": 0}
        else:
            item = {"type": "agentMessage", "id": f"msg_{number}", "text": "", "phase": None}
            method, place = "item/agentMessage/delta", {"itemId": item["id"]}
        yield self.notify("item/started", {"item": item})
        if isinstance(part, Reasoning):
            yield self.notify("item/reasoning/summaryPartAdded", place)
        for delta in part.deltas:
            yield self.notify(method, place | {"delta": delta})
        yield self._completed(item | ({"summary": [part.text]} if isinstance(part, Reasoning) else {"text": part.text}))

    def call(self, call: Call) -> Iterator[Step]:
        if call.ask or call.name == "commandExecution":  # Codex asks about commands, never about tools.
            item, ending = self._command(call)
        else:
            item, ending = self._host_call(call) if call.result is None else self._mcp_call(call)
        yield self.notify("item/started", {"item": item | {"status": "inProgress"}})
        yield ending

    def _command(self, call: Call) -> tuple[Json, Send]:
        command = {"command": call.arguments.get("command", call.name), "cwd": "/home/user/project"}
        item = {"type": "commandExecution", "id": call.id} | command | {"aggregatedOutput": None, "exitCode": None}
        output = {"aggregatedOutput": result_of(call).text or None, "exitCode": int(result_of(call).is_error)}
        ran = self._finished(item | output, failed=result_of(call).is_error)

        def proceed(answer: Json) -> Iterator[Step]:
            accepted = answer.get("result", {}).get("decision") in ("accept", "acceptForSession")
            yield ran if accepted else self._completed(item | {"status": "declined"})

        request = self._request("item/commandExecution/requestApproval", {"itemId": call.id} | command)
        return item, AskClient(ran.data, request, proceed) if call.ask else ran

    def _mcp_call(self, call: Call) -> tuple[Json, Send]:
        item: Json = {"type": "mcpToolCall", "id": call.id, "server": "tools", "tool": call.name}
        item |= {"arguments": call.arguments, "result": None, "error": None}
        result = {"content": [{"type": "text", "text": result_of(call).text}], "structuredContent": None}
        return item, self._finished(item | {"result": result}, failed=result_of(call).is_error)

    def _host_call(self, call: Call) -> tuple[Json, Send]:
        tool = {"namespace": None, "tool": call.name, "arguments": call.arguments}
        item = {"type": "dynamicToolCall", "id": call.id} | tool | {"contentItems": None, "success": None}

        def ending(answer: Json) -> Send:
            refused = {"success": False, "contentItems": [{"type": "inputText", "text": result_of(call).text}]}
            result = answer.get("result", refused)
            return self._finished(item | result, failed=not result["success"])

        request = self._request("item/tool/call", {"callId": call.id} | tool)
        return item, AskClient(ending({}).data, request, lambda answer: [ending(answer)])

    def _request(self, method: str, params: Json) -> Json:
        return {"method": method, "id": next(self._request_ids), "params": self._place | params}

    def _finished(self, item: Json, *, failed: bool) -> Send:
        return self._completed(item | {"status": "failed" if failed else "completed"})

    def _completed(self, item: Json) -> Send:
        return self.notify("item/completed", {"item": item})
