"""The lines of `codex exec --json`: whole items, with no deltas."""

from turnwire.adapters.codex.items import failure_of, is_call, read_call, usage_of, words_of
from turnwire.adapters.parser import Parser
from turnwire.blocks.events import Json, Kind
from turnwire.blocks.jsontext import label

_KINDS: dict[str, Kind] = {"agent_message": "text", "reasoning": "reasoning"}


class ExecParser(Parser):
    dialect = "codex-cli"
    is_cli = True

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
