"""The items of a response. They are read by family, so that a type that we have never seen works."""

from collections import defaultdict, deque
from collections.abc import Hashable
from typing import Any

from turnwire.adapters.parsing.content import ResultContent, first_of, whole_content
from turnwire.blocks.events import Executor, Json, Kind
from turnwire.blocks.jsontext import dumps
from turnwire.blocks.tracker import State, TrackedBlock, TrackedCall, TrackedMessage, Tracker

_FUNCTIONS = ("function_call", "custom_tool_call")
_HOSTED = ("program", "web_search_call", "x_search_call", "file_search_call", "code_interpreter_call", "mcp_call")
_PROSE_PARTS = ("output_text", "summary_text", "reasoning_text", "refusal")
_LISTS = ("summary", "content")
_INPUTS = ("arguments", "action", "actions", "operation", "input", "code")
_OUTPUTS = ("output", "outputs", "result", "results", "tools", "error")
_BOOKKEEPING = ("type", "id", "call_id", "name", "status", "execution", "caller", "created_by")
_OTHER_PROSE = {"message": "reasoning", "reasoning": "message"}


def family_of(item_type: str) -> str:
    if item_type.endswith("_call") or item_type == "program":
        return "call"
    return "output" if item_type.endswith("_output") else item_type


class Item:
    """An item with no events of its own, such as a compaction. It is kept whole."""

    def __init__(self, message: TrackedMessage, index: Hashable, raw: Json) -> None:
        self.message = message
        self.index = index
        self.type: str = raw["type"]
        self.family = family_of(self.type)
        self.ids: set[Hashable] = {raw[key] for key in ("id", "call_id") if raw.get(key)}
        self.done = False
        self._raw = raw

    @property
    def is_incomplete_message(self) -> bool:
        return self.type == "message" and self._raw.get("status") == "incomplete"

    def is_same(self, index: Hashable, raw: Json) -> bool:
        """Whether this announces the item again. Its deltas may have come first, and they give no `call_id`."""
        same_call = self._raw.get("call_id") in (None, raw.get("call_id"))
        return index == self.index and same_call and all(raw.get(key) == self._raw.get(key) for key in ("type", "id"))

    def read(self, raw: Json, *, done: bool) -> None:
        """Take a snapshot of the whole item."""
        if not self.done:
            self._raw, self.done = raw, done
            self._snapshot(raw)

    def flush(self) -> None:
        """The item will never be done."""
        if not self.done and type(self) is Item:
            self.message.tracker.keep(self._raw)

    def _snapshot(self, raw: Json) -> None:
        if self.done:
            self.message.keep(raw)


class ProseItem(Item):
    """A message or a reasoning item: one block for each of its parts."""

    def __init__(self, message: TrackedMessage, index: Hashable, raw: Json) -> None:
        super().__init__(message, index, raw)
        self._parts: dict[tuple[str, int, Kind], TrackedBlock] = {}
        self._last: TrackedBlock | None = None

    def part(self, parts: str, place: int, kind: Kind) -> TrackedBlock:
        if block := self._parts.get(key := (parts, place, kind)):
            return block
        # The last part waits for the item's own end, which brings what the provider needs back.
        if self._last and self._last.state is State.CLOSED:
            self._last.close()
        self._last = self._parts[key] = self.message.start((self, key), kind)
        if self.type == "message":
            self._last.native = _without(self._raw, "content", "status")
        return self._last

    def read_part(self, parts: str, place: int, part: Json, *, done: bool) -> None:
        text = _text_of(part)
        if self.done and not text:
            return
        if text is None and part.get("type") not in _PROSE_PARTS:
            if done:
                self.message.tracker.keep(part)
            return
        block = self.part(parts, place, self._kind_of(part))
        block.snapshot(text)
        block.citations = list(part.get("annotations") or block.citations)
        if done:
            block.hold()

    def cite(self, place: int, annotation: Json) -> None:
        self.part("content", place, "text").citations.append(annotation)

    def _kind_of(self, part: Json) -> Kind:
        if part.get("type") == "refusal":
            return "refusal"
        return "reasoning" if self.type == "reasoning" or part.get("type") == "reasoning_text" else "text"

    def _came_otherwise(self, parts: str, listed: list[Json]) -> bool:
        """Whether these parts only repeat what came under other indexes, or as a summary instead of content."""
        places = {place for place, part in enumerate(listed) if _text_of(part)}
        if places == {place for (name, place, _), block in self._parts.items() if name == parts and not block.is_empty}:
            return False
        whole = "".join(_text_of(part) or "" for part in listed)
        came = ("".join(block.text for key, block in self._parts.items() if key[0] == name) for name in _LISTS)
        return bool(whole) and whole in came

    def _snapshot(self, raw: Json) -> None:
        for parts in _LISTS:
            listed = _parts_of(raw.get(parts))
            if self.done and self._came_otherwise(parts, listed):
                continue
            for place, part in enumerate(listed):
                if self.done or _text_of(part):
                    self.read_part(parts, place, part, done=self.done)
        if not self.done:
            return
        if self.type == "reasoning":
            (self._last or self.part("summary", 0, "reasoning")).native = raw
        for block in self._parts.values():
            if self.type == "message" and not block.ended:
                block.native = _without(raw, "content", "status")
            block.close()


class CallItem(Item):
    def __init__(self, message: TrackedMessage, index: Hashable, raw: Json) -> None:
        super().__init__(message, index, raw)
        name = raw.get("name") or (None if self.type in _FUNCTIONS else self.type)
        self.call = message.start_call(self, _id_of(raw), name, executor=_executor_of(raw))

    @property
    def is_ours(self) -> bool:
        return self.call.executor != "provider"

    def _snapshot(self, raw: Json) -> None:
        call = self.call
        # The id at the end is the one that counts: tool search gives another at the start.
        if self.type == "tool_search_call" and _id_of(raw) not in (None, call.id):
            call.id = None
        call.identify(_id_of(raw), raw.get("name") or call.name)
        call.executor = _executor_of(raw)
        arguments = first_of(raw, *_INPUTS)
        if isinstance(arguments, str) and self.type != "image_generation_call":
            call.snapshot(arguments)
        elif self.done or self.type in _FUNCTIONS:
            rest = None if self.type in _FUNCTIONS else _without(raw, *_BOOKKEEPING, *_OUTPUTS)
            call.snapshot_input(rest if arguments is None or isinstance(arguments, str) else arguments)
        if self.done:
            self._finish(raw)

    def _finish(self, raw: Json) -> None:
        call = self.call
        call.native = _without(raw, "call_id", "name", "status", *_INPUTS) if self.type in _FUNCTIONS else raw
        if raw.get("status") == "incomplete" and not (self.type in _FUNCTIONS and call.is_whole()):
            call.end("cut")
        elif first_of(raw, *_OUTPUTS) is not None:
            call.executor = "provider"
            _report(self.message, call, raw, native=None)
        elif call.executor is None:
            call.hold()  # It is the client's, unless its output follows.
        else:
            call.close()


class ResultItem(Item):
    def __init__(self, message: TrackedMessage, index: Hashable, raw: Json, calls: deque[TrackedCall]) -> None:
        """`calls` are the response's calls of the matching type."""
        super().__init__(message, index, raw)
        self._calls = calls

    def _snapshot(self, raw: Json) -> None:
        if self.done:
            call = self.message.tracker.call(raw["call_id"]) if raw.get("call_id") else self._unanswered()
            _report(self.message, call, raw, native=raw)

    def _unanswered(self) -> TrackedCall | None:
        """Hosted tool search gives neither the call nor its output a `call_id`."""
        while self._calls:
            call = self._calls.popleft()
            if not call.answered and call.executor == "provider":
                return call
        return None


class ItemIndex:
    """Holds one response's items, and finds the one that a frame is about.

    Gateways change an item's id in every frame, give every item one index, or leave out both. So a frame looks among
    the items of its own family: by id where the index agrees, else by index, else by id, or else it takes the latest.
    """

    def __init__(self, tracker: Tracker) -> None:
        self.items: list[Item] = []
        self._tracker = tracker
        self._by_id: dict[tuple[str, Hashable], Item] = {}
        self._by_index: dict[tuple[str, Hashable], Item] = {}
        self._latest: dict[str, Item] = {}
        self._calls: defaultdict[str, deque[TrackedCall]] = defaultdict(deque)  # By `_tool_of`.

    def streaming(self, frame: Json, item_type: str, *, adds: bool = False) -> Item:
        """The item that a frame holds a piece of. In a resumed stream this may be the first word of it.

        An item that is done is meant only if the frame names it, or `adds` nothing and names no other.
        """
        family = family_of(item_type)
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
            return ResultItem(message, index, raw, self._calls[_tool_of(raw)])
        if family != "call":
            return Item(message, index, raw)
        item = CallItem(message, index, raw)
        self._calls[_tool_of(raw)].append(item.call)
        return item


def _report(message: TrackedMessage, call: TrackedCall | None, raw: Json, *, native: Json | None) -> None:
    if call:
        call.executor = "provider"
    text, parts, _ = _output_of(raw)
    failed = raw.get("status") == "failed" or bool(raw.get("error"))
    message.tracker.result(
        call, id=raw.get("call_id"), text=text, parts=parts, is_error=failed, message=message.message, native=native
    )


def _parts_of(listed: Any) -> list[Json]:
    """Some servers give plain text in place of a part, or of the whole list."""
    listed = [listed] if isinstance(listed, str) else listed or []
    return [{"text": part} if isinstance(part, str) else part for part in listed]


def _text_of(part: Json) -> Any:
    return part.get("refusal" if part.get("type") == "refusal" else "text")


def _output_of(raw: Json) -> ResultContent:
    output = first_of(raw, *_OUTPUTS)
    if raw["type"] == "image_generation_call" and raw.get("result"):
        media_type = f"image/{raw.get('output_format') or 'png'}"
        return ResultContent("", [{"type": "image", "data": output, "media_type": media_type}])
    # A search hit has a `text` too, but that is only a part of it.
    return ResultContent(dumps(output)) if raw.get("results") else whole_content(output)


def _id_of(raw: Json) -> Any:
    return raw.get("call_id") or raw.get("id")


def _executor_of(raw: Json) -> Executor | None:
    """Who runs a call, or None where only the rest of the response can tell."""
    if raw.get("execution"):
        return "client" if raw["execution"] == "client" else "provider"
    if raw["type"] in _FUNCTIONS:
        return "provider" if str(raw.get("call_id")).startswith("xs_call") else "client"  # xAI's own X search.
    hosted = raw["type"] in _HOSTED or str((raw.get("environment") or {}).get("type")).startswith("container")
    return "provider" if hosted or not raw.get("call_id") else None  # No output could name a call without `call_id`.


def _without(raw: Json, *keys: str) -> Json:
    return {key: value for key, value in raw.items() if key not in keys and value is not None}


def _tool_of(raw: Json) -> str:
    """What a call's type has in common with its output's."""
    return str(raw["type"]).removesuffix("_output").removesuffix("_call")
