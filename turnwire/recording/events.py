"""Our own events as a recording: a session's export, and the JSON that `sessions tail`, `run` and `parse` print."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any

import msgspec

from turnwire.adapters.parsing.framing import LineFramer
from turnwire.adapters.parsing.parser import Parser
from turnwire.adapters.wire import Wire, find_wire
from turnwire.blocks import events as ev
from turnwire.blocks.jsontext import decode
from turnwire.blocks.tracker import TrackedBlock, TrackedCall, TrackedMessage
from turnwire.recording.capture import LINE, BadInput, Capture, excerpted, unindented

_BESIDE_ENTRIES = ("session", "turn", "call", "end")
_decode_event = msgspec.json.Decoder(ev.Event).decode


class _LogLine(msgspec.Struct):
    """A line of an export, or of `sessions tail --json`."""

    type: str = ""
    format: int | None = None
    seq: int | None = None
    event: msgspec.Raw = msgspec.Raw()


def event_of(line: bytes) -> ev.Event:
    """Raises ValueError. An event of an unknown type is read as `native`."""
    try:
        event: ev.Event = _decode_event(line)
    except msgspec.ValidationError:
        return ev.from_dict(decode(line))
    except RecursionError:
        raise ValueError("it nests too deeply") from None
    return event


def holds_events(text: bytes) -> bool:
    first = LINE.match(text)  # Whole, since a turn's input may hold files.
    try:
        return bool(first and first[1].startswith(b"{") and _decode_event(first[1]))
    except (ValueError, RecursionError):
        return False


def events_capture(data: bytes, source: str) -> Capture | None:
    """The events in a file, one a line and without their entries. None for another kind of file."""
    text = data.removeprefix(BOM_UTF8).lstrip()
    if holds_events(text):
        return Capture(source=source, body=data, wire=EVENTS)
    first = _log_line(line[1] if (line := LINE.match(text)) else b"")
    if not ((first.type == "session" and first.format) or (first.seq and first.event)):
        return None
    lines = unindented(data)
    capture = excerpted(lines, _event_spans(lines), source)
    capture.relative_to = None if lines == data else "the file, with one entry a line"
    if not capture.body.strip():
        raise BadInput(f"{source} is the export of a session, but holds none of its events.")
    capture.wire = EVENTS
    return capture


def _event_spans(data: bytes) -> Iterator[tuple[int, int]]:
    for line in LINE.finditer(data):
        text, start = line[1].rstrip(), line.start(1)
        if event := bytes((entry := _log_line(text)).event):
            start += text.rfind(event)
            yield start, start + len(event)
        elif text and entry.type not in _BESIDE_ENTRIES:  # It will be reported as unreadable.
            yield start, start + len(text)


def _log_line(text: bytes) -> _LogLine:
    try:
        return msgspec.json.decode(text, type=_LogLine)
    except (ValueError, RecursionError):
        return _LogLine()


def events_in(capture: Capture) -> list[ev.Event]:
    events = []
    for line in LINE.finditer(capture.body):
        try:
            events += [event_of(line[1])] if line[1].strip() else []
        except ValueError as error:
            number = capture.first_line + capture.body.count(b"\n", 0, line.start(1))
            raise BadInput(f"Line {number} of {capture.source} is not an event: {error}.") from error
    return events


def attempts_in(capture: Capture) -> list[Capture]:
    """One capture for each request that a turn made of its model, to be read in that model's dialect."""
    attempts: list[list[ev.Event]] = []
    is_open = is_marked = False
    for event in events_in(capture):
        if isinstance(event, ev.AttemptStart):
            is_open = is_marked = not (event.parent or event.summary)
            attempts += [[]] * is_open
        elif isinstance(event, ev.MessageStart) and not (event.parent or is_marked or (is_open and _is_cli(event))):
            attempts.append([])  # A bare stream and a log of format 1 mark no attempts.
            is_open = True
        if is_open:
            attempts[-1].append(event)
        if isinstance(event, (ev.AttemptEnd, ev.StreamEnd, ev.TurnEnd)):
            is_open = is_marked = False
    starts = [event for attempt in attempts for event in attempt if isinstance(event, ev.MessageStart)]
    if not starts:
        raise BadInput(f"{capture.source} holds no reply from a model.")
    last = starts[-1]
    wire = Wire(last.dialect or EVENTS.dialect, EventParser, LineFramer, is_cli=_is_cli(last))
    encode = msgspec.json.Encoder().encode_lines
    return [Capture(source=capture.source, body=encode(attempt), wire=wire) for attempt in attempts]


def _is_cli(start: ev.MessageStart) -> bool:
    wire = find_wire(start.dialect or "")
    return bool(wire and wire.is_cli)


class EventParser(Parser):
    """Tells the tracker an attempt's events again, so that they get the ids of the turn that replays them."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._messages: dict[str, TrackedMessage] = {}
        self._blocks: dict[str | None, TrackedBlock] = {}

    def translate(self, frame: ev.Json) -> None:
        tracker, blocks = self.tracker, self._blocks
        match event := ev.from_dict(frame):
            case ev.BlockDelta():
                blocks[event.block].add(event.delta)
            case ev.MessageStart():
                self._messages[event.message] = tracker.message(event.native_id, event.model, self._call(event.parent))
            case ev.ToolCallStart():
                message = self._messages[event.message]
                blocks[event.block] = message.start_call(event.block, event.id, event.name, executor=event.executor)
            case ev.BlockStart():
                blocks[event.block] = self._messages[event.message].start(event.block, event.kind)
            case ev.BlockEnd():
                self._end_block(blocks[event.block], event)
            case ev.MessageEnd():
                message = self._messages[event.message]
                message.stop, message.native_stop, message.usage = event.stop, event.native_stop, event.usage
                message.native = event.native or {}
                message.end()
                tracker.ended = event.stop is not None
            case ev.ToolResult() if self.is_cli or event.message:  # The replaying turn runs its own tools.
                details = {name: getattr(event, name) for name in ("shown", "is_error", "truncated", "parts", "native")}
                within = self._messages[event.message].message if event.message else None
                tracker.result(self._call(event.block), text=event.text, id=event.id, message=within, **details)
            case ev.BlocksWithdrawn():
                tracker.withdraw(blocks[block] for block in event.blocks if block in blocks)
            case ev.Native(message=str(id)):
                self._messages[id].keep(event.data)
            case ev.AttemptEnd() | ev.StreamEnd() | ev.TurnEnd():
                tracker.summarise(structured_output=event.structured_output)
                if event.failure:
                    tracker.fail(event.failure)
                tracker.finish()

    def _call(self, block: str | None) -> TrackedCall | None:
        return call if isinstance(call := self._blocks.get(block), TrackedCall) else None

    def _end_block(self, block: TrackedBlock, end: ev.BlockEnd) -> None:
        block.snapshot(end.text)
        block.native = end.native or {}
        if isinstance(end, ev.TextEnd):
            block.citations = end.citations or []
        elif isinstance(end, ev.ToolCallEnd) and isinstance(block, TrackedCall):
            block.id, block.name, block.executor = end.id, end.name, end.executor
        block.end(end.status)


EVENTS = Wire("turnwire", EventParser, LineFramer)
"""Stands in for a dialect where the input is our own events, one a line."""
