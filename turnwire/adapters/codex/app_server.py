"""The JSON-RPC lines of `codex app-server`, under the model's own ids."""

from collections.abc import Hashable
from typing import Any

from turnwire.adapters.codex.items import failure_of, is_call, read_call, snake, usage_of, words_of
from turnwire.adapters.parser import Parser
from turnwire.blocks.block import Block
from turnwire.blocks.events import Json, Kind
from turnwire.blocks.jsontext import label
from turnwire.classification.failure import aborted

# A delta's kind, the list of the item that it belongs to, and the key of its place there.
_DELTAS: dict[str, tuple[Kind, str, str]] = {
    "item/agentMessage/delta": ("text", "text", ""),
    "item/reasoning/summaryTextDelta": ("reasoning", "summary", "summaryIndex"),
    "item/reasoning/textDelta": ("reasoning", "content", "contentIndex"),
}


class AppServerParser(Parser):
    dialect = "codex-app-server"
    is_cli = True

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._thread: str | None = None
        self._model: object = None
        self._before_turn = self._is_fork = False
        self._total: Json | None = None
        self._unfinished: dict[Hashable, dict[tuple[str, int], Block]] = {}  # Each item's blocks.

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

    def _response(self, frame: Json) -> None:
        if "id" not in frame or not ("result" in frame or "error" in frame):
            self.unknown(frame)
            return
        if thread := (frame.get("result") or {}).get("thread"):
            self._thread, self._model = label(thread.get("id")), thread.get("model")
            self._before_turn, self._is_fork = True, bool(thread.get("forkedFromId"))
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
                self._before_turn = False
                tracker.reopen()
                tracker.keep(frame)
            case "turn/completed":
                self._ending(params["turn"])
            case _:
                tracker.keep(frame)

    def _hop_ended(self, usage: Json) -> None:
        """Usage comes once a hop's calls are settled, and is all that parts two hops that hold only calls."""
        if not self._repeats(usage.get("total")):
            self.tracker.spend(usage_of(usage["last"]))
        self._total = usage.get("total")
        message = self.tracker.open_messages.get(None)
        if message and message.last_call and all(block.ended for block in message.blocks):
            message.end()

    def _repeats(self, total: Json | None) -> bool:
        """A resumed thread gives its last figures again, and so does a reply that was cut."""
        if self._total is None:  # A fork's earlier total is not known.
            return self._before_turn or (self._is_fork and any(self._unfinished.values()))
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

    def _block(self, item: Hashable, kind: Kind, parts: str, place: int) -> Block:
        blocks = self._unfinished.setdefault(item, {})
        if (parts, place) not in blocks:
            # A call's item can start while the text before it is still unfinished.
            overlaps = any(self._unfinished.values())
            message = self.tracker.message() if overlaps else self.tracker.message_after_calls(self._model)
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
