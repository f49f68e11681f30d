"""Which of a response's items a frame is about.

Gateways change an item's id in every frame, give every item one index, or leave out both. So a frame looks among the
items of its own family: by id where the index agrees, else by index, else by id, and with neither takes the latest.
"""

from collections import defaultdict, deque
from collections.abc import Hashable

from turnwire.adapters.openai_responses.items import CallItem, Item, OutputItem, ProseItem, family_of
from turnwire.blocks.block import Call
from turnwire.blocks.events import Json
from turnwire.blocks.tracker import Tracker

_OTHER_PROSE = {"message": "reasoning", "reasoning": "message"}


class Output:
    """The items of one response."""

    def __init__(self, tracker: Tracker) -> None:
        self.items: list[Item] = []
        self._tracker = tracker
        self._by_id: dict[tuple[str, Hashable], Item] = {}
        self._by_index: dict[tuple[str, Hashable], Item] = {}
        self._latest: dict[str, Item] = {}
        self._calls: defaultdict[str, deque[Call]] = defaultdict(deque)  # By `_tool_of`.

    def streaming(self, frame: Json, item_type: str, family: str, *, adds: bool = False) -> Item:
        """The item that a frame holds a piece of. In a resumed stream this may be the first word of it.

        An item that is done is meant only if the frame names it, or `adds` nothing and names no other.
        """
        index, id = frame.get("output_index"), frame.get("item_id") or frame.get("call_id")
        item = self._find(family, index, id) or self._other_prose(family, index, id)
        if item is None or (item.done and id not in item.ids and (id or adds)):
            return self._start(index, {"type": item_type, "id": id})
        return item

    def added(self, index: Hashable, raw: Json) -> None:
        item = self._by_id.get((family_of(raw["type"]), raw.get("id") or raw.get("call_id")))
        if item is None or item.done or not item.is_same(index, raw):
            item = self._start(index, raw)
        item.read(raw, done=False)

    def done(self, index: Hashable, raw: Json) -> None:
        item = self._find(family_of(raw["type"]), index, raw.get("id") or raw.get("call_id"))
        if item is None or item.type != raw["type"] or (item.done and not item.is_same(index, raw)):
            item = self._start(index, raw)
        item.read(raw, done=True)

    def reconcile(self, listed: list[Json], *, done: bool) -> None:
        """Read the final response's list for what was never streamed. It may be empty, and its ids may all be new."""
        named = [self._named(raw, "call_id") or self._named(raw, "id") for raw in listed]
        taken = set(named)
        others: defaultdict[str, deque[Item]] = defaultdict(deque)
        for other in self.items:
            if other not in taken:
                others[other.type].append(other)
        for place, (raw, item) in enumerate(zip(listed, named, strict=True)):
            alike = others[raw["type"]]
            item = item or (alike.popleft() if alike else self._start(("listed", place), raw))
            item.read(raw, done=done or raw.get("status") == "completed")

    def _find(self, family: str, index: Hashable, id: Hashable) -> Item | None:
        named = self._by_id.get((family, id))
        if named and named.index == index:
            return named
        item = self._by_index.get((family, index)) or named
        if item is None:
            return self._latest.get(family) if index is None and not id else None
        if id and id not in item.ids and not item.done:
            self._tracker.find("id-changed", f"The item at index {index} came with another id, {id}.")
            item.ids.add(id)
        return item

    def _other_prose(self, family: str, index: Hashable, id: Hashable) -> Item | None:
        """Servers announce a reasoning item's part as `output_text`, or put reasoning in a message."""
        item = self._by_index.get((_OTHER_PROSE.get(family, ""), index))
        return item if item and not item.done and (id in item.ids or not (id or item.ids)) else None

    def _named(self, raw: Json, key: str) -> Item | None:
        item = self._by_id.get((family_of(raw["type"]), raw.get(key)))
        return item if item and item.type == raw["type"] else None

    def _start(self, index: Hashable, raw: Json) -> Item:
        item = self._new_item(index, raw)
        self.items.append(item)
        self._by_index[item.family, index] = self._latest[item.family] = item
        self._by_id |= {(item.family, id): item for id in item.ids}
        return item

    def _new_item(self, index: Hashable, raw: Json) -> Item:
        family, message = family_of(raw["type"]), self._tracker.message()
        if family in ("message", "reasoning"):
            return ProseItem(message, index, raw)
        if family == "output":
            return OutputItem(message, index, raw, self._calls[_tool_of(raw)])
        if family != "call":
            return Item(message, index, raw)
        item = CallItem(message, index, raw)
        self._calls[_tool_of(raw)].append(item.call)
        return item


def _tool_of(raw: Json) -> str:
    """What a call's type has in common with its output's."""
    return str(raw["type"]).removesuffix("_output").removesuffix("_call")
