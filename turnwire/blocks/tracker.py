"""The tracker, which owns every transition of a stream's messages and blocks.

A parser says what the wire said; the tracker decides which events that gives, and so keeps the promises for every wire.
"""

import json
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple, cast

import msgspec

from turnwire.blocks.arguments import Progress, whole_arguments
from turnwire.blocks.events import (
    BLOCK_EVENTS,
    AttemptUpdate,
    BlockDelta,
    BlocksWithdrawn,
    E,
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
    counts_only,
    detached,
    from_dict,
    to_dict,
)
from turnwire.blocks.jsontext import count_of, dumps, encodable, input_of, is_json, label, latest_figures, text_only
from turnwire.blocks.stops import ERROR, FINISHED, INVALID, UNKNOWN, Meaning, meaning_of, reason_of
from turnwire.classification.failure import Failure, provider_failure
from turnwire.classification.http import request_id_in

MAX_BLOCKS = 50_000
"""The limit on one message's blocks."""


class Finding(NamedTuple):
    """A fault in a stream that its events do not show, because the tracker or a parser made up for it."""

    kind: str
    text: str
    block: str | None = None


OnFinding = Callable[[Finding], None]


class Charge(NamedTuple):
    """Something that the provider bills for, as a rule one request to one model.

    Attributes:
        usage: Its tokens.
        model: The model, as the wire names it.
        tier: The service tier, as the wire names it.
        tools: The uses of the provider's tools that `usage` does not count, by a price's keys, such as `web_search`.
        is_total: It adds up several requests, whose own sizes are unknown.
        is_other_model: Its model is not the one that was asked for, so that one's price cannot stand in.
        may_be_empty: The model may not have run at all. Otherwise, a usage of zero means that the server does not
            count.
    """

    usage: Usage
    model: str | None = None
    tier: str | None = None
    tools: Mapping[str, int] = {}
    is_total: bool = False
    is_other_model: bool = False
    may_be_empty: bool = False


class State(Enum):
    """A block moves one way through these states.

        OPEN     deltas and snapshots may come
        PASSED   the wire moved on without closing it; it counts as finished if its arguments are whole JSON
        CLOSED   the wire finished it, but its end waits for a later fact, such as the stop reason

    It can end from any of them, and then takes nothing more. Whatever has not ended when its message does is judged
    then, by `status_at_end`.
    """

    OPEN = auto()
    PASSED = auto()
    CLOSED = auto()


class TrackedBlock:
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
        """Its text so far."""
        if not self._replacement:
            return "".join(self._deltas)
        return self._replacement + "".join(self._deltas[self._replaced_deltas :])

    @property
    def is_empty(self) -> bool:
        """Whether no delta has come."""
        return not self._deltas

    @property
    def is_open(self) -> bool:
        """Whether more deltas may come."""
        return self.state is State.OPEN and not self.ended

    def add(self, delta: str | None) -> None:
        """Stream more text. None or an empty string adds nothing."""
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
        text = encodable(text_only(text))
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
        """End it now, as `complete` or `cut`."""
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
        return str(encodable(delta.removesuffix(self._half_pair)))


class TrackedCall(TrackedBlock):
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
        """The wire moved on without closing the call, so it is finished if its arguments are whole."""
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


class TrackedMessage:
    """A message in progress. A parser files its blocks under keys of the wire's own, such as indexes."""

    def __init__(
        self, tracker: "Tracker", native_id: str | None, model: str | None, parent: TrackedCall | None
    ) -> None:
        self.tracker = tracker
        self.message = tracker.new_id("m")
        self.native_id = native_id
        self.model = model
        self.parent = parent
        self.blocks: list[TrackedBlock] = []
        self.keyed: dict[Hashable, TrackedBlock] = {}
        """The latest block under each key, ended or not."""
        self.last_call: TrackedCall | None = None
        self.doubtful: list[TrackedCall] = []
        """Closed calls that the token limit may have stopped."""
        self.stop: Stop | None = None
        self.native_stop: str | None = None
        self.failure: Failure | None = None
        """What the stop reason amounts to, if the stream ends on this message."""
        self.usage: Usage | None = None
        self.tier: str | None = None
        self.tools: dict[str, int] = {}
        """With `tier`, what its `Charge` holds beyond the usage."""
        self.native: Json = {}
        self.labels: Json = {}
        """What the wire says about the reply, such as when it was `created`. Only frameworks show these."""
        self.ended = False
        self._meaning = UNKNOWN

    def block(self, key: Hashable, kind: Kind) -> TrackedBlock:
        """The unended block under this key. One is started if need be, since a stream can begin in the middle."""
        block = self.keyed.get(key)
        if block and block.kind == kind and not block.ended:
            return block
        return self.start_call(key, executor=None) if kind == "tool_call" else self.start(key, kind)

    def start(self, key: Hashable, kind: Kind) -> TrackedBlock:
        """Start a block of text, reasoning or refusal, under the key by which the wire tells its blocks apart."""
        block = TrackedBlock(self, kind)
        self._file(key, block)
        self.tracker.events.append(BLOCK_EVENTS[kind].start(block.block, self.message))
        return block

    def start_call(
        self, key: Hashable, id: object = None, name: object = None, *, executor: Executor | None
    ) -> TrackedCall:
        """Start a call under this key. `executor` is `client`, `provider`, or None until the wire says."""
        call = TrackedCall(self, executor)
        call.identify(id, name)
        self.tracker.changed.pop(call, None)  # Its start shows that much.
        self._file(key, call)
        self.last_call = call
        self.tracker.events.append(
            BLOCK_EVENTS["tool_call"].start(call.block, self.message, call.id, call.name, executor)
        )
        return call

    def close(self, key: Hashable) -> None:
        """The wire finished the block under this key."""
        if block := self.keyed.get(key):
            block.close()

    def keep(self, data: Any) -> None:
        """Keep a block that has no event of its own, in its place in the message."""
        self.tracker.events.append(Native(data, self.message))
        self.tracker.reopen()

    def stop_with(self, native_stop: object, stops: dict[str, Stop] | None = None, *, detail: object = None) -> None:
        """Take a stop reason. `stops` adds to the shared table, and `detail` is the wire's explanation."""
        if not (reason := reason_of(native_stop)):
            return
        own = stops.get(reason) if stops else None
        meaning = {"invalid": INVALID, "other": UNKNOWN}.get(own, Meaning(own)) if own else meaning_of(reason)
        self.native_stop, earlier = reason, self._meaning
        self.tracker.changed |= dict.fromkeys((*self.doubtful, self))
        # Gateways close with a `stop` or an `error` of their own, which does not undo the maker's reason.
        is_final = earlier is not UNKNOWN and earlier.stop not in FINISHED and (earlier.code or self.tracker.ended)
        if is_final and (meaning.stop in FINISHED or meaning is ERROR):
            return
        self._meaning, self.stop, self.failure = meaning, meaning.stop, None
        if meaning.code:
            text = f"{meaning.says} ({reason}). {label(detail) or ''}".strip()
            self.failure = provider_failure(meaning.code, text, native={"stop_reason": reason})

    def count(self, *, native: Json | None = None, **figures: Any) -> None:
        """Take running totals, by `Usage`'s names. Each replaces the one before, unless it is zero or not a count.

        `native` is the wire's usage object, which is laid over the earlier ones in the same way.
        """
        usage = self.usage or Usage()
        counts = ((name, count_of(figure)) for name, figure in figures.items())
        known = {name: count or getattr(usage, name) or 0 for name, count in counts if count is not None}
        if known or self.usage:
            native = latest_figures(usage.native, native) if usage.native and native else native or usage.native
            self.usage = msgspec.structs.replace(usage, native=native, **known)
            self.tracker.changed[None if self.usage == usage else self] = None  # `native` alone can change the cost.

    def release_doubtful(self) -> None:
        """Something other than the token limit came next."""
        for call in self.doubtful:
            call.end("complete")
        self.doubtful.clear()

    def end(self, *, cut: bool = False) -> None:
        """End it and its open blocks, in the wire's own way or `cut` short."""
        if self.ended:
            return
        tracker = self.tracker
        was_ended = tracker.ended  # The last deltas that a block had kept back are not new output.
        for block in self.blocks:
            if not block.ended:
                block.end(block.status_at_end(cut=cut or bool(tracker.failure or self.failure)))
        if self.last_call and self.stop in FINISHED and "refusal" in [block.kind for block in self.blocks]:
            self.stop = "refusal"  # The calls of a reply that refuses must not run, whatever reason it gives.
        self.ended, tracker.ended = True, was_ended
        del tracker.open_messages[self.parent]
        tracker.events.append(self.draft())

    def draft(self) -> MessageEnd:
        """Its end, if it ended now."""
        return MessageEnd(self.message, self.stop, self.native_stop, self.usage, dict(self.native) or None)

    def _file(self, key: Hashable, block: TrackedBlock) -> None:
        if self.ended:
            raise ValueError("a block came for a message that had ended")
        if len(self.blocks) >= MAX_BLOCKS:
            raise ValueError(f"a message has more than {MAX_BLOCKS:,} blocks")
        if (earlier := self.keyed.get(key)) and earlier.is_open:
            self.tracker.find("unclosed-block", "The next block took this one's index while it was open.", earlier)
            earlier.close()
        if self.doubtful:
            self.release_doubtful()
        self.blocks.append(block)
        self.keyed[key] = block
        self.tracker.reopen()


class Tracker:
    """Keeps one stream's messages and blocks for a parser, and makes their events. It is the parser's `tracker`."""

    def __init__(self, *, prefix: str, dialect: str, issuer: str | None, on_finding: OnFinding | None) -> None:
        self.events: list[Event] = []
        self.open_messages: dict[TrackedCall | None, TrackedMessage] = {}
        """By parent: the model and each of its subagents write one message at a time."""
        self.ended = False
        """The wire gave its own ending, and no output has come since."""
        self.failure: Failure | None = None
        """The first error that the wire reported."""
        self.mending = False
        """The stream has held half a surrogate pair, so its strings need a look."""
        self.changed: dict[TrackedMessage | TrackedBlock | None, None] = {}
        """What the wire has said something about that only its end will show. None stands for the whole stream."""
        self.messages: list[TrackedMessage] = []
        self.headers: Mapping[str, str] = {}
        """Those of the HTTP response, which name the request for a failure."""
        self.priced: float | None = None
        """The price times the usage so far, where someone works that out. The wire's own cost comes first."""
        self._prefix, self._dialect, self._issuer = prefix, dialect, issuer
        self._on_finding = on_finding
        self._summary: Json = {}
        self._reported: tuple[Any, ...] = (None, None, None)
        self._counts = {"m": 0, "b": 0}
        self._calls: dict[str, deque[TrackedCall]] = {}
        self._last: TrackedMessage | None = None  # Of those that are not a subagent's.

    @property
    def has_messages(self) -> bool:
        """Whether a message has started."""
        return bool(self.messages)

    def new_id(self, letter: str) -> str:
        """Give the next id of a message (`m`) or a block (`b`)."""
        self._counts[letter] += 1
        return f"{self._prefix}{letter}{self._counts[letter]}"

    def message(
        self, native_id: object = None, model: object = None, parent: TrackedCall | None = None
    ) -> TrackedMessage:
        """The open message, which is started with these facts if there is none."""
        if message := self.open_messages.get(parent):
            return message
        self.open_messages[parent] = message = TrackedMessage(self, label(native_id), label(model), parent)
        self.messages.append(message)
        self._last = self._last if parent else message
        block = parent.block if parent else None
        self.events.append(
            MessageStart(message.message, message.native_id, message.model, block, self._dialect, self._issuer)
        )
        self.reopen()
        return message

    def message_after_calls(self, model: object = None) -> TrackedMessage:
        """The same, for a wire that marks no messages: what the model says after its calls is its next message."""
        if (message := self.open_messages.get(None)) and message.last_call:
            message.end()
        return self.message(model=model)

    def end_messages(self, *, cut: bool = False) -> None:
        """End every open message, in the wire's own way or `cut` short."""
        for message in list(self.open_messages.values()):
            message.end(cut=cut)

    def register(self, id: str, call: TrackedCall) -> None:
        """Let results find the call by its native id. An id that a later message uses again names the later call."""
        namesakes = self._calls.get(id)
        if namesakes and namesakes[0].message is call.message:
            namesakes.append(call)
        else:
            self._calls[id] = deque([call])

    def call(self, id: object) -> TrackedCall | None:
        """The call that a result with this native id belongs to: the first unanswered one, or else the last."""
        namesakes = self._calls.get(label(id) or "")
        if not namesakes:
            return None
        while len(namesakes) > 1 and namesakes[0].answered:
            namesakes.popleft()
        return namesakes[0]

    def result(self, call: TrackedCall | None, *, text: str, id: object = None, **details: Any) -> None:
        """A result, with `details` by `ToolResult`'s names. It proves that its call was whole."""
        text = text_only(text)
        if call:
            call.end("complete")
            call.answered = True
        self.reopen()
        block, id = (call.block, call.id) if call else (None, label(id))
        self.events.append(ToolResult(block=block, id=id, text=text, **details))

    def withdraw(self, blocks: Iterable[TrackedBlock]) -> None:
        """Take back what a retry will replace, except calls that ran."""
        taken = [
            block for block in blocks if not (block.withdrawn or (isinstance(block, TrackedCall) and block.answered))
        ]
        for block in taken:
            block.end("cut")
            block.withdrawn = True
        if taken:
            self.events.append(BlocksWithdrawn([block.block for block in taken]))

    def notice(self, text: str) -> None:
        """Pass on words that are not the model's."""
        self.events.append(Notice(text_only(text)))

    def keep(self, frame: Any) -> None:
        """Keep a frame that the wire is known to send, but that has no event of its own."""
        self.events.append(Native(frame))

    def find(self, kind: str, text: str, block: TrackedBlock | None = None) -> None:
        """Report to the inspector a fault in the stream that was made up for."""
        if self._on_finding:
            self._on_finding(Finding(kind, encodable(text), block.block if block else None))

    def summarise(self, **facts: Any) -> None:
        """Take what the wire says of the whole run, by `StreamEnd`'s names."""
        self._summary |= {name: fact for name, fact in facts.items() if fact is not None}
        self.changed[None] = None

    def charge(self, cost_usd: float) -> None:
        """Add to the cost that the wire reports."""
        self.summarise(cost_usd=self._summary.get("cost_usd", 0.0) + cost_usd)

    def spend(self, usage: Usage, *, by_message: bool = True) -> None:
        """Add to a CLI's total, and to the open message's unless that has figures of its own."""
        self.summarise(usage=self.total + usage if self.total else usage)
        if by_message and (message := self.open_messages.get(None)):
            message.usage = message.usage + usage if message.usage else usage
            self.changed[message] = None

    @property
    def total(self) -> Usage | None:
        """The usage of the whole stream, where the wire gives one apart from its messages'."""
        return self._summary.get("usage")

    @property
    def has_cost(self) -> bool:
        """Whether the wire has said what it costs."""
        return "cost_usd" in self._summary

    @property
    def conversation(self) -> str | None:
        """The CLI's own id for its conversation."""
        return self._summary.get("conversation")

    @property
    def waits(self) -> bool:
        """Whether a CLI has stopped at calls, so that the stream is to go on after its end."""
        return bool(self._summary.get("waits"))

    def may_end(self) -> None:
        """The wire gave an ending, but usage or more output can follow it, so its message stays open."""
        self.ended = True

    def reopen(self) -> None:
        """The wire has more to say, so an earlier ending no longer counts."""
        self.ended = False

    def finish(self, native_stop: object = None, stops: dict[str, Stop] | None = None) -> None:
        """The wire gave its own ending."""
        reason = reason_of(native_stop)
        if reason and not self.failure and ((stops or {}).get(reason) or meaning_of(reason).stop) not in FINISHED:
            self.message()  # Without one to hold the reason, the reply would pass for finished.
        if message := self.open_messages.get(None):
            message.stop_with(reason, stops)
        self.end_messages()
        self.ended = True

    def fail(self, failure: Failure) -> None:
        """The wire reported an error. Reading goes on, for the stop reason and usage."""
        for message in self.open_messages.values():
            if message.stop is None:
                message.release_doubtful()
        self.failure = self.failure or failure

    def close(self, failure: Failure | None) -> None:
        """End the stream. An error that the wire reported comes before `failure`, and that before the stop reason."""
        failure = self.failure or failure or (self._last.failure if self._last else None)
        self.end_messages(cut=failure is not None)
        if failure and not failure.request_id and (request_id := request_id_in(self.headers)):
            failure = msgspec.structs.replace(failure, request_id=request_id)
        self.events.append(StreamEnd(failure, **self._summary))

    def take_update(self) -> AttemptUpdate | None:
        """What has changed since the last call that no event shows yet."""
        ends: Any = [each.draft() for each in self.changed if each and not each.ended]
        # Gemini's usage changes in every frame, and its whole object each time would double the log.
        ends = [
            msgspec.structs.replace(end, usage=counts_only(end.usage)) if isinstance(end, MessageEnd) else end
            for end in ends
        ]
        summary = self._summary
        facts = summary.get("conversation"), summary.get("cost_usd", self.priced), counts_only(self.total)
        is_news = facts != self._reported
        self.changed, self._reported = {}, facts
        update = AttemptUpdate(ends, *facts)
        return (_mended(update) if self.mending else update) if ends or is_news else None

    def take(self) -> list[Event]:
        """The events since the last call."""
        events, self.events = self.events, []
        if self.mending:
            return [event if isinstance(event, BlockDelta) else _mended(event) for event in events]
        return events


def _mended(event: E) -> E:
    return cast(E, from_dict(encodable(to_dict(event))))
