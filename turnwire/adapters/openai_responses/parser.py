"""OpenAI's Responses stream: which item a frame is about, and how the response ends."""

from collections.abc import Hashable
from typing import Any

from turnwire.adapters.openai_responses.items import CallItem, Item, ProseItem, item_of
from turnwire.adapters.parser import Parser
from turnwire.blocks.events import Json, Kind, Stop

STOPS: dict[str, Stop] = {
    "completed": "end",
    "max_output_tokens": "length",
    "max_tokens": "length",
    "content_filter": "filtered",
}
# Frames that stream a part of an item: the item's type, the block's kind, the part's list, and the snapshot's key.
_PROSE: dict[str, tuple[str, Kind, str, str]] = {
    "response.output_text": ("message", "text", "content", "text"),
    "response.refusal": ("message", "refusal", "content", "refusal"),
    "response.reasoning_summary_text": ("reasoning", "reasoning", "summary", "text"),
    "response.reasoning_text": ("reasoning", "reasoning", "content", "text"),
    "response.reasoning": ("reasoning", "reasoning", "content", "text"),
}
# Frames that stream a call's argument text: the item's type, and the snapshot's key.
_ARGUMENTS = {
    "response.function_call_arguments": ("function_call", "arguments"),
    "response.custom_tool_call_input": ("custom_tool_call", "input"),
    "response.mcp_call_arguments": ("mcp_call", "arguments"),
    "response.code_interpreter_call_code": ("code_interpreter_call", "code"),
}
_PARTS = {"response.content_part": "content", "response.reasoning_summary_part": "summary"}
_DELTAS = {f"{family}.delta": family for family in (*_PROSE, *_ARGUMENTS)}
_ENDINGS = ("completed", "incomplete", "failed", "cancelled", "done")


class ResponsesParser(Parser):
    dialect = "openai-responses"

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._items: list[Item] = []
        self._by_index: dict[Hashable, Item] = {}
        self._by_id: dict[Hashable, Item] = {}

    def translate(self, frame: Json) -> None:
        name = self.type_of(frame)
        if family := _DELTAS.get(name):
            self._streamed(family, frame, "delta")
            return
        family, _, phase = name.rpartition(".")
        if family == "response.output_item" and phase in ("added", "done"):
            self._whole_item(frame.get("output_index"), frame["item"], done=phase == "done")
        elif phase == "done" and (family in _PROSE or family in _ARGUMENTS):
            self._streamed(family, frame, "done")
        elif family in _PARTS and phase in ("added", "done"):
            self._part(_PARTS[family], frame, done=phase == "done")
        elif name == "response.output_text.annotation.added":
            if isinstance(item := self._item(frame, "message"), ProseItem):
                item.cite(frame.get("content_index") or 0, frame["annotation"])
        elif family == "response" and phase in ("created", "queued", "in_progress"):
            self.tracker.message(frame["response"].get("id"), frame["response"].get("model"))
        elif family == "response" and phase in _ENDINGS:
            self._ending(frame["response"], phase)
        else:
            self._other(name, frame)

    def flush(self) -> None:
        for item in self._items:
            item.flush()

    def _other(self, name: str, frame: Json) -> None:
        if frame.get("object") == "response" and frame.get("status") in _ENDINGS:
            self.not_streamed()
            self._ending(frame, frame["status"])
        elif name in ("error", "response.error") or (frame.get("error") and not name):
            self.error(frame.get("error") or frame)
        elif name.startswith("response.") and ("item_id" in frame or "output_index" in frame):
            self.tracker.keep(frame)  # A tool's progress, such as `searching` or a partial image.
        elif name not in ("keepalive", "ping", "response.keep_alive"):
            self.unknown(frame)

    def _streamed(self, family: str, frame: Json, phase: str) -> None:
        if prose := _PROSE.get(family):
            item_type, kind, parts, whole = prose
            item = self._item(frame, item_type)
            place = frame.get("content_index" if parts == "content" else "summary_index") or 0
            block = item.part(parts, place, kind) if isinstance(item, ProseItem) else None
        else:
            item_type, whole = _ARGUMENTS[family]
            item = self._item(frame, item_type)
            block = item.call if isinstance(item, CallItem) else None
        if not block or (phase == "delta" and block.ended):
            self.tracker.find("delta-late", "A delta came for an item that was already done.", block)
            self.tracker.keep(frame)
        elif phase == "delta":
            block.add(frame["delta"])
            if frame.get("logprobs"):
                self.tracker.keep(frame)
        else:
            if block.is_empty and frame.get(whole):
                self.tracker.find("deltas-missing", "The block came only whole, with no delta before it.", block)
            block.snapshot(frame.get(whole))
            if prose:
                block.hold()

    def _part(self, parts: str, frame: Json, *, done: bool) -> None:
        part = frame["part"]
        thinks = parts == "summary" or part.get("type") == "reasoning_text"
        item = self._item(frame, "reasoning" if thinks else "message")
        if isinstance(item, ProseItem):
            item.read_part(parts, frame.get(f"{parts}_index") or 0, part, done=done)

    def _item(self, frame: Json, item_type: str) -> Item:
        """The item that a frame is about. In a resumed stream this may be the first word of it."""
        index, id = frame.get("output_index"), frame.get("item_id")
        item = self._known(index, id)
        if item is None or (item.done and id not in item.ids):
            return self._start(index, {"type": item_type, "id": id})
        return item

    def _known(self, index: Hashable, id: Hashable) -> Item | None:
        """Gateways change an item's id in every frame, or give every item one index. Neither is enough alone."""
        named = self._by_id.get(id)
        if named and named.index == index:
            return named
        item = self._by_index.get(index) or named
        if item and id and id not in item.ids and not item.done:
            self.tracker.find("id-changed", f"The item at index {index} came with another id, {id}.")
            item.ids.add(id)
        return item

    def _whole_item(self, index: Hashable, raw: Json, *, done: bool) -> None:
        id = raw.get("id") or raw.get("call_id")
        item = self._known(index, id) if done else self._by_id.get(id)
        if done:
            is_new = item is None or item.type != raw["type"] or (item.done and not item.is_same(index, raw))
        else:
            is_new = item is None or item.done or not item.is_same(index, raw)
        if item is None or is_new:
            item = self._start(index, raw)
        item.read(raw, done=done)

    def _start(self, index: Hashable, raw: Json) -> Item:
        item = item_of(self.tracker.message(), index, raw, self._items)
        self._items.append(item)
        self._by_index[index] = item
        self._by_id |= dict.fromkeys(item.ids, item)
        return item

    def _ending(self, response: Json, phase: str) -> None:
        if self.tracker.ended:
            return
        message = self.tracker.message(response.get("id"), response.get("model"))
        status = response.get("status") or phase
        message.stop_with((response.get("incomplete_details") or {}).get("reason") or status, STOPS)
        failed = phase in ("failed", "cancelled") or status in ("failed", "cancelled") or response.get("error")
        if self._items and not failed and not response.get("output"):
            self.tracker.find("output-missing", "The final response lists none of the items that were streamed.")
        self._reconcile(response.get("output") or [], done=not failed)
        if failed:
            self.error(response.get("error") or f"The response ended with the status {status}.")
        if message.stop == "end" and any(isinstance(item, CallItem) and item.is_ours for item in self._items):
            message.stop = "tool_use"
        if usage := response.get("usage"):
            message.count(**_figures_of(usage))
        self.flush()
        self._items, self._by_index, self._by_id = [], {}, {}
        self.tracker.finish()

    def _reconcile(self, output: list[Json], *, done: bool) -> None:
        """Read the final output for what was never streamed. It may be empty, and its ids may all be new."""
        matches = [self._by_id.get(raw.get("id")) or self._by_id.get(raw.get("call_id")) for raw in output]
        matched = set(matches)
        unmatched: dict[str, list[Item]] = {}
        for item in reversed(self._items):
            if item not in matched:
                unmatched.setdefault(item.type, []).append(item)
        for place, (raw, match) in enumerate(zip(output, matches, strict=True)):
            if match is None or match.type != raw["type"]:
                alike = unmatched.get(raw["type"])
                match = alike.pop() if alike else self._start(("output", place), raw)
            match.read(raw, done=done or raw.get("status") == "completed")


def _figures_of(usage: Json) -> Json:
    cache = usage.get("input_tokens_details") or {}
    return {
        "input_tokens": usage.get("input_tokens"),
        "output_tokens": usage.get("output_tokens"),
        "reasoning_tokens": (usage.get("output_tokens_details") or {}).get("reasoning_tokens"),
        "cache_read_tokens": cache.get("cached_tokens"),
        "cache_write_tokens": cache.get("cache_write_tokens"),
    }
