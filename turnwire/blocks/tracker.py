"""The tracker, which owns every transition of a stream's messages and blocks.

A parser says what the wire said; the tracker decides which events that gives, and so keeps the promises for every wire.

A block moves one way through these states:

    OPEN     deltas and snapshots may come
    PASSED   the wire moved on without closing it; it counts as finished if its arguments are whole JSON
    CLOSED   the wire finished it, but its end waits for a later fact, such as the stop reason
    ENDED    its end is out

Whatever has not ended when its message does is judged then, by `Block.status_at_end`.
"""

import json
from collections.abc import Hashable, Iterable
from enum import Enum, auto
from typing import Any

import msgspec

from turnwire.blocks.arguments import final_snapshot
from turnwire.blocks.events import (
    BLOCK_EVENTS,
    BlockDelta,
    BlocksWithdrawn,
    Event,
    Executor,
    Json,
    Kind,
    MessageEnd,
    MessageStart,
    Native,
    Notice,
    Status,
    Stop,
    StreamEnd,
    ToolResult,
    Usage,
    from_dict,
    to_dict,
)
from turnwire.blocks.findings import Finding, OnFinding
from turnwire.blocks.jsontext import dumps, input_of, is_json, label, mend
from turnwire.classification.failure import Failure

MAX_BLOCKS = 50_000
"""In one message."""

_STOPS_THAT_CUT: tuple[Stop, ...] = ("length", "filtered", "refusal")


class State(Enum):
    OPEN = auto()
    PASSED = auto()
    CLOSED = auto()
    ENDED = auto()


class Block:
    """A block in progress. `native` and `citations` are the parser's to fill, and ride on the block's end."""

    def __init__(self, message: "TrackedMessage", kind: Kind) -> None:
        self.message = message
        self.kind = kind
        self.block = message.tracker.new_id("b")
        self.state = State.OPEN
        self.native: Json = {}
        self.citations: list[Any] = []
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
    def ended(self) -> bool:
        return self.state is State.ENDED

    def add(self, delta: str | None) -> None:
        tracker = self._tracker
        if type(delta) is not str or tracker.mending:
            delta = self._join_halves("" if delta is None else delta)
        if delta:
            self._deltas.append(delta)
            tracker.events.append(self._delta(self.block, delta))
            tracker.ended = False

    def snapshot(self, text: str | None) -> None:
        """Take the whole text so far: it adds the missing tail, or replaces what was streamed."""
        if not text:
            return
        text = mend(_checked(text))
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

    def hold(self) -> None:
        """The wire finished the block, but has more to say about it."""
        if not self.ended:
            self.state = State.CLOSED

    def close(self) -> None:
        """The wire finished the block."""
        self.end("complete")

    def end(self, status: Status) -> None:
        if self.ended:
            return
        if self._half_pair:
            self._half_pair = ""
            self.add("\ufffd")
        self.state = State.ENDED
        text = self.text
        replaced = bool(self._replacement) and text != "".join(self._deltas)
        end = BLOCK_EVENTS[self.kind].end
        self._tracker.events.append(
            end(self.block, text, status, replaced, self.native or None, **self._details(text, status))
        )

    def status_at_end(self, *, cut: bool) -> Status:
        """How the block stands if its message ends now, in the wire's own way or `cut` short."""
        return "cut" if cut and self.state is State.OPEN else "complete"

    def _details(self, text: str, status: Status) -> Json:
        return {"citations": self.citations} if self.citations and self.kind == "text" else {}

    def _join_halves(self, delta: str) -> str:
        """Keep back the first half of a surrogate pair, since the next delta may bring the second."""
        delta = self._half_pair + _checked(delta)
        self._half_pair = delta[-1] if "\ud800" <= delta[-1:] <= "\udbff" else ""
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

    def identify(self, id: object = None, name: object = None) -> None:
        """Take the wire's latest word on the id and the name. A blank one says nothing."""
        self.name = label(name) or self.name
        if (id := label(id)) and id != self.id:
            if self.id:
                self._tracker.find("id-changed", f"The call's id changed from {self.id} to {id}.", self)
            self.id = id
            self._tracker.register(id, self)

    def snapshot_input(self, value: Any) -> None:
        """Take the whole input as a parsed value, whose spacing is therefore unknown."""
        streamed = self.text
        if value is None or (streamed and (value == {} or input_of(streamed, "cut") == value)):
            return
        spaced = json.dumps(value, ensure_ascii=False) if streamed else ""
        self.snapshot(spaced if spaced and spaced.startswith(streamed) else dumps(value))

    def is_whole(self) -> bool:
        """Whether the arguments are whole JSON."""
        if self._replacement:
            return is_json(self.text)
        # The glance at the last character spares a parse for most fragments of a long input.
        if not self._deltas or self._deltas[-1].rstrip()[-1:] not in "}]":
            return False
        return is_json(self.text) or final_snapshot(self._deltas) is not None

    def pass_over(self) -> None:
        if self.state is State.OPEN:
            self.state = State.PASSED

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
        elif status == "complete" and not self._replacement:
            if (snapshot := final_snapshot(self._deltas)) and not is_json(self.text):
                self.snapshot(snapshot)
        super().end(status)

    def status_at_end(self, *, cut: bool) -> Status:
        if cut and self.state is State.OPEN:
            return "cut"
        if self.is_whole():
            return "complete"
        stop = self.message.stop
        if cut and (self.state is State.PASSED or stop is None):
            return "cut"
        # An empty call that a later one followed simply has no arguments.
        stopped = stop in _STOPS_THAT_CUT and (not self.is_empty or self is self.message.last_call)
        return "cut" if stopped else "complete"

    def _details(self, text: str, status: Status) -> Json:
        return {
            "id": self.id,
            "name": self.name,
            "executor": self.executor or "client",
            "input": input_of(text, status),
        }


class TrackedMessage:
    """A message in progress. A parser files its blocks under keys of the wire's own, such as indexes."""

    def __init__(self, tracker: "Tracker", native_id: str | None, parent: Call | None) -> None:
        self.tracker = tracker
        self.message = tracker.new_id("m")
        self.native_id = native_id
        self.parent = parent
        self.blocks: list[Block] = []
        self.keyed: dict[Hashable, Block] = {}
        """The latest block under each key, ended or not."""
        self.last_call: Call | None = None
        self.doubtful: list[Call] = []
        """Closed calls that the token limit may have stopped."""
        self.stop: Stop | None = None
        self.native_stop: str | None = None
        self.usage: Usage | None = None
        self.native: Json = {}
        self.ended = False

    def block(self, key: Hashable, kind: Kind) -> Block:
        """The unended block under this key. One is started if need be, since a stream can begin in the middle."""
        block = self.keyed.get(key)
        if block and block.kind == kind and block.state is not State.ENDED:
            return block
        return self.start_call(key, executor=None) if kind == "tool_call" else self.start(key, kind)

    def start(self, key: Hashable, kind: Kind) -> Block:
        block = Block(self, kind)
        self._file(key, block)
        self.tracker.events.append(BLOCK_EVENTS[kind].start(block.block, self.message))
        return block

    def start_call(self, key: Hashable, id: object = None, name: object = None, *, executor: Executor | None) -> Call:
        call = Call(self, executor)
        call.identify(id, name)
        self._file(key, call)
        self.last_call = call
        self.tracker.events.append(
            BLOCK_EVENTS["tool_call"].start(call.block, self.message, call.id, call.name, executor)
        )
        return call

    def close(self, key: Hashable) -> None:
        if block := self.keyed.get(key):
            block.close()

    def keep(self, data: Any) -> None:
        """Keep a block that has no event of its own, in its place in the message."""
        self.tracker.events.append(Native(data, self.message))

    def stop_with(self, native_stop: object, stops: dict[str, Stop]) -> None:
        if reason := label(native_stop):
            self.native_stop, self.stop = reason, stops.get(reason, "other")

    def count(self, **figures: object) -> None:
        """Take running totals, by `Usage`'s names. Each replaces the one before; what is not a count says nothing."""
        known = {name: int(figure) for name, figure in figures.items() if isinstance(figure, (int, float))}
        if known:
            self.usage = msgspec.structs.replace(self.usage or Usage(), **known)

    def release_doubtful(self) -> None:
        """Something other than the token limit came next."""
        for call in self.doubtful:
            call.end("complete")
        self.doubtful.clear()

    def end(self, *, cut: bool = False) -> None:
        if self.ended:
            return
        tracker, was_ended = self.tracker, self.tracker.ended
        for block in self.blocks:
            if not block.ended:
                block.end(block.status_at_end(cut=cut or tracker.failure is not None))
        self.ended, tracker.ended = True, was_ended
        del tracker.open_messages[self.parent]
        tracker.events.append(MessageEnd(self.message, self.stop, self.native_stop, self.usage, self.native or None))

    def _file(self, key: Hashable, block: Block) -> None:
        if len(self.blocks) >= MAX_BLOCKS:
            raise ValueError(f"a message has more than {MAX_BLOCKS:,} blocks")
        if (earlier := self.keyed.get(key)) and earlier.state is State.OPEN:
            self.tracker.find("index-reused", f"A new block took the index {key} of one that was open.", earlier)
            earlier.close()
        self.release_doubtful()
        self.blocks.append(block)
        self.keyed[key] = block
        self.tracker.ended = False


class Tracker:
    def __init__(self, *, prefix: str, dialect: str, issuer: str | None, on_finding: OnFinding | None) -> None:
        self.events: list[Event] = []
        self.open_messages: dict[Call | None, TrackedMessage] = {}
        """By parent: the model and each of its subagents write one message at a time."""
        self.ended = False
        """The wire gave its own ending, and no output has come since."""
        self.failure: Failure | None = None
        """The first error that the wire reported."""
        self.summary: Json = {}
        """What a CLI says of the whole run, by `StreamEnd`'s names."""
        self.mending = False
        """The stream has held half a surrogate pair, so its strings need a look."""
        self._prefix, self._dialect, self._issuer = prefix, dialect, issuer
        self._on_finding = on_finding
        self._counts = {"m": 0, "b": 0}
        self._calls: dict[str, list[Call]] = {}

    def new_id(self, letter: str) -> str:
        self._counts[letter] += 1
        return f"{self._prefix}{letter}{self._counts[letter]}"

    def message(self, native_id: object = None, model: object = None, parent: Call | None = None) -> TrackedMessage:
        """The open message, which is started with these facts if there is none."""
        if message := self.open_messages.get(parent):
            return message
        self.open_messages[parent] = message = TrackedMessage(self, label(native_id), parent)
        block = parent.block if parent else None
        self.events.append(
            MessageStart(message.message, message.native_id, label(model), block, self._dialect, self._issuer)
        )
        self.ended = False
        return message

    def end_message(self, parent: Call | None = None, *, cut: bool = False) -> None:
        if message := self.open_messages.get(parent):
            message.end(cut=cut)

    def end_messages(self, *, cut: bool = False) -> None:
        for message in list(self.open_messages.values()):
            message.end(cut=cut)

    def register(self, id: str, call: Call) -> None:
        """Let results find the call by its native id. An id that comes again in a later message names the later call."""
        namesakes = self._calls.get(id)
        if namesakes and namesakes[0].message is call.message:
            namesakes.append(call)
        else:
            self._calls[id] = [call]

    def call(self, id: object) -> Call | None:
        """The call that a result with this native id belongs to."""
        namesakes = self._calls.get(label(id) or "")
        return next((call for call in namesakes if not call.answered), namesakes[-1]) if namesakes else None

    def result(self, call: Call | None, *, text: str, id: object = None, **details: Any) -> None:
        """A result, with `details` by `ToolResult`'s names. It proves that its call was whole."""
        if call:
            call.end("complete")
            call.answered = True
        block, id = (call.block, call.id) if call else (None, label(id))
        self.events.append(ToolResult(block=block, id=id, text=_checked(text), **details))

    def withdraw(self, blocks: Iterable[Block]) -> None:
        """Take back what a retry will replace, except calls that ran."""
        taken = [block for block in blocks if not (isinstance(block, Call) and block.answered)]
        for block in taken:
            block.end("cut")
        if taken:
            self.events.append(BlocksWithdrawn([block.block for block in taken]))

    def notice(self, text: str) -> None:
        self.events.append(Notice(_checked(text)))

    def keep(self, frame: Any) -> None:
        """Keep a frame that the wire is known to send, but that has no event of its own."""
        self.events.append(Native(frame))

    def find(self, kind: str, text: str, block: Block | None = None) -> None:
        if self._on_finding:
            self._on_finding(Finding(kind, mend(text), block.block if block else None))

    def fail(self, failure: Failure) -> None:
        """The wire reported an error. Reading goes on, for the stop reason and usage."""
        for message in self.open_messages.values():
            if message.stop is None:
                message.release_doubtful()
        self.failure = self.failure or failure

    def close(self, failure: Failure | None) -> None:
        """End the stream. What the wire itself reported comes before `failure`."""
        failure = self.failure or failure
        self.end_messages(cut=failure is not None)
        self.events.append(StreamEnd(failure, **self.summary))

    def take(self) -> list[Event]:
        """The events since the last call."""
        events, self.events = self.events, []
        if self.mending:
            return [event if isinstance(event, BlockDelta) else _mended(event) for event in events]
        return events


def _checked(text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"expected text, but got {type(text).__name__}")
    return text


def _mended(event: Event) -> Event:
    return from_dict(mend(to_dict(event)))
