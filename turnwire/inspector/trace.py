"""Feeds a capture to its real parser a frame at a time, and so learns which bytes gave each event."""

import re
from bisect import bisect_left, bisect_right
from codecs import BOM_UTF8
from collections.abc import Sequence
from functools import cached_property
from io import BytesIO
from itertools import accumulate
from typing import Any

import msgspec

from turnwire.adapters.registry import detect, parser
from turnwire.blocks.events import Event, StreamEnd, TurnEnd
from turnwire.blocks.jsontext import input_of
from turnwire.blocks.tracker import Finding
from turnwire.classification.failure import Failure, provider_failure
from turnwire.classification.http import classify_http
from turnwire.inspector.capture import HEAD, BadInput, Capture
from turnwire.runtime.entries import from_lines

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
            self.frames = list(_WHOLE.finditer(capture.body))
            self.events, self.origins, self.failed_at = [StreamEnd(failure)], [0], 0
        elif self.dialect == EVENTS:
            self._read_events()
        else:
            self._parse()
        if not capture.refused and (frame := _first_with_headers(self.frames, capture)) is not None:
            raise BadInput(
                f"{capture.source} holds HTTP headers, on or after line {self.place(frame).line}, in a form that is "
                "not known here. They may hold keys, so nothing is shown. Save the response's body alone."
            )

    def place(self, frame: int) -> Place:
        capture, is_frame = self.capture, frame < len(self.frames)
        start, end = self.frames[frame].span(1) if is_frame else (len(capture.body),) * 2
        line = min(bisect_right(self._line_ends, start), max(len(self._line_ends) - 1, 0))
        seconds = round(capture.reads[bisect_left(self._read_ends, end)][0], 4) if capture.reads else None
        return Place(capture.first_line + line, capture.first_offset + start, frame if is_frame else None, seconds)

    @cached_property
    def _line_ends(self) -> list[int]:
        """As an editor counts them: the CR of a spinner ends no line, unless the file has nothing else."""
        body = self.capture.body
        return list(accumulate(map(len, BytesIO(body) if b"\n" in body else body.splitlines(keepends=True))))

    @cached_property
    def _read_ends(self) -> list[int]:
        return list(accumulate(size for _, size in self.capture.reads))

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
        self.frames = list((_LINE if reader.is_cli else _API_FRAME).finditer(self.capture.body))
        for number, frame in enumerate(self.frames):
            self._frame = number
            self._take(reader.feed(_on_one_line(frame) if reader.is_cli else frame[0]))
            if self.failed_at is None and (tracker.failure or reader.closed):
                self.failed_at = self._frame
        if self.capture.body.endswith((b"\n", b"\r")):  # Else it is the last frame that closing completes, or fails.
            self._frame = len(self.frames)
        self._take(reader.close())

    def _read_events(self) -> None:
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
        self.events += events
        self.origins += [self._frame] * len(events)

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


# Finds HTTP headers in a file that was taken for a stream, such as an archive or a log of a kind that is not known.
#
# A report can show every byte of a stream, so such a file is refused.

_WORDS = (b"header", b"authorization", b"api-key", b"cookie", b"user-agent", b"content-type", b"anthropic-version")
_NAMES = b"(?:%b)s?" % b"|".join(_WORDS)
_KEY = re.compile(rb"%b\Z" % _NAMES, re.IGNORECASE)
_IN_TEXT = re.compile(rb"""%b(?:\\?["'])?\s*[:=,>\t]|\bbearer +[\w.~+/-]{8}""" % _NAMES, re.IGNORECASE)
_DATA = re.compile(rb"(?:\A|[\r\n]+)data: ?")
# Under these keys lies what a model, a tool or a schema said, which may be about HTTP.
_CONTENT = frozenset({
    "args", "arguments", "content", "data", "error", "input", "native", "output", "partialArgs", "permission_denials",
    "rawInput", "rawOutput", "result", "schema", "structured_output", "tool_input", "tool_use_result", "tools",
    "parameters", "updatedInput", "waiting", "additionalDetails",
})  # fmt: skip


def _first_with_headers(frames: Sequence[re.Match[bytes]], capture: Capture) -> int | None:
    """The number of the first frame that holds headers outside the conversation's own content."""
    lowered = capture.body.lower()
    if not any(word in lowered for word in (*_WORDS, b"bearer ")):
        return None
    for number, frame in enumerate(frames):
        if _IN_TEXT.search(frame[0]) and _has_headers(frame[1], capture, is_last=frame is frames[-1]):
            return number
    return None


def _has_headers(frame: bytes, capture: Capture, *, is_last: bool) -> bool:
    is_sse = frame.startswith(b"data:")
    text = _DATA.sub(b"", frame) if is_sse else frame.strip().strip(b",")
    value = input_of(text.decode(errors="replace").removeprefix("[").removesuffix("]"), "cut")
    if value is not None:
        return _has_header_keys(value)
    was_cut = is_last and re.match(rb'\{"(type|jsonrpc|method|id)":', text)
    return not (is_sse or was_cut or capture.status)  # With a status, it is known to be a response's body.


def _has_header_keys(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_has_header_keys, value))
    return isinstance(value, dict) and any(
        bool(item) if _KEY.search(key.encode()) else key not in _CONTENT and _has_header_keys(item)
        for key, item in value.items()
    )
