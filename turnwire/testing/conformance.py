"""The promises that every parser and provider keeps, as checks that the author of an outside adapter can run too."""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

import msgspec

from turnwire.adapters import blocking
from turnwire.adapters.parsing.eventstream import is_event_stream, spans
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.provider import Provider
from turnwire.adapters.wire import Wire, wire_of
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
    TurnStart,
    from_dict,
    to_dict,
)

SAMPLES = 200
_ERRORS = {401: "PROVIDER_AUTH", 429: "PROVIDER_RATE_LIMITED", 500: "PROVIDER_SERVER_ERROR"}
_FOREIGN_HISTORY: Any = [
    {"role": "user", "content": "Will it rain?"},
    {
        "role": "assistant",
        "dialect": "another",
        "content": [
            {"type": "reasoning", "text": "I should look.", "native": {"signature": "foreign-signature"}},
            {"type": "tool_call", "id": "a", "name": "weather", "input": {"city": "Oslo"}},
            {"type": "tool_call", "id": "b", "name": "weather", "text": '{"city": "Unfinished', "status": "cut"},
        ],
    },
    {"role": "user", "content": "Well?"},
]


def check_events(events: Iterable[Event]) -> None:
    """Raise AssertionError, naming the event and the promise, unless `events` are one well-formed stream or turn."""
    lifecycle = _Lifecycle()
    for index, event in enumerate(events):
        try:
            lifecycle.add(event)
        except AssertionError as error:
            raise AssertionError(f"Event {index}, {event!r:.300}: {error}") from None
    _require(lifecycle.ended, "The events stop without a stream.end or a turn.end.")


def check_parser(
    parser: str | Wire | Callable[[], Parser], body: bytes, *, samples: int | None = SAMPLES
) -> list[Event]:
    """Check that a parser keeps its promises on a stream, however that is split or cut, and give the stream's events.

    A stream that ends in a failure can keep them too, so assert on the last event's `failure` yourself.

    Args:
        parser: A dialect's name, a `Wire`, or a function that makes a parser. A parser's class will do if it has a
            `dialect` attribute, and its stream is then read as server-sent events.
        body: The bytes of one stream.
        samples: At how many offsets to cut it, half of them line ends. None cuts at every byte.
    """
    parser = wire_of(parser) if isinstance(parser, str) else parser
    make = parser.new_parser if isinstance(parser, Wire) else parser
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


def check_provider(make: Callable[[str], Provider], body: bytes, *, key: str | None = None) -> list[Event]:
    """Check how an HTTP provider streams and fails, against a loopback server, and give the events of its reply.

    It raises AssertionError unless the provider takes another model's history, streams the reply as it comes, hangs up
    when its reader leaves, fails on a dropped connection, and reports each HTTP error truly after one request.

    Args:
        make: Makes the provider from the server's base URL.
        body: The bytes of one successful reply, which the server gives on any path.
        key: The key that `make` gives the provider. The server echoes it, and no failure may hold it.
    """
    from turnwire.testing.exchange import HttpRequest  # Slow to import, and the other checks do not need it.
    from turnwire.testing.loopback import Connection, Loopback

    requests: list[HttpRequest] = []
    status, content, ending = 200, body, "end"

    async def respond(request: HttpRequest, client: Connection) -> None:
        requests.append(request)
        client.begin(status, [("content-type", "text/event-stream")])
        await client.write(content)
        if ending == "drop":
            client.drop()
        elif ending == "hang":
            await request.closed

    def attempt(name: str) -> tuple[list[Event], Any]:
        requests.clear()
        events = list(provider.stream_sync(_FOREIGN_HISTORY, system="Be brief."))
        _check(events, name)
        failure = events[-1].failure if isinstance(events[-1], StreamEnd) else None
        _require(len(requests) == 1, f"With {name}: an attempt is one request, not {len(requests)} ({failure}).")
        return events, failure

    with closing(Loopback(respond, 0)) as server, ExitStack() as cleanup:
        provider = make(server.url)
        cleanup.callback(lambda: blocking.wait(provider.aclose()))
        events, failure = attempt("the whole reply")
        _require(not failure, f"With the whole reply: it failed with {failure}")
        _require(b"foreign-signature" not in requests[0].body, "Another provider's signature was sent.")
        _require(b"Unfinished" not in requests[0].body, "A cut call was sent.")

        ending = "hang"
        with closing(provider.stream_sync("Hi")) as stream:
            first = next(stream)
            _require(not (isinstance(first, StreamEnd) or requests[-1].finished), "Events wait for the response's end.")
        with suppress(TimeoutError):
            requests[-1].closed.wait()
        _require(requests[-1].closed, "The connection stays open after its reader has left.")

        content, ending = body[: len(body.splitlines()[0]) // 2], "drop"
        _, failure = attempt("a dropped connection")
        _require(failure and failure.retryable, f"With a dropped connection: a retryable failure is due, not {failure}")

        content, ending = msgspec.json.encode({"error": {"message": f"No, {key or 'sorry'} will not do."}}), "end"
        for status, code in _ERRORS.items():
            _, failure = attempt(f"HTTP {status}")
            _require(failure and failure.code == code, f"With HTTP {status}: {code} is due, not {failure}")
            _require(not key or key not in repr(failure), "A failure holds the key. Return it from `secrets()`.")
    return events


def _read(make: Callable[[], Parser], chunks: Iterable[bytes], name: str) -> list[Event]:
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
    """Whether the offset falls strictly inside a binary frame, or a JSON object that has a line to itself."""
    if is_event_stream(body):
        return any(start < offset < end for start, end in spans(body))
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
        self.ended = self._is_retry = self._goes_on = False
        self._attempts: set[str | None] = set()  # The open ones, by their `parent`.
        self._messages: dict[str, set[str] | None] = {}  # The open blocks of each; None once it has ended.
        self._starts: dict[str, BlockStart] = {}
        self._deltas: dict[str, list[str]] = {}  # Only open blocks are here.
        self._withdrawn: set[str] = set()

    def add(self, event: Event) -> None:
        _require(not self.ended, "it follows the end of the stream.")
        match event:
            case MessageStart():
                _require(event.message not in self._messages, "the message's id is not unique.")
                is_known = event.parent is None or event.parent in self._starts
                _require(is_known or self._goes_on, "its parent is no known block.")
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
                _require(
                    self._kind(block) == "tool_call"
                    or (self._goes_on and block not in self._starts)
                    or not self._messages,
                    "its block is no call.",
                )
            case BlocksWithdrawn() if self._messages or not self._is_retry:  # A retry takes back an earlier turn's.
                for block in event.blocks:
                    _require(block in self._starts and block not in self._deltas, f"{block} is no ended block.")
                    _require(block not in self._withdrawn, f"{block} was withdrawn already.")
                    self._withdrawn.add(block)
            case TurnStart():
                self._is_retry, self._goes_on = event.retried is not None, event.input is None
            case AttemptStart():
                _require(event.parent not in self._attempts, "an attempt is still open.")
                self._attempts.add(event.parent)
            case AttemptUpdate() | AttemptEnd():
                _require(event.parent in self._attempts, "no attempt is open.")
                self._attempts -= {event.parent} if isinstance(event, AttemptEnd) else set()
            case StreamEnd() | TurnEnd():
                _require(not self._attempts, "an attempt is still open.")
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
