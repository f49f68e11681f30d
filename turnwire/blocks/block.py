"""The tracker's blocks: what each may do next, and what its end says.

A block moves one way through these states:

    OPEN     deltas and snapshots may come
    PASSED   the wire moved on without closing it; it counts as finished if its arguments are whole JSON
    CLOSED   the wire finished it, but its end waits for a later fact, such as the stop reason

It can end from any of them, and then takes nothing more. Whatever has not ended when its message does is judged then,
by `status_at_end`.
"""

import json
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from turnwire.blocks.arguments import Progress, whole_arguments
from turnwire.blocks.events import BLOCK_EVENTS, Event, Executor, Json, Kind, Status, detached
from turnwire.blocks.jsontext import dumps, input_of, is_json, label, mend, text_only
from turnwire.blocks.stops import FINISHED

if TYPE_CHECKING:
    from turnwire.blocks.tracker import TrackedMessage


class State(Enum):
    OPEN = auto()
    PASSED = auto()
    CLOSED = auto()


class Block:
    """A block in progress. `native` and `citations` are the parser's to fill, and ride on the block's end."""

    def __init__(self, message: "TrackedMessage", kind: Kind) -> None:
        self.message = message
        self.kind = kind
        self.block = message.tracker.new_id("b")
        self.state = State.OPEN
        self.native: Json = {}
        self.citations: list[Any] = []
        self.ended = self.withdrawn = False
        self._tracker = message.tracker
        self._delta = BLOCK_EVENTS[kind].delta
        self._deltas: list[str] = []
        self._replacement = ""
        self._replaced_deltas = 0
        self._half_pair = ""

    @property
    def text(self) -> str:
        return self._replacement + "".join(self._deltas[self._replaced_deltas :])

    @property
    def is_empty(self) -> bool:
        return not self._deltas

    @property
    def is_open(self) -> bool:
        return self.state is State.OPEN and not self.ended

    def add(self, delta: str | None) -> None:
        tracker = self._tracker
        if type(delta) is not str or tracker.mending:
            delta = self._join_halves("" if delta is None else delta)
        if delta:
            if self.ended:
                raise ValueError(f"a delta came for a {self.kind} block that had ended")
            self._deltas.append(delta)
            tracker.events.append(self._delta(self.block, delta))
            tracker.ended = False

    def snapshot(self, text: str | None) -> None:
        """Take the whole text so far: it adds the missing tail, or replaces what was streamed."""
        if not text:
            return
        text = mend(text_only(text))
        if self.ended:
            if text != self.text:
                self._tracker.find("snapshot-late", "A snapshot differs from a block that had already ended.", self)
            return
        self._half_pair = ""
        streamed = "".join(self._deltas)
        if text.startswith(streamed):
            self._replacement, self._replaced_deltas = "", 0
            self.add(text[len(streamed) :])
        else:
            self._replacement, self._replaced_deltas = text, len(self._deltas)
            self._tracker.changed[self] = None

    def hold(self) -> None:
        """The wire finished the block, but has more to say about it."""
        self.state = State.CLOSED
        self._tracker.changed[self] = None

    def close(self) -> None:
        """The wire finished the block."""
        self.end("complete")

    def end(self, status: Status) -> None:
        if self.ended:
            return
        if self._half_pair:
            self._half_pair = ""
            self.add("\ufffd")
        self.ended = True
        self._tracker.events.append(self._end_event(status, self.text))

    def draft(self) -> Event:
        """Its end, if the stream were cut now."""
        return detached(self._end_event(self.status_at_end(cut=True), self.text))

    def _end_event(self, status: Status, text: str) -> Event:
        replaced = bool(self._replacement) and text != "".join(self._deltas)
        end = BLOCK_EVENTS[self.kind].end
        return end(self.block, text, status, replaced, self.native or None, **self._details(text, status))

    def status_at_end(self, *, cut: bool) -> Status:
        """How the block stands if its message ends now, in the wire's own way or `cut` short."""
        return "cut" if cut and self.state is State.OPEN else "complete"

    def _details(self, text: str, status: Status) -> Json:
        return {"citations": self.citations} if self.citations and self.kind == "text" else {}

    def _join_halves(self, delta: str) -> str:
        """Keep back the first half of a surrogate pair, since the next delta may bring the second."""
        delta = self._half_pair + text_only(delta)
        self._half_pair = delta[-1] if "\ud800" <= delta[-1:] <= "\udbff" else ""
        if self._half_pair:
            self._tracker.find("half-surrogate", "A delta ends with half of a surrogate pair.", self)
        return str(mend(delta.removesuffix(self._half_pair)))


class Call(Block):
    """A tool call in progress. Its text is the argument text."""

    def __init__(self, message: "TrackedMessage", executor: Executor | None) -> None:
        super().__init__(message, "tool_call")
        self.id: str | None = None
        self.name: str | None = None
        self.executor = executor
        self.announced_input: Any = None
        """An input that came with the call's start. It stands unless argument text follows."""
        self.answered = False
        self._progress: Progress | None = None

    def identify(self, id: object = None, name: object = None) -> None:
        """Take the wire's latest word on the id and the name. A blank one says nothing."""
        known = self.id, self.name
        self.name = label(name) or self.name
        if (id := label(id)) and id != self.id:
            if self.id:
                self._tracker.find("id-changed", f"The call's id changed from {self.id} to {id}.", self)
            self.id = id
            self._tracker.register(id, self)
        if known != (self.id, self.name):
            self._tracker.changed[self] = None

    def snapshot_input(self, value: Any) -> None:
        """Take the whole input as a parsed value, whose spacing is therefore unknown."""
        if value is None or (value == {} and not self.is_empty):
            return
        streamed = self.text
        if streamed and input_of(streamed, "cut") == value:
            return
        spaced = json.dumps(value, ensure_ascii=False) if streamed else ""
        self.snapshot(spaced if spaced and spaced.startswith(streamed) else dumps(value))

    def is_whole(self) -> bool:
        """Whether the arguments are whole JSON."""
        return is_json(self.text) if self._replacement else whole_arguments(self._deltas) is not None

    def whole_so_far(self) -> str | None:
        """The arguments, if the deltas so far are whole JSON. It is cheap enough to ask after every delta."""
        self._progress = self._progress or Progress(self._deltas)
        return self._progress.whole()

    def pass_over(self) -> None:
        if self.state is State.OPEN:
            self.state = State.PASSED
            self._tracker.changed[self] = None

    def close(self) -> None:
        """The wire finished the call. Unless it is whole, only what comes next can tell whether a limit stopped it."""
        if self.is_whole() or (self.is_empty and self.announced_input):
            self.end("complete")
        elif not self.ended:
            self.hold()
            self.message.doubtful.append(self)

    def end(self, status: Status) -> None:
        if self.ended:
            return
        if self.is_empty and self.announced_input:
            self.snapshot_input(self.announced_input)
        if status == "complete" and not self._replacement and len(self._deltas) > 1:
            self._take_resent_arguments()
        super().end(status)

    def draft(self) -> Event:
        status = self.status_at_end(cut=True)
        resent = status == "complete" and not self._replacement and whole_arguments(self._deltas)
        return detached(self._end_event(status, resent or self.text))

    def status_at_end(self, *, cut: bool) -> Status:
        if cut and self.state is State.OPEN:
            return "cut"
        if self.is_whole():
            return "complete"
        if cut and (self.state is State.PASSED or self.message.stop is None):
            return "cut"  # More of it may have been on the way.
        if self.is_empty and self is not self.message.last_call:
            return "complete"  # A later call followed it, so it simply has no arguments.
        is_resumed = self.message.stop == "pause" and self.executor == "provider"
        return "complete" if self.message.stop in FINISHED or is_resumed else "cut"

    def _take_resent_arguments(self) -> None:
        whole = whole_arguments(self._deltas)
        if whole and whole != self.text:
            self._tracker.find("arguments-resent", "The arguments were sent whole, not as the next fragment.", self)
            self.snapshot(whole)

    def _details(self, text: str, status: Status) -> Json:
        return {
            "id": self.id,
            "name": self.name,
            "executor": self.executor or "client",
            "input": input_of(text, status),
        }
