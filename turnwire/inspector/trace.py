"""Feeds a capture to its real parser a frame at a time, and so learns which bytes gave each event."""

import re
from bisect import bisect_left, bisect_right
from codecs import BOM_UTF8
from contextlib import suppress
from functools import cached_property
from io import BytesIO
from itertools import accumulate

import msgspec

from turnwire.adapters.parsing import eventstream
from turnwire.adapters.registry import detect, parser
from turnwire.blocks.events import BlockDelta, BlockStart, Event, MessageStart, StreamEnd, ToolResult, TurnEnd
from turnwire.blocks.tracker import Finding
from turnwire.classification.failure import Failure, provider_failure
from turnwire.classification.http import classify_http
from turnwire.inspector.blanking import blanked, blanked_binary, first_with_headers
from turnwire.recording.capture import HEAD, BadInput, Capture

EVENTS = "turnwire"
"""Stands in for a dialect where the input is our own events, one a line."""

Ending = StreamEnd | TurnEnd

# These only choose where to pause: a parser gives the same events however its bytes are split.
_API_FRAME = re.compile(
    rb"(?:\xef\xbb\xbf)?[\r\n]*+(?:(?:event|id|retry):[^\r\n]*+\r?\n?(?=[^\r\n]))*+"
    rb"([^\r\n]++)(?:(?:\r\n?|\n)(?:[ \t}\]]|data:(?! ?[{\[]))[^\r\n]*+)*+[\r\n]*+"
)
_LINE = re.compile(rb"(?:\xef\xbb\xbf)?[\r\n]*+((?:\{\r?\n(?:[ \t][^\n]*+\n)++(?=\}))?[^\n]++)[\r\n]*+")
"""A line, or an object that `jq` has indented."""
_WHOLE = re.compile(rb"(.+)", re.DOTALL)
_SSE_STARTS = (b"data:", b"event:", b"id:", b"retry:", b":")
_NOT_UNDERSTOOD = ("unknown-frame", "unreadable")
_decode_event = msgspec.json.Decoder(Event).decode


class Place(msgspec.Struct, frozen=True, omit_defaults=True):
    line: int
    offset: int
    frame: int | None = None
    """Counts from 0. None is the end of the input."""
    seconds: float | None = None


class Trace:
    """Frames are numbered from 0, and the number after the last stands for the end of the input."""

    def __init__(self, capture: Capture, dialect: str | None = None) -> None:
        self.capture = capture
        self.dialect = dialect or _dialect_of(capture)
        self.is_binary = self.dialect == "converse" and eventstream.is_event_stream(capture.body)
        """Its frames are AWS's, and each counts as a line."""
        if self.is_binary:
            capture.first_line = 1
            capture.relative_to = f"{capture.relative_to or 'the file'}, where a line is one binary frame"
        self._read()
        is_text = not (capture.refused or self.is_binary)
        if is_text and (frame := first_with_headers(self.frames, capture)) is not None:
            raise BadInput(
                f"{capture.source} holds HTTP headers, on or after line {self.place(frame).line}, in a form that is "
                "not known here. They may hold keys, so nothing is shown. Save the response's body alone."
            )
        # Read again, so that no event, finding or failure can quote what was blanked.
        if (body := self._blanked()) != capture.body:
            capture.body = body
            self._read()

    def place(self, frame: int) -> Place:
        capture, is_frame = self.capture, frame < len(self.frames)
        start, end = self.frames[frame].span(1) if is_frame else (len(capture.body),) * 2
        line = min(bisect_right(self._line_ends, start), max(len(self._line_ends) - 1, 0))
        seconds = round(capture.reads[bisect_left(self._read_ends, end)][0], 4) if capture.reads else None
        return Place(capture.first_line + line, capture.first_offset + start, frame if is_frame else None, seconds)

    def text_of(self, frame: re.Match[bytes]) -> str:
        """A frame as it can be shown. A binary one is written as a server-sent event."""
        if not self.is_binary:
            return frame[0].strip(b"\r\n").decode("utf-8-sig", "replace")
        with suppress(ImportError, ValueError):
            for headers, payload in eventstream.Decoder().feed(frame[0]):
                data = payload.decode(errors="replace")
                return f"event: {eventstream.name_of(headers)}\ndata: {data}"
        return f"({len(frame[0]):,} bytes that cannot be read as a frame)"

    @cached_property
    def _line_ends(self) -> list[int]:
        """As an editor counts them: the CR of a spinner ends no line, unless the file has nothing else."""
        if self.is_binary:
            return [frame.end() for frame in self.frames]
        body = self.capture.body
        return list(accumulate(map(len, BytesIO(body) if b"\n" in body else body.splitlines(keepends=True))))

    @cached_property
    def _read_ends(self) -> list[int]:
        return list(accumulate(size for _, size in self.capture.reads))

    def _read(self) -> None:
        self.is_cli = False
        self.frames: list[re.Match[bytes]] = []
        self.events: list[Event] = []
        self.origins: list[int] = []
        """For each event, the frame that gave it."""
        self.reported: list[tuple[int, Finding]] = []
        """What the parser found, and at which frame."""
        self.failed_at: int | None = None
        """The frame that held an error or could not be read."""
        self._frame = 0
        if failure := self._unparsable():
            self.frames = list(_WHOLE.finditer(self.capture.body))
            self.events, self.origins, self.failed_at = [StreamEnd(failure)], [0], 0
        elif self.dialect == EVENTS:
            self._read_events()
        else:
            self._parse()

    def _blanked(self) -> bytes:
        """The body without what may be a secret in the errors, and in whatever the parser did not understand."""
        capture, frames = self.capture, self.frames
        is_known = self.is_cli or self.is_binary or self.dialect == EVENTS
        if not (is_known or any(type(event) is MessageStart for event in self.events)):
            frames = list(_API_FRAME.finditer(capture.body))  # Nothing shows that any of them is the dialect's.
            return blanked(capture, frames, range(len(frames)))
        doubtful = {frame for frame, finding in self.reported if finding.kind in _NOT_UNDERSTOOD}
        doubtful.update(range(len(frames))[self.failed_at :] if self.failed_at is not None else ())
        if doubtful:
            given = zip(self.events, self.origins, strict=True)
            doubtful -= {frame for event, frame in given if isinstance(event, (BlockStart, BlockDelta, ToolResult))}
        if self.is_binary:
            return blanked_binary(capture.body, (frames[number] for number in doubtful if number < len(frames)))
        return blanked(capture, frames, doubtful)

    def _unparsable(self) -> Failure | None:
        """The failure of a body that is no stream at all."""
        capture, start = self.capture, _start(self.capture)
        if capture.refused:
            return classify_http(capture.status or 0, capture.headers, capture.body)
        if capture.unreadable:
            return provider_failure("PROVIDER_PROTOCOL", capture.unreadable)
        if self.dialect or not start or start.startswith(_SSE_STARTS):
            return None
        if start.startswith(b"<"):
            return provider_failure("PROVIDER_PROTOCOL", "This is a web page, not a stream. Is the base URL right?")
        if capture.status:
            return provider_failure("PROVIDER_PROTOCOL", "The body is not UTF-8 text in a known dialect.")
        raise BadInput(
            f"{capture.source} is not UTF-8 text that holds a known dialect, an HTTP response, a HAR or a cassette. "
            "If it is a stream, name its --dialect."
        )

    def _parse(self) -> None:
        # A stream that ends before it shows its dialect fails in the same way in every API's.
        reader = parser(self.dialect or "openai-chat", on_finding=self._report)
        self.is_cli, tracker = reader.is_cli, reader.tracker
        body = self.capture.body
        if self.is_binary:
            self.frames = [frame for span in eventstream.spans(body) for frame in _WHOLE.finditer(body, *span)]
        else:
            self.frames = list((_LINE if reader.is_cli else _API_FRAME).finditer(body))
        for number, frame in enumerate(self.frames):
            self._frame = number
            self._take(reader.feed(_on_one_line(frame) if reader.is_cli else frame[0]))
            if self.failed_at is None and (tracker.failure or reader.closed):
                self.failed_at = self._frame
        ends_whole = eventstream.is_sound(self.frames[-1][0]) if self.is_binary else body.endswith((b"\n", b"\r"))
        if ends_whole:  # Else it is the last frame that closing completes, or fails.
            self._frame = len(self.frames)
        self._take(reader.close())

    def _read_events(self) -> None:
        from turnwire.runtime.log import from_lines

        self.frames = list(_LINE.finditer(self.capture.body))
        for number, frame in enumerate(self.frames):
            self._frame = number
            try:
                self._take(from_lines(frame[1].replace(b"\n", b" ")))
            except (ValueError, RecursionError) as error:
                self._report(Finding("unreadable", f"This line is not an event: {error}."))
        self._frame = len(self.frames)
        if not (self.capture.running or isinstance(self.events[-1], Ending)):
            self._report(Finding("cut", "The events stop before a stream.end or a turn.end."))

    def _take(self, events: list[Event]) -> None:
        for event in events:  # Most often one.
            self.events.append(event)
            self.origins.append(self._frame)

    def _report(self, finding: Finding) -> None:
        self.reported.append((self._frame, finding))


def _on_one_line(frame: re.Match[bytes]) -> bytes:
    """Of the same length, so that the parser's byte counts hold."""
    return frame[0].replace(frame[1], frame[1].replace(b"\n", b" ")) if b"\n" in frame[1] else frame[0]


def _start(capture: Capture) -> bytes:
    return capture.body[:HEAD].removeprefix(BOM_UTF8).lstrip()


def _dialect_of(capture: Capture) -> str | None:
    first = _LINE.match(capture.body.removeprefix(BOM_UTF8).lstrip())  # Whole, since a turn's input may hold files.
    try:
        _decode_event(first[1] if first else b"")
    except (ValueError, RecursionError):
        return None if capture.refused else detect(_start(capture))
    return EVENTS
