"""Codex's lines: those of `codex exec --json`, and those of its app-server."""

import re
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from turnwire.adapters.parsing.content import ResultContent, read_content
from turnwire.adapters.parsing.parser import Parser
from turnwire.blocks.events import Json, Kind, Usage
from turnwire.blocks.jsontext import count_of, dumps, label
from turnwire.blocks.tracker import Charge, TrackedBlock, TrackedCall, Tracker
from turnwire.classification.failure import Failure, aborted, provider_failure
from turnwire.classification.http import classify_error

# Codex's items and errors. `exec` writes their keys in snake case, and the app-server in camel case.

# The keys that hold each call's input.
_INPUTS = {
    "command_execution": ("command",),
    "file_change": ("changes",),
    "web_search": ("query", "action"),
    "image_view": ("path",),
    "image_generation": ("revised_prompt",),
}
_NOT_INPUT = ("id", "type", "status", "result", "error", "duration_ms", "started_at_ms", "completed_at_ms")
_OMITTED = re.compile(r"\n\.\.\. \d+ bytes omitted \.\.\.\n")


@lru_cache(1024)
def snake(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


@lru_cache(1024)
def is_call(item_type: str) -> bool:
    family = snake(item_type)
    return family in _INPUTS or family.endswith("_tool_call")


def read_call(tracker: Tracker, item: Json, *, done: bool) -> None:
    """A call's input is whole when its item starts, except a web search's, which comes when it is done.

    The item's keys are in snake case.
    """
    family = snake(item["type"])
    call = tracker.call(item.get("id"))
    if not call or call.answered:
        name = item.get("tool") if "arguments" in item else item["type"]
        ours = family == "dynamic_tool_call"
        message = tracker.message()
        call = message.start_call(len(message.blocks), item.get("id"), name, executor="client" if ours else "provider")
    if not call.ended and (done or family != "web_search"):
        call.snapshot_input(item["arguments"] if "arguments" in item else _input_of(item, family))
        call.end("complete")
    if done:
        _read_result(tracker, call, item, family)


def _read_result(tracker: Tracker, call: TrackedCall, item: Json, family: str) -> None:
    text, parts, has_more = _output_of(item)
    failed = item.get("status") in ("failed", "declined") or item.get("success") is False or bool(item.get("error"))
    native = {key: item[key] for key in ("exit_code", "server") if item.get(key) is not None}
    if has_more:
        native["result"] = item.get("result") or item.get("content_items")
    truncated = family == "command_execution" and " bytes omitted " in text and bool(_OMITTED.search(text))
    tracker.result(call, text=text, parts=parts, is_error=failed, truncated=truncated, native=native or None)


def _input_of(item: Json, family: str) -> Json:
    keys = _INPUTS.get(family) or [key for key in item if key not in _NOT_INPUT]
    return {key: item[key] for key in keys if item.get(key) is not None}


def _output_of(item: Json) -> ResultContent:
    if error := item.get("error"):
        return ResultContent(str(error.get("message") or dumps(error)) if isinstance(error, dict) else str(error))
    result = item.get("result")
    if isinstance(result, dict) and "content" in result:
        content = read_content(result["content"])
        structured = result.get("structured_content") or result.get("structuredContent")
        if structured and not result["content"]:
            return ResultContent(dumps(structured))
        return content._replace(has_more=True) if structured else content
    return read_content(item.get("aggregated_output") or item.get("content_items") or result)


def usage_of(raw: Json) -> Usage:
    figures = {snake(key): count_of(figure) for key, figure in raw.items()}
    return Usage(
        input_tokens=figures.get("input_tokens"),
        output_tokens=figures.get("output_tokens"),
        reasoning_tokens=figures.get("reasoning_output_tokens"),
        cache_read_tokens=figures.get("cached_input_tokens"),
        cache_write_tokens=figures.get("cache_write_input_tokens"),
        native=raw,
    )


def words_of(error: Json) -> str:
    return ": ".join(filter(None, (label(error.get("message")), label(error.get("additionalDetails")))))


def failure_of(error: Json) -> Failure:
    """`exec` has only prose. The app-server adds a kind: a name, or an object under that name with the HTTP status."""
    kind: Any = error.get("codexErrorInfo")
    status = None
    if isinstance(kind, dict) and kind:
        kind, details = next(iter(kind.items()))
        status = (details or {}).get("httpStatusCode")
    if (words := words_of(error)).startswith("Missing environment variable"):  # The one that should hold the key.
        return provider_failure("PROVIDER_AUTH", words, native=error)
    said = {"message": words or "The turn failed.", "code": kind and snake(kind)}
    return replace(classify_error(said, status=status if type(status) is int else None), native=error)


# The lines of `codex exec --json`: whole items, with no deltas.

_KINDS: dict[str, Kind] = {"agent_message": "text", "reasoning": "reasoning"}


class ExecParser(Parser):
    def translate(self, frame: Json) -> None:
        tracker = self.tracker
        match frame.get("type"):
            case "item.started" | "item.updated" | "item.completed" as name:
                self._item(frame, done=name == "item.completed")
            case "thread.started":
                tracker.summarise(conversation=label(frame.get("thread_id")))
            case "turn.started":
                tracker.reopen()
            case "error" if "message" in frame:  # It announces a retry, or repeats what `turn.failed` will say.
                tracker.notice(words_of(frame))
            case "turn.completed":
                if frame.get("usage"):
                    tracker.spend(usage_of(frame["usage"]))
                tracker.finish("completed")
            case "turn.failed":
                tracker.fail(failure_of(frame.get("error") or {}))
            case _:
                self.unknown(frame)

    def charges(self) -> list[Charge]:
        return [Charge(total, is_total=True)] if (total := self.tracker.total) else []

    def _item(self, frame: Json, *, done: bool) -> None:
        item = frame["item"]
        if kind := _KINDS.get(item["type"]):
            block = self.tracker.message_after_calls().block(item.get("id"), kind)
            block.snapshot(item.get("text"))
            if item.get("phase"):
                block.native["phase"] = item["phase"]
            if done:
                block.close()
        elif item["type"] == "error":
            self.tracker.notice(words_of(item))
        elif is_call(item["type"]):
            read_call(self.tracker, item, done=done)
        else:
            self.tracker.keep(frame)


# The JSON-RPC lines of `codex app-server`, under the model's own ids.

# A delta's kind, the list of the item that it belongs to, and the key of its place there.
_DELTAS: dict[str, tuple[Kind, str, str]] = {
    "item/agentMessage/delta": ("text", "text", ""),
    "item/reasoning/summaryTextDelta": ("reasoning", "summary", "summaryIndex"),
    "item/reasoning/textDelta": ("reasoning", "content", "contentIndex"),
}


class AppServerParser(Parser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._thread: str | None = None
        self._model: object = None
        self._before_turn = self._is_fork = False
        self._total: Json | None = None
        self._tier: str | None = None
        self._charges: list[Charge] = []
        self._unfinished: dict[Hashable, dict[tuple[str, int], TrackedBlock]] = {}  # Each item's blocks.
        self.turn: str | None = None
        """Codex's own id for the latest turn."""

    @property
    def is_streaming(self) -> bool:
        """Whether an item of text or reasoning has begun and has not ended."""
        return any(self._unfinished.values())

    def inherit(self, earlier: "AppServerParser") -> None:
        """Read the next turn of the process whose last one the `earlier` parser read."""
        self._thread, self._total = earlier._thread, earlier._total
        self._model, self._tier = earlier._model, earlier._tier
        self.tracker.summarise(conversation=self._thread)

    def translate(self, frame: Json) -> None:
        method, params = frame.get("method"), frame.get("params") or {}
        if method is None:
            self._response(frame)
        elif self._thread and params.get("threadId", self._thread) != self._thread:
            self.tracker.keep(frame)  # A subagent's thread.
        elif delta := _DELTAS.get(method):
            kind, parts, place = delta
            self._block(params.get("itemId"), kind, parts, params.get(place) or 0).add(params["delta"])
        else:
            self._notification(method, params, frame)

    def charges(self) -> list[Charge]:
        return self._charges

    def _response(self, frame: Json) -> None:
        if "id" not in frame or not ("result" in frame or "error" in frame):
            self.unknown(frame)
            return
        if thread := (frame.get("result") or {}).get("thread"):
            self._thread, self._model = label(thread.get("id")), thread.get("model")
            self._tier = label(frame["result"].get("serviceTier"))
            self._before_turn, self._is_fork = True, bool(thread.get("forkedFromId"))
            self._total = None
            self.tracker.summarise(conversation=self._thread)
        elif frame.get("error") and not self.tracker.ended:
            self.tracker.fail(failure_of(frame["error"]))
            self.tracker.finish()
        self.tracker.keep(frame)

    def _notification(self, method: str, params: Json, frame: Json) -> None:
        tracker = self.tracker
        match method:
            case "item/started" | "item/completed":
                self._item(params["item"], frame, done=method == "item/completed")
            case "thread/tokenUsage/updated":
                self._hop_ended(params["tokenUsage"])
            case "error":
                if params.get("willRetry"):  # A cut item never completes, and the retry starts a new one.
                    tracker.withdraw(block for blocks in self._unfinished.values() for block in blocks.values())
                    self._unfinished.clear()
                tracker.notice(words_of(params["error"]))
            case "warning" | "configWarning" | "deprecationNotice" if params.get("summary") or params.get("message"):
                tracker.notice(params.get("summary") or params["message"])
            case "turn/started":
                self._before_turn, self.turn = False, label((params.get("turn") or {}).get("id"))
                tracker.reopen()
                tracker.keep(frame)
            case "turn/completed":
                self._ending(params["turn"])
            case _:
                tracker.keep(frame)

    def _hop_ended(self, usage: Json) -> None:
        """Usage comes once a hop's calls are answered, and is all that parts two hops that hold only calls."""
        if not self._repeats(usage.get("total")):
            self._charges.append(Charge(usage_of(usage["last"]), label(self._model), self._tier))
            self.tracker.spend(self._charges[-1].usage)
        self._total = usage.get("total")
        message = self.tracker.open_messages.get(None)
        if message and message.last_call and all(block.ended for block in message.blocks):
            message.end()

    def _repeats(self, total: Json | None) -> bool:
        """A resumed thread gives its last figures again, and so does a reply that was cut."""
        if self._total is None:  # A fork's earlier total is not known.
            return self._before_turn or (self._is_fork and self.is_streaming)
        return total == self._total

    def _item(self, item: Json, frame: Json, *, done: bool) -> None:
        self._before_turn = False
        if item["type"] == "agentMessage":
            block = self._block(item.get("id"), "text", "text", 0)
            block.snapshot(item.get("text"))
            block.native |= {"phase": item["phase"]} if item.get("phase") else {}
        elif item["type"] == "reasoning":
            for parts in ("summary", "content"):
                for place, text in enumerate(item.get(parts) or ()):
                    self._block(item.get("id"), "reasoning", parts, place).snapshot(text)
        elif is_call(item["type"]):
            self.tracker.message(model=self._model)
            read_call(self.tracker, {snake(key): value for key, value in item.items()}, done=done)
        else:
            self.tracker.keep(frame)
        if done:
            for block in self._unfinished.pop(item.get("id"), {}).values():
                block.close()

    def _block(self, item: Hashable, kind: Kind, parts: str, place: int) -> TrackedBlock:
        blocks = self._unfinished.setdefault(item, {})
        if (parts, place) not in blocks:
            # A call's item can start while the text before it is still unfinished.
            message = self.tracker.message() if self.is_streaming else self.tracker.message_after_calls(self._model)
            blocks[parts, place] = message.start((item, parts, place), kind)
        return blocks[parts, place]

    def _ending(self, turn: Json) -> None:
        for blocks in self._unfinished.values():
            for block in blocks.values():
                block.end("cut")
        self._unfinished.clear()
        if turn.get("status") == "interrupted":
            self.tracker.fail(aborted("The CLI was interrupted."))
        elif turn.get("status") != "completed":
            self.tracker.fail(failure_of(turn.get("error") or {}))
        self.tracker.finish(turn.get("status"))
