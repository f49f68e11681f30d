"""Feeds a capture to its real parser a frame at a time, and so learns which bytes gave each event."""

import json
import re
from bisect import bisect_left, bisect_right
from codecs import BOM_UTF8
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from io import BytesIO
from itertools import accumulate
from operator import itemgetter

import msgspec

from turnwire.adapters.parsing import eventstream
from turnwire.adapters.registry import parser
from turnwire.adapters.wire import wire_of
from turnwire.blocks.events import (
    BlockDelta,
    BlockStart,
    Event,
    Json,
    MessageStart,
    Native,
    StreamEnd,
    ToolResult,
    TurnEnd,
)
from turnwire.blocks.tracker import Finding
from turnwire.classification.failure import Failure, provider_failure
from turnwire.inspector.blanking import blanked, blanked_binary, first_with_headers
from turnwire.inspector.content import other_choices
from turnwire.recording.capture import HEAD, LINE, BadInput, Capture, is_indented, on_one_line
from turnwire.recording.events import EVENTS, event_of

Ending = StreamEnd | TurnEnd

# These only choose where to pause: a parser gives the same events however its bytes are split.
# A group under `*+` is atomic, since early releases of Python 3.11 keep a part of its failed last match.
_API_FRAME = re.compile(
    rb"(?:\xef\xbb\xbf)?[\r\n]*+(?>(?:event|id|retry):[^\r\n]*+\r?\n?(?=[^\r\n]))*+"
    rb"([^\r\n]++)(?>(?:\r\n?|\n)(?:[ \t}\]]|data:(?! ?[{\[]))[^\r\n]*+)*+[\r\n]*+"
)
_WHOLE = re.compile(rb"(.+)", re.DOTALL)
_SSE_STARTS = (b"data:", b"event:", b"id:", b"retry:", b":")
_NOT_UNDERSTOOD = ("unknown-frame", "unreadable")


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
        self.dialect = dialect or capture.dialect()
        self.is_events = self.dialect == EVENTS.dialect
        self.is_binary = self.dialect == "converse" and eventstream.is_event_stream(capture.body)
        """Its frames are AWS's, and each counts as a line."""
        if self.is_binary:
            capture.first_line = 1
            capture.relative_to = f"{capture.relative_to or 'the file'}, where a line is one binary frame"
        self._read()
        is_text = not (capture.refused or self.is_binary or capture.wire)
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
        return Place(capture.first_line + line, capture.in_file(start), frame if is_frame else None, seconds)

    @property
    def end(self) -> Place:
        return self.place(len(self.frames))

    @property
    def kept(self) -> list[tuple[int, Native]]:
        """What had no event of its own, each with its frame."""
        if Native not in set(map(type, self.events)):  # Far quicker than the search, and the usual case.
            return []
        return [(self.origins[at], event) for at, event in enumerate(self.events) if type(event) is Native]

    def frame_at(self, offset: int) -> int:
        """The frame that holds one of the body's bytes."""
        return bisect_right(self.frames, offset, key=lambda frame: frame.end())

    def text_of(self, frame: re.Match[bytes]) -> str:
        """A frame as it can be shown. A binary one is written as a server-sent event."""
        if not self.is_binary:
            return frame[0].strip(b"\r\n").decode(errors="replace").removeprefix("\ufeff")  # "utf-8-sig" is far slower.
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
        elif self.is_events:
            self._read_events()
        else:
            self._parse()

    def _blanked(self) -> bytes:
        """The body without what may be a secret in the errors, and in whatever the parser did not understand."""
        capture, frames = self.capture, self.frames
        is_known = self.is_cli or self.is_binary or self.is_events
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
        capture = self.capture
        start = capture.body[:HEAD].removeprefix(BOM_UTF8).lstrip()
        if failure := capture.failure:
            return failure
        if self.dialect or not start or start.startswith(_SSE_STARTS):
            return None
        if start.startswith(b"<"):
            return provider_failure("PROVIDER_PROTOCOL", "This is a web page, not a stream. Is the base URL right?")
        if capture.status:
            return provider_failure("PROVIDER_PROTOCOL", "The body is not UTF-8 text in a known dialect.")
        raise BadInput(
            f"{capture.source} holds no stream in a known dialect, and is no archive, transcript or log that is known. "
            "If it is a stream, name its --dialect."
        )

    def _parse(self) -> None:
        # A stream that ends before it shows its dialect fails in the same way in every API's.
        wire = self.capture.wire
        wire = wire if wire and wire.dialect == self.dialect else wire_of(self.dialect or "openai-chat")
        reader = wire.new_parser(on_finding=self._report)
        self.is_cli, tracker = reader.is_cli, reader.tracker
        body = self.capture.body
        if self.is_binary:
            self.frames = [frame for span in eventstream.spans(body) for frame in _WHOLE.finditer(body, *span)]
        else:
            self.frames = list((LINE if reader.is_cli else _API_FRAME).finditer(body))
        feed, events, origins = reader.feed, self.events, self.origins
        is_indented_cli = self.is_cli and is_indented(body)
        for number, frame in enumerate(self.frames):
            self._frame = number
            for event in feed(on_one_line(frame) if is_indented_cli else frame[0]):
                events.append(event)
                origins.append(number)
            if (tracker.failure or reader.closed) and self.failed_at is None:
                self.failed_at = number
        ends_whole = eventstream.is_sound(self.frames[-1][0]) if self.is_binary else body.endswith((b"\n", b"\r"))
        if ends_whole:  # Else it is the last frame that closing completes, or fails.
            self._frame = len(self.frames)
        self._take(reader.close(self.capture.damage))
        if self.dialect in ("openai-chat", "gemini"):
            self._parse_other_choices()

    def _parse_other_choices(self) -> None:
        """A parser reads a reply's first choice and keeps the frames of the others, which each get one of their own."""
        choices: defaultdict[int, list[tuple[int, Json]]] = defaultdict(list)
        for frame, kept in self.kept:
            for index, alone in other_choices(kept.data, self.dialect):
                choices[index].append((frame, alone))
        if not choices:
            return
        end, last = self.events.pop(), self.origins.pop()
        for index, frames in choices.items():
            reader = parser(self.dialect or "", prefix=f"choice{index}-", on_finding=self._report_of_choice)
            for self._frame, alone in frames:
                self._take(reader.feed(b"data: %b\n\n" % json.dumps(alone).encode()))
            if isinstance(end, StreamEnd) and not end.failure:
                reader.tracker.may_end()
            self._take(reader.close())
            if isinstance(own := self.events[-1], StreamEnd):
                del self.events[-1], self.origins[-1]
                if own.failure and own.failure.code != "PROVIDER_STREAM_CUT":
                    self._report(Finding("error", f"The choice at index {index} ended in an error. {own.failure}"))
        ordered = sorted(zip(self.origins, self.events, strict=True), key=itemgetter(0))
        self.origins, self.events = [*(frame for frame, _ in ordered), last], [*(event for _, event in ordered), end]

    def _report_of_choice(self, finding: Finding) -> None:
        if finding.kind != "not-streamed":  # The first choice has said so.
            self._report(finding)

    def _read_events(self) -> None:
        self.frames = [frame for frame in LINE.finditer(self.capture.body) if not frame[1].isspace()]
        for number, frame in enumerate(self.frames):
            self._frame = number
            try:
                self._take([event_of(frame[1])])
            except ValueError as error:
                self._report(Finding("unreadable", f"This line is not an event: {error}."))
        self._frame = len(self.frames)
        if not (self.capture.running or (self.events and isinstance(self.events[-1], Ending))):
            self._report(Finding("cut", "The events stop before a stream.end or a turn.end."))

    def _take(self, events: list[Event]) -> None:
        for event in events:  # Most often one.
            self.events.append(event)
            self.origins.append(self._frame)

    def _report(self, finding: Finding) -> None:
        self.reported.append((self._frame, finding))
