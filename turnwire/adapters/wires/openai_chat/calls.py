"""Which call a Chat fragment belongs to.

Servers drop, blank, repeat and change ids, indexes and names, so no one of them decides. A fragment points at a call:
by id, else by index, else the latest. It continues that call unless it names another tool, or shows two signs of
being a call's head:

- an id not seen before
- an index not seen before
- a name
- arguments that start afresh, after that call's were whole

Arguments that the call is still waiting for cancel one sign. A lone sign with no arguments is remembered, since a
head can itself come in pieces.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

from turnwire.blocks.arguments import PLACEHOLDER, restates
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps, label
from turnwire.blocks.tracker import TrackedCall, TrackedMessage

_READ = frozenset({"index", "id", "type", "function", "custom"})


class _Fragment(NamedTuple):
    place: Hashable
    id: str | None
    name: str | None
    arguments: str

    def after(self, earlier: "_Fragment") -> "_Fragment":
        """This fragment, with what the earlier one at its index said of the id and the name."""
        if earlier.place != self.place:
            return self
        return self._replace(id=self.id or earlier.id, name=self.name or earlier.name)


class CallReader:
    def __init__(self, message: TrackedMessage) -> None:
        self._message = message
        self._by_index: dict[Hashable, TrackedCall] = {}
        self._by_id: dict[str, TrackedCall] = {}
        self._latest: TrackedCall | None = None
        self._lone_sign: _Fragment | None = None
        self._drifting: set[TrackedCall] = set()  # Calls that went on under their name, but with another id.

    def read(self, raw: Json) -> None:
        function = raw.get("function") or raw.get("custom") or {}
        index, arguments = raw.get("index"), function.get("arguments")
        only_arguments = len(raw) == 2 and len(function) == 1 and type(arguments) is str
        if only_arguments and index in self._by_index and not self._lone_sign:  # Nearly every fragment.
            self._by_index[index].add(arguments)
            return
        arguments = _text_of(function.get("input") if arguments is None else arguments)
        fragment = _Fragment(index, label(raw.get("id")), label(function.get("name")), arguments)
        if not (call := self._call_of(fragment)):
            return
        if "" in (raw.get("id"), function.get("name")) and call.name and not fragment.name:
            self._message.tracker.find("id-blank", "A later fragment of the call has a blank id or name.", call)
        if isinstance(function.get("arguments"), dict):
            self._message.tracker.find("arguments-object", "The arguments came as an object, not as text.", call)
        call.native |= {key: value for key, value in raw.items() if value and key not in _READ}
        if raw.get("custom"):
            call.native["type"] = "custom"
        call.add(arguments)

    def pass_over(self) -> None:
        """The wire has moved past the latest call."""
        if self._latest:
            self._latest.pass_over()

    def _call_of(self, fragment: _Fragment) -> TrackedCall | None:
        """The call that the fragment continues or starts. None if it says nothing."""
        if self._lone_sign:
            fragment, self._lone_sign = fragment.after(self._lone_sign), None
        call = self._pointed_at(fragment)
        if call and not self._is_head(fragment, call):
            could_be_head = not fragment.arguments and ((fragment.id and call.id) or (fragment.name and call.name))
            self._continue(call, fragment)
            if could_be_head and call.whole_so_far():
                self._lone_sign = fragment
                return call
        elif fragment.id or fragment.name or fragment.arguments:
            call = self._start(fragment)
        else:
            return None
        if fragment.place is not None:
            self._by_index[fragment.place] = call
        if fragment.id:
            self._by_id[fragment.id] = call
        return call

    def _pointed_at(self, fragment: _Fragment) -> TrackedCall | None:
        indexed = self._by_index.get(fragment.place)
        if indexed and indexed.id == fragment.id:  # Parallel calls can share one id.
            return indexed
        return self._by_id.get(fragment.id or "") or indexed or self._latest

    def _is_head(self, fragment: _Fragment, call: TrackedCall) -> bool:
        index, id, name, arguments = fragment
        new_id = bool(id and call.id and id not in self._by_id)
        # With no indexes to go by, a new id that comes with a name stands for both.
        new_index = bool(new_id and name) if index is None else index not in self._by_index
        if name and call.name and name != call.name:
            could_be_rest_of_name = call.is_empty and call.id and not (new_id or new_index)
            return not could_be_rest_of_name
        if call in self._drifting and not arguments:
            new_id = False
        signs = new_id + new_index + bool(name and call.name)
        afresh = arguments.lstrip().startswith("{")
        if not arguments or signs + afresh < 2:
            return signs >= 2
        same_id = bool(id and id == call.id)
        if whole := call.whole_so_far():
            unlabelled = index is None and not call.id  # Such a server sends each call once, so equal calls are real.
            return signs >= 2 or unlabelled or not _says_again(arguments, whole, same_id=same_id)
        could_continue = same_id or self._by_index.get(index) is call or not name or not afresh
        return signs - could_continue >= 2

    def _start(self, fragment: _Fragment) -> TrackedCall:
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

    def _continue(self, call: TrackedCall, fragment: _Fragment) -> None:
        name = fragment.name
        if name and call.name and not name.startswith(call.name):
            name = call.name + name
        if fragment.id and call.id and fragment.id not in self._by_id:
            if fragment.name:
                self._drifting.add(call)
            text = f"A fragment of the call {call.id} came with another id, {fragment.id}."
            self._message.tracker.find("id-changed", text, call)
        elif fragment.id and fragment.name and call.id and call.name:
            self._message.tracker.find("id-resent", "A later fragment of the call repeats its id and name.", call)
        call.identify(call.id or fragment.id, name)


def _says_again(arguments: str, whole: str, *, same_id: bool) -> bool:
    """Whether arguments that start afresh are still those of the call whose arguments were `whole`."""
    if same_id and (PLACEHOLDER in (arguments, whole) or whole.startswith(arguments)):
        return True
    return restates(arguments, whole)


def _text_of(arguments: Any) -> str:
    if isinstance(arguments, str):
        return arguments
    return "" if arguments is None else dumps(arguments)
