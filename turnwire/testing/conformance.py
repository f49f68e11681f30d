"""The promises that every parser keeps, as checks that the author of an outside adapter can run too."""

import functools
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

import msgspec

from turnwire.adapters import registry
from turnwire.blocks.events import (
    AttemptEnd,
    AttemptStart,
    AttemptUpdate,
    BlockDelta,
    BlockEnd,
    BlockStart,
    BlocksWithdrawn,
    Event,
    MessageEnd,
    MessageStart,
    StreamEnd,
    ToolResult,
    TurnEnd,
    from_dict,
    to_dict,
)

SAMPLES = 200


class Parses(Protocol):
    def feed(self, chunk: bytes, /) -> list[Event]: ...

    def close(self) -> list[Event]: ...


def check_events(events: Iterable[Event]) -> None:
    """Raise AssertionError, naming the event and the promise, unless this is one well-formed stream or turn."""
    lifecycle = _Lifecycle()
    for index, event in enumerate(events):
        try:
            lifecycle.add(event)
        except AssertionError as error:
            raise AssertionError(f"Event {index}, {event!r:.300}: {error}") from None
    _require(lifecycle.ended, "The events stop without a stream.end or a turn.end.")


def check_parser(parser: str | Callable[[], Parses], body: bytes, *, samples: int | None = SAMPLES) -> list[Event]:
    """Check a dialect, or a function that makes parsers, on a body, its splits and its prefixes. Returns the events.

    Prefixes end at `samples` offsets, half of them line ends, or at every byte if that is None.
    """
    make = functools.partial(registry.parser, parser) if isinstance(parser, str) else parser
    events = _read(make, [body], "the whole body")
    for event in events:
        stored = from_dict(msgspec.json.decode(msgspec.json.encode(to_dict(event))))
        _require(stored == event, f"{event!r:.300} does not survive its JSON form.")
    for name, chunks in _splits(body):
        _require(_read(make, chunks, name) == events, f"The events change when the body comes as {name}.")
    for offset in _offsets(body, samples):
        name = f"the first {offset} bytes"
        partial = make()
        early = partial.feed(body[:offset])
        _require(early == events[: len(early)], f"The events that {name} give are not the first of the whole body's.")
        ending = partial.close()
        _check([*early, *ending], name)
        end = (early + ending)[-1]
        if isinstance(end, StreamEnd) and not end.failure:
            _require(not _inside_frame(body, offset), f"No failure is reported for {name}, which stop inside a frame.")
    return events


def _read(make: Callable[[], Parses], chunks: Iterable[bytes], name: str) -> list[Event]:
    parser = make()
    events = [event for chunk in chunks for event in parser.feed(chunk)] + parser.close()
    _check(events, name)
    _require(not parser.close(), f"With {name}: events follow stream.end.")
    return events


def _check(events: Sequence[Event], name: str) -> None:
    try:
        check_events(events)
    except AssertionError as error:
        raise AssertionError(f"With {name}: {error}") from None


def _splits(body: bytes) -> Iterator[tuple[str, list[bytes]]]:
    yield "lines", body.splitlines(keepends=True)
    smallest = 1 + len(body) // 100_000
    for size in (smallest, smallest + 6):
        yield f"chunks of {size}", [body[start : start + size] for start in range(0, len(body), size)]
    for seed in range(3):
        edges = sorted(random.Random(seed).choices(range(len(body) + 1), k=20))
        yield f"chunks that end at {edges}", [body[a:b] for a, b in itertools.pairwise([0, *edges, len(body)])]


def _offsets(body: bytes, samples: int | None) -> Sequence[int]:
    if samples is None or len(body) <= samples:
        return range(len(body))
    line_ends = list(itertools.accumulate(map(len, body.splitlines(keepends=True)), initial=0))[:-1]
    chance = random.Random(0)
    chosen = chance.sample(line_ends, min(len(line_ends), samples // 2))
    return sorted({*chosen, *chance.sample(range(len(body)), samples - len(chosen))})


def _inside_frame(body: bytes, offset: int) -> bool:
    """Whether the offset falls strictly inside a JSON object that has a line to itself."""
    before = body[body.rfind(b"\n", 0, offset) + 1 : offset]
    rest = body[offset:].partition(b"\n")[0]
    return (
        before.removeprefix(b"data:").lstrip().startswith(b'{"') and rest.strip().endswith(b"}") and b"\r" not in before
    )


def _require(condition: object, promise: str) -> None:
    if not condition:
        raise AssertionError(promise)


class _Lifecycle:
    def __init__(self) -> None:
        self.ended = self._in_attempt = False
        self._messages: dict[str, set[str] | None] = {}  # The open blocks of each; None once it has ended.
        self._starts: dict[str, BlockStart] = {}
        self._deltas: dict[str, list[str]] = {}  # Only open blocks are here.
        self._withdrawn: set[str] = set()

    def add(self, event: Event) -> None:
        _require(not self.ended, "it follows the end of the stream.")
        match event:
            case MessageStart():
                _require(event.message not in self._messages, "the message's id is not unique.")
                _require(event.parent is None or event.parent in self._starts, "its parent is no known block.")
                self._messages[event.message] = set()
            case BlockStart():
                _require(event.block not in self._starts, "the block's id is not unique.")
                self._open_blocks(event.message).add(event.block)
                self._starts[event.block] = event
                self._deltas[event.block] = []
            case BlockDelta():
                _require(event.delta, "a delta is never empty.")
                self._deltas_of(event).append(event.delta)
            case BlockEnd():
                joined = "".join(self._deltas_of(event))
                _require(event.replaced or joined == event.text, f"its deltas join to {joined!r:.300}.")
                self._open_blocks(self._starts[event.block].message).remove(event.block)
                del self._deltas[event.block]
            case MessageEnd():
                _require(not self._open_blocks(event.message), "a block of this message is still open.")
                self._messages[event.message] = None
            case ToolResult(block=str(block)):
                _require(block not in self._deltas, "a result follows its call's end.")
                # A turn that answers the previous one holds results for calls that it never saw.
                _require(self._kind(block) == "tool_call" or not self._messages, "its block is no call.")
            case BlocksWithdrawn():
                for block in event.blocks:
                    _require(block in self._starts and block not in self._deltas, f"{block} is no ended block.")
                    _require(block not in self._withdrawn, f"{block} was withdrawn already.")
                    self._withdrawn.add(block)
            case AttemptStart():
                _require(not self._in_attempt, "an attempt is still open.")
                self._in_attempt = True
            case AttemptUpdate() | AttemptEnd():
                _require(self._in_attempt, "no attempt is open.")
                self._in_attempt = isinstance(event, AttemptUpdate)
            case StreamEnd() | TurnEnd():
                _require(not self._in_attempt, "an attempt is still open.")
                _require(all(blocks is None for blocks in self._messages.values()), "a message is still open.")
                self.ended = True

    def _open_blocks(self, message: str) -> set[str]:
        blocks = self._messages.get(message)
        if blocks is None:
            raise AssertionError("its message is not open.")
        return blocks

    def _deltas_of(self, event: BlockDelta | BlockEnd) -> list[str]:
        _require(event.block in self._deltas, "its block is not open.")
        _require(self._kind(event.block) == event.kind, "its block started as another kind.")
        return self._deltas[event.block]

    def _kind(self, block: str) -> str | None:
        return self._starts[block].kind if block in self._starts else None
