"""Which call a Chat fragment belongs to.

Servers drop, blank, repeat and change ids, indexes and names, so no one of them decides. A fragment points at a call:
by id, else by index, else the latest. It continues that call unless it names another tool, or shows two signs of
being a call's head:

- an id not seen before
- an index not seen before
- a name
- arguments that start afresh, after that call's were whole

Arguments that the call is still waiting for cancel one sign.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

from turnwire.blocks.arguments import restates
from turnwire.blocks.block import Call
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps, label
from turnwire.blocks.tracker import TrackedMessage

_READ = frozenset({"index", "id", "type", "function", "custom"})


class _Fragment(NamedTuple):
    place: Hashable
    id: str | None
    name: str | None
    arguments: str


class CallReader:
    def __init__(self, message: TrackedMessage) -> None:
        self._message = message
        self._by_index: dict[Hashable, Call] = {}
        self._by_id: dict[str, Call] = {}
        self._latest: Call | None = None

    def read(self, raw: Json) -> None:
        function = raw.get("function") or raw.get("custom") or {}
        index, arguments = raw.get("index"), _text_of(function.get("arguments", function.get("input")))
        if len(raw) == 2 and len(function) == 1 and arguments and index in self._by_index:  # Nearly every fragment.
            self._by_index[index].add(arguments)
            return
        fragment = _Fragment(index, label(raw.get("id")), label(function.get("name")), arguments)
        call = self._pointed_at(fragment)
        if call and not self._is_head(fragment, call):
            self._continue(call, fragment)
            if "" in (raw.get("id"), function.get("name")):
                self._message.tracker.find("id-blank", "A later fragment of the call has a blank id or name.", call)
            elif fragment.id and fragment.name:
                self._message.tracker.find("id-resent", "A later fragment of the call repeats its id and name.", call)
        elif fragment.id or fragment.name or arguments:
            call = self._start(fragment)
        else:
            return
        if index is not None:
            self._by_index[index] = call
        if fragment.id:
            self._by_id[fragment.id] = call
        call.native |= {key: value for key, value in raw.items() if value and key not in _READ}
        if raw.get("custom"):
            call.native["type"] = "custom"
        if isinstance(function.get("arguments"), dict):
            self._message.tracker.find("arguments-object", "The arguments came as an object, not as text.", call)
        call.add(arguments)

    def pass_over(self) -> None:
        """The wire has moved past the latest call."""
        if self._latest:
            self._latest.pass_over()

    def _pointed_at(self, fragment: _Fragment) -> Call | None:
        indexed = self._by_index.get(fragment.place)
        if indexed and indexed.id == fragment.id:  # Parallel calls can share one id.
            return indexed
        return self._by_id.get(fragment.id or "") or indexed or self._latest

    def _is_head(self, fragment: _Fragment, call: Call) -> bool:
        index, id, name, arguments = fragment
        new_id = bool(id and call.id and id not in self._by_id)
        new_index = new_id if index is None else index not in self._by_index
        if name and call.name and name != call.name:
            # A name can itself come in pieces, before any arguments.
            return new_id or new_index or not call.is_empty or not call.id
        signs = new_id + new_index + bool(name and call.name)
        starts = arguments.lstrip().startswith("{")
        if not arguments or signs == 0 or (signs == 1 and not starts):
            return signs >= 2
        if call.is_whole():
            return signs >= 2 or not (restates(arguments, call.text) or call.text.startswith(arguments))
        tied = (id and id == call.id) or self._by_index.get(index) is call
        return signs - bool(tied or not name or not starts) >= 2

    def _start(self, fragment: _Fragment) -> Call:
        self.pass_over()
        self._message.close("text")
        self._find_index_faults(fragment.place)
        key = ("call", len(self._message.blocks))
        self._latest = self._message.start_call(key, fragment.id, fragment.name, executor="client")
        return self._latest

    def _find_index_faults(self, index: Hashable) -> None:
        find = self._message.tracker.find
        if index is None:
            find("index-missing", "A call has no index.")
        elif index in self._by_index:
            find("index-reused", f"A second call has the index {index}.")
        elif index != len(self._by_index):
            find("index-gap", f"A call has the index {index}, where {len(self._by_index)} was next.")

    def _continue(self, call: Call, fragment: _Fragment) -> None:
        name = fragment.name
        if name and call.name and not name.startswith(call.name):
            name = call.name + name
        if fragment.id and call.id and fragment.id not in self._by_id:
            text = f"A fragment of the call {call.id} came with another id, {fragment.id}."
            self._message.tracker.find("id-changed", text, call)
        call.identify(call.id or fragment.id, name)


def _text_of(arguments: Any) -> str:
    if isinstance(arguments, str):
        return arguments
    return "" if arguments is None else dumps(arguments)
