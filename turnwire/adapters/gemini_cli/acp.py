"""The JSON-RPC lines of `gemini --acp`, the Agent Client Protocol."""

import re
from typing import Any

from turnwire.adapters.content import read_content
from turnwire.adapters.parser import Parser
from turnwire.blocks.block import Block, Call
from turnwire.blocks.events import Json, Kind, Stop, Usage
from turnwire.blocks.jsontext import label
from turnwire.classification.failure import aborted, over_budget

STOPS: dict[str, Stop] = {"end_turn": "end", "max_tokens": "length", "refusal": "refusal"}
_KINDS: dict[str, Kind] = {"agent_message_chunk": "text", "agent_thought_chunk": "reasoning"}
_RETRY_NOTICE = re.compile(r"\[Retry \d+/\d+\] |_\[Stream interrupted\.")
_USAGE = ("inputTokens", "outputTokens", "thoughtTokens", "cachedReadTokens", "cachedWriteTokens")


class AcpParser(Parser):
    dialect = "gemini-acp"
    is_cli = True

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._model: object = None
        self._prose: list[Block] = []  # Since the last call: what a retry starts over.
        self._retrying = False

    def translate(self, frame: Json) -> None:
        if frame.get("method") == "session/update":
            self._update(frame["params"]["update"], frame)
        elif "jsonrpc" not in frame:
            self.unknown(frame)
        elif frame.get("error"):
            self.error(frame["error"])
            self.tracker.finish(None, STOPS)
        elif "stopReason" in (result := frame.get("result") or {}):
            self._ending(result)
        else:
            self._model = (result.get("models") or {}).get("currentModelId") or self._model
            self.tracker.summarise(conversation=label(result.get("sessionId")))
            if frame.get("method") == "session/request_permission":
                self._call(frame["params"]["toolCall"])
            self.tracker.keep(frame)

    def _update(self, update: Json, frame: Json) -> None:
        name = update["sessionUpdate"]
        if (kind := _KINDS.get(name)) and update["content"].get("type") == "text":
            self._chunk(kind, update["content"]["text"], update.get("_meta") or {})
        elif name in ("tool_call", "tool_call_update"):
            call = self._call(update)
            if update.get("status") in ("completed", "failed"):
                self._result(call, update)
        else:
            self.tracker.keep(frame)

    def _chunk(self, kind: Kind, text: str, meta: Json) -> None:
        if kind == "reasoning" and _RETRY_NOTICE.match(text):
            self._retrying = True
            self.tracker.notice(text)
            return
        if self._retrying or meta.get("reset"):
            self._start_over(only_text=not self._retrying)
        if not self._prose or self._prose[-1].kind != kind or self._prose[-1].ended:
            message = self.tracker.message_after_calls(self._model)
            message.close("prose")
            self._prose.append(message.start("prose", kind))
        self._prose[-1].add(text)

    def _start_over(self, *, only_text: bool = False) -> None:
        """The cut output stands until a retry has something to put in its place."""
        self.tracker.withdraw(block for block in self._prose if block.kind == "text" or not only_text)
        self._prose = [block for block in self._prose if only_text and block.kind != "text"]
        self._retrying = False

    def _call(self, update: Json) -> Call:
        """A call has a title and a kind, but this CLI gives no input."""
        call = self.tracker.call(update.get("toolCallId"))
        if call and not (call.answered and update.get("sessionUpdate") != "tool_call_update"):
            return call
        if self._retrying:
            self._start_over()
        self._prose = []
        message = self.tracker.message(model=self._model)
        message.close("prose")
        call = message.start_call("call", update.get("toolCallId"), update.get("kind"), executor="provider")
        call.snapshot_input({"title": update["title"]} if "title" in update else None)
        call.native = {key: update[key] for key in ("rawInput", "locations") if update.get(key)}
        call.end("complete")
        return call

    def _result(self, call: Call, update: Json) -> None:
        items = update.get("content") or []
        text, parts, has_more = read_content([item.get("content", item) for item in items])
        native = {"content": items} if has_more else None  # Such as a diff.
        self.tracker.result(call, text=text, parts=parts, is_error=update["status"] == "failed", native=native)

    def _ending(self, result: Json) -> None:
        if usage := result.get("usage"):
            prompt, answer, thoughts, read, written = (
                usage[key] if type(usage.get(key)) is int else None for key in _USAGE
            )
            if thoughts and usage.get("totalTokens") == (prompt or 0) + (answer or 0) + thoughts:
                answer = (answer or 0) + thoughts
            self.tracker.spend(Usage(prompt, answer, thoughts, read, written))
        if result["stopReason"] == "cancelled":
            self.tracker.fail(aborted("The CLI was interrupted."))
        elif result["stopReason"] == "max_turn_requests":
            self.tracker.fail(over_budget("budget-hop", "The CLI reached its limit of turns."))
        self._prose = []
        self.tracker.finish(result["stopReason"], STOPS)
