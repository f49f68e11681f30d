"""The items of a response. They are read by family, so that a type that we have never seen works."""

from collections.abc import Hashable
from typing import Any

from turnwire.adapters.content import Content, whole_content
from turnwire.blocks.block import Block, State
from turnwire.blocks.events import Executor, Json, Kind
from turnwire.blocks.jsontext import dumps
from turnwire.blocks.tracker import TrackedMessage

_FUNCTIONS = ("function_call", "custom_tool_call")
_INPUTS = ("arguments", "action", "actions", "operation", "input", "code")
_OUTPUTS = ("output", "outputs", "result", "results", "tools", "error")
_BOOKKEEPING = ("type", "id", "call_id", "name", "status", "execution", "caller", "created_by")


def item_of(message: TrackedMessage, index: Hashable, raw: Json, earlier: list["Item"]) -> "Item":
    name = raw["type"]
    if name in ("message", "reasoning"):
        return ProseItem(message, index, raw)
    if name.endswith("_call") or name == "program":
        return CallItem(message, index, raw)
    if name.endswith("_output"):
        return OutputItem(message, index, raw, earlier)
    return Item(message, index, raw)


class Item:
    """An item with no events of its own, such as a compaction. It is kept whole."""

    def __init__(self, message: TrackedMessage, index: Hashable, raw: Json) -> None:
        self.message = message
        self.index = index
        self.type: str = raw["type"]
        self.ids: set[Hashable] = {id for id in (raw.get("id") or raw.get("call_id"),) if id}
        self.done = False
        self._raw = raw

    def is_same(self, index: Hashable, raw: Json) -> bool:
        """Whether this announces the item again."""
        return index == self.index and all(raw.get(key) == self._raw.get(key) for key in ("type", "id", "call_id"))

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
        self._parts: dict[tuple[str, int, Kind], Block] = {}
        self._last: Block | None = None

    def part(self, parts: str, place: int, kind: Kind) -> Block:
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
        text = part.get("refusal") if part.get("type") == "refusal" else part.get("text")
        if self.done and not text:
            return
        if text is None and part.get("type") not in ("output_text", "summary_text", "reasoning_text", "refusal"):
            if done:
                self.message.tracker.keep(part)
            return
        # Servers differ on whether reasoning is a summary or content, even between frames of one item.
        kind: Kind = "reasoning" if self.type == "reasoning" or part.get("type") == "reasoning_text" else "text"
        block = self._streamed_as(text, parts) or self.part(parts, place, "refusal" if "refusal" in part else kind)
        block.snapshot(text)
        block.citations = list(part.get("annotations") or block.citations)
        if done:
            block.hold()

    def cite(self, place: int, annotation: Json) -> None:
        self.part("content", place, "text").citations.append(annotation)

    def _streamed_as(self, text: str | None, parts: str) -> Block | None:
        if self.type != "reasoning" or not text or not self.done:
            return None
        return next((block for key, block in self._parts.items() if key[0] != parts and block.text == text), None)

    def _snapshot(self, raw: Json) -> None:
        for parts in ("summary", "content"):
            for place, part in enumerate(raw.get(parts) or ()):
                if self.done or part.get("text") or part.get("refusal"):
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
        self.call = message.start_call(self, _id_of(raw), self._name_of(raw), executor=_executor_of(raw))

    @property
    def is_ours(self) -> bool:
        return self.call.executor != "provider"

    def _name_of(self, raw: Json) -> Any:
        return raw.get("name") or (None if self.type in _FUNCTIONS else self.type)

    def _snapshot(self, raw: Json) -> None:
        call = self.call
        # The id at the end is the one that counts: tool search gives another at the start.
        call.identify(_id_of(raw), raw.get("name") or call.name)
        call.executor = _executor_of(raw)
        arguments = next((raw[key] for key in _INPUTS if raw.get(key) is not None), None)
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
        elif any(raw.get(key) is not None for key in _OUTPUTS):
            call.executor = "provider"
            _report(self, self, raw, native=None)
        elif call.executor is None:
            call.hold()  # It is the client's, unless its output follows.
        else:
            call.close()


class OutputItem(Item):
    def __init__(self, message: TrackedMessage, index: Hashable, raw: Json, earlier: list[Item]) -> None:
        super().__init__(message, index, raw)
        self._earlier = earlier

    def _snapshot(self, raw: Json) -> None:
        if self.done:
            _report(self, None if raw.get("call_id") else self._unanswered(), raw, native=raw)

    def _unanswered(self) -> CallItem | None:
        """Hosted tool search gives neither the call nor its output a `call_id`."""
        family = self.type.removesuffix("_output")
        calls = (item for item in self._earlier if isinstance(item, CallItem) and item.type.startswith(family))
        return next((item for item in calls if not item.call.answered and not item.is_ours), None)


def _report(source: Item, item: CallItem | None, raw: Json, *, native: Json | None) -> None:
    tracker = source.message.tracker
    call = item.call if item else tracker.call(raw.get("call_id"))
    if call:
        call.executor = "provider"
    text, parts, _ = _output_of(raw)
    failed = raw.get("status") == "failed" or bool(raw.get("error"))
    message = source.message.message
    tracker.result(call, id=raw.get("call_id"), text=text, parts=parts, is_error=failed, message=message, native=native)


def _output_of(raw: Json) -> Content:
    output = next((raw[key] for key in _OUTPUTS if raw.get(key) is not None), None)
    if raw["type"] == "image_generation_call" and raw.get("result"):
        return Content(
            "", [{"type": "image", "data": output, "media_type": f"image/{raw.get('output_format') or 'png'}"}]
        )
    # A search hit has a `text` too, but that is only a part of it.
    return Content(dumps(output)) if raw.get("results") else whole_content(output)


def _id_of(raw: Json) -> Any:
    return raw.get("call_id") or raw.get("id")


def _executor_of(raw: Json) -> Executor | None:
    """Who runs a call, or None where only the rest of the response can tell."""
    if raw.get("execution"):
        return "client" if raw["execution"] == "client" else "provider"
    if raw["type"] in _FUNCTIONS:
        return "provider" if str(raw.get("call_id")).startswith("xs_call") else "client"  # xAI's own X search.
    hosted = raw["type"] == "program" or str((raw.get("environment") or {}).get("type")).startswith("container")
    return "provider" if hosted or not raw.get("call_id") else None  # No output could name a call without `call_id`.


def _without(raw: Json, *keys: str) -> Json:
    return {key: value for key, value in raw.items() if key not in keys and value is not None}
