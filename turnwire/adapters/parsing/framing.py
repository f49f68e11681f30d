"""Bytes to frames: server-sent events or AWS's event stream for the APIs, and JSON lines for the CLIs."""

import re
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Iterator
from io import BytesIO
from typing import Any

from turnwire.adapters.parsing.eventstream import Decoder, error_in, is_event_stream
from turnwire.blocks.jsontext import MAX_DEPTH, Nesting, decode, decode_leniently, too_deep
from turnwire.blocks.tracker import Tracker

MAX_FRAME = 64 * 1024 * 1024
DONE = "[DONE]"
"""Stands for the frame `data: [DONE]`."""

KEEP_ALIVES = frozenset({"ping", "keepalive", "keep-alive", "keep_alive", "heartbeat", "response.keep_alive"})
"""The names of events and frames that only hold the connection open."""

_FIELDS = (b"data:", b"event:", b"error:", b"retry:", b"id:")
_FIELD_OR_COMMENT = re.compile(rb"[\w-]*:")
_LF = ord("\n")
_SLICE = 1024 * 1024
_SHALLOW = 2 * MAX_DEPTH  # So few bytes cannot nest past the limit.
_ERROR_LINE = len(b"event: error \r\n")  # A longer `event:` line names something else.


class Unreadable(Exception):
    """Bytes that no frame can be made of."""


class Framer(ABC):
    """Cuts a stream's bytes into frames for a parser, wherever the chunks split.

    A subclass says how bytes become frames in `frames`, and may change what counts as a line. It raises ValueError for
    bytes that cannot be read.

    Args:
        tracker: The parser's tracker.
        max_frame: The limit on a frame, in bytes.

    Attributes:
        offset: Where the line being read begins.
        has_text: Something other than blank lines has come.
    """

    def __init__(self, tracker: Tracker, max_frame: int) -> None:
        self.offset = 0
        self.has_text = False
        self._frame_offset: int | None = None
        self._tracker = tracker
        self._max_frame = max_frame
        self._partial = bytearray()

    @property
    def position(self) -> int:
        """Where the frame being read begins."""
        return self.offset if self._frame_offset is None else self._frame_offset

    def feed(self, chunk: bytes) -> Iterator[Any]:
        """Give the frames that this chunk completes."""
        if len(chunk) <= _SLICE:
            return self._feed(chunk)
        # In slices, so that a line past the limit is refused before the rest of it is copied.
        return (frame for at in range(0, len(chunk), _SLICE) for frame in self._feed(chunk[at : at + _SLICE]))

    def close(self) -> Iterator[Any]:
        """Give the last frame, if it is whole without a line ending."""
        return self.last_frames(self._take_line(b""))

    def discard(self) -> None:
        """Let go of a frame that will never be read."""
        self._partial.clear()

    def split(self, chunk: bytes) -> list[bytes]:
        """Cut a chunk into lines, with their endings. By default only LF ends a line."""
        return BytesIO(chunk).readlines()

    def is_whole(self, line: bytes) -> bool:
        """Say whether a chunk's last line has its ending. If not, it is joined to the next chunk's first."""
        return line.endswith(b"\n")

    @abstractmethod
    def frames(self, lines: list[bytes]) -> Iterator[Any]:
        """Yield the frames in these whole lines, as dicts, and then add each line's length to `offset`."""

    def last_frames(self, line: bytes) -> Iterator[Any]:
        """Yield the frames in what follows the last line ending. Raise EOFError if the input stopped inside one."""
        if line.strip():
            raise EOFError
        yield from ()

    def _feed(self, chunk: bytes) -> Iterator[Any]:
        self.has_text = self.has_text or bool(chunk.strip(b" \t\r\n" + BOM_UTF8))
        lines = self.split(chunk)
        rest = lines.pop() if lines and not self.is_whole(lines[-1]) else b""
        if lines and (self._partial or self.offset == 0):
            lines[0] = self._take_line(lines[0])
        yield from self.frames(lines)
        if rest:
            self._check_size(len(self._partial) + len(rest))
            self._partial += rest

    def _take_line(self, end: bytes) -> bytes:
        """The line that was begun in earlier chunks, without the stream's byte-order mark."""
        line = b"".join((self._partial, end))
        self._partial.clear()
        if self.offset == 0 and line.startswith(BOM_UTF8):
            self.offset = len(BOM_UTF8)
            return line[len(BOM_UTF8) :]
        return line

    def _check_size(self, size: int) -> None:
        if size > self._max_frame:
            raise Unreadable(f"a frame is larger than the limit of {self._max_frame:,} bytes")

    def _decode(self, data: bytes) -> Any:
        """Raises ValueError if it is not JSON."""
        try:
            try:
                frame = decode(data)
            except ValueError:
                frame = decode_leniently(data)
                self._tracker.mending = True
            surely_shallow = len(data) <= _SHALLOW or data.count(b"{") + data.count(b"[") <= MAX_DEPTH
            if surely_shallow or not too_deep(frame):
                return frame
        except RecursionError:
            pass
        raise Unreadable(f"a frame nests deeper than the limit of {MAX_DEPTH} levels")


class EventFramer(Framer):
    """Reads server-sent events that hold JSON, and bare JSON where a server forgets that it is streaming.

    A data line that is whole JSON is a frame at once: no later line of its event could add to it.
    """

    def __init__(self, tracker: Tracker, max_frame: int) -> None:
        super().__init__(tracker, max_frame)
        self._event = b""
        self._data = bytearray()  # The lines of a frame that is not whole yet.
        self._bare: Nesting | None = None  # Set while those lines are bare JSON.
        self._after_cr = False

    @property
    def event(self) -> str:
        """The name that the `event:` line gave the current frame."""
        return self._event[6:].strip().decode(errors="replace")

    @property
    def is_unnamed(self) -> bool:
        """The current frame came as `data:`, with no `event:` line."""
        return not (self._event or self._bare)

    @property
    def is_bare_object(self) -> bool:
        """The current frame is a JSON object outside any event or array."""
        return self._bare is not None and self._data.startswith(b"{")

    def feed(self, chunk: bytes) -> Iterator[Any]:
        if 0 < len(chunk) <= _SLICE and chunk[-1] == _LF and self.has_text and not (self._partial or self._after_cr):
            return self.frames(chunk.splitlines(True))  # Whole lines, as a live model sends them.
        return super().feed(chunk)

    def discard(self) -> None:
        super().discard()
        self._data.clear()

    def split(self, chunk: bytes) -> list[bytes]:
        lines = chunk.splitlines(keepends=True)
        if lines:
            if self._after_cr and lines[0] == b"\n":  # The second half of a CRLF.
                del lines[0]
                self.offset += 1
            self._after_cr = chunk.endswith(b"\r")
        return lines

    def is_whole(self, line: bytes) -> bool:
        return line[-1] in b"\r\n"

    def frames(self, lines: list[bytes]) -> Iterator[Any]:
        max_frame = self._max_frame
        for line in lines:
            size = len(line)
            if size > max_frame:
                self._check_size(len(line.rstrip(b"\r\n")))
            if self._data:
                yield from self._odd_line(line)
            elif size <= 2 and line.isspace():
                self._event = b""
            elif len(data := line.removeprefix(b"data:")) < size:
                try:
                    frame = decode(data) if size <= _SHALLOW else self._decode(data)
                except ValueError:
                    yield from self._odd_line(line)
                else:
                    yield self._as_error(frame) if 0 < len(self._event) <= _ERROR_LINE else frame
                    self._event = b""
            elif line[:6] == b"event:":
                self._event = line
            else:
                yield from self._odd_line(line)
            self.offset += size

    def _odd_line(self, line: bytes) -> Iterator[Any]:
        """Any line that is not a whole frame or a plain `event:` line."""
        line = line.rstrip(b"\r\n").lstrip()  # Proxies send spaces to hold the connection open.
        field, _, value = line.partition(b":")
        if field in (b"data", b"error", b"event"):
            if self._bare:
                yield from self._dispatch()
            yield from self._field(field, value.removeprefix(b" "))
        elif self._bare or (not self._data and line.startswith((b"{", b"["))):
            yield from self._bare_line(line)
        elif not line:
            yield from self._dispatch()
        elif line.startswith(b"<"):
            raise Unreadable("it is a web page, not an event stream (is the base URL right?)")
        elif not (_FIELD_OR_COMMENT.match(line) or _is_keep_alive(line)):
            raise Unreadable(f"{_excerpt(line)} is not a line of an event stream")

    def _field(self, field: bytes, value: bytes) -> Iterator[Any]:
        if field == b"event":
            self._event = b"event:" + value
            return
        if field == b"error":  # llama.cpp reports an error in a field of that name.
            self._event = b"event:error"
        is_first = not self._data
        self._gather(value)
        if is_first and value.strip():
            yield from self._dispatch(only_if_whole=True)

    def _bare_line(self, line: bytes) -> Iterator[Any]:
        self._bare = self._bare or Nesting()
        self._gather(line)
        self._bare.read(line.decode("latin-1"))
        if self._bare.is_closed:
            yield from self._dispatch()

    def _gather(self, data: bytes) -> None:
        self._frame_offset = self.position
        self._check_size(len(self._data) + len(data))
        self._data += data + b"\n"

    def _dispatch(self, *, only_if_whole: bool = False) -> Iterator[Any]:
        try:
            frames = self._gathered_frames()
        except ValueError as error:
            if only_if_whole:
                return
            data = bytes(self._data).strip()
            if self.event != "error":
                raise Unreadable(f"the frame {_excerpt(data)} is not JSON: {error}") from None
            frames = [self._as_error(data.decode(errors="replace"))]
        yield from frames
        self._event, self._data, self._bare, self._frame_offset = b"", bytearray(), None, None

    def _gathered_frames(self) -> list[Any]:
        data = bytes(self._data).strip()
        if data == DONE.encode():
            return [DONE]
        if not data or _is_keep_alive(data) or self.event in KEEP_ALIVES:
            return []
        frame = self._decode(data)
        # Gemini without `alt=sse` sends all its frames as one array.
        return frame if self._bare and isinstance(frame, list) else [self._as_error(frame)]

    def _as_error(self, frame: Any) -> Any:
        """The frame, in the usual envelope if only its event's name says that it is an error."""
        says_so = isinstance(frame, dict) and (frame.get("error") or frame.get("type") == "error")
        return {"type": "error", "error": frame} if self.event == "error" and not says_so else frame

    def last_frames(self, line: bytes) -> Iterator[Any]:
        if begun := line.strip():
            if any(field.startswith(begun) for field in _FIELDS):
                raise EOFError
            yield from self.frames([line])
        if self._data:
            # An error may be plain text, and then only its line ending shows that it is whole.
            yield from self._dispatch(only_if_whole=bool(begun) or self.event != "error")
        if self._data or (self.event and self.event not in KEEP_ALIVES):
            raise EOFError


class AwsFramer(EventFramer):
    """Reads AWS's binary event stream, whose frames become `{name: payload}` or `{"error": ...}`.

    A body that begins as text, such as a whole reply or a web page, is read as on any other wire.
    """

    _decoder: Decoder | None = None
    _is_text = False

    def discard(self) -> None:
        super().discard()
        self._decoder = None

    def last_frames(self, line: bytes) -> Iterator[Any]:
        if self._decoder and self._decoder.pending:
            raise EOFError
        yield from super().last_frames(line)

    def feed(self, chunk: bytes) -> Iterator[Any]:
        if self._decoder or (not self._is_text and is_event_stream(chunk)):
            return self._binary_frames(chunk)
        self._is_text = self._is_text or bool(chunk)
        return super().feed(chunk)

    def _binary_frames(self, chunk: bytes) -> Iterator[Any]:
        try:
            self._decoder = decoder = self._decoder or Decoder(self._max_frame)
        except ImportError as error:
            raise Unreadable(str(error)) from None
        self.has_text = True
        try:
            for headers, payload in decoder.feed(chunk):
                self.offset = decoder.offset
                if name := headers.get(":event-type"):
                    yield {str(name): self._decode(payload) if payload else {}}
                else:
                    yield {"error": error_in(headers, payload) or "A frame names neither an event nor an error."}
        finally:
            self.offset = decoder.offset


class LineFramer(Framer):
    """Reads one JSON object a line, and makes a notice of any other line.

    Only LF ends a line, because CLIs print U+2028 and U+0085 raw.
    """

    def frames(self, lines: list[bytes]) -> Iterator[Any]:
        for line in lines:
            if len(line) > self._max_frame:
                self._check_size(len(line.rstrip(b"\n")))
            if (frame := self._object(line)) is not None:
                yield frame
            elif line.strip():
                if line.startswith(b'{"'):
                    self._tracker.find("unreadable", "This line begins as a frame, but is not JSON.")
                self._tracker.notice(line.rstrip(b"\r\n").decode(errors="replace"))
            self.offset += len(line)

    def last_frames(self, line: bytes) -> Iterator[Any]:
        if line.lstrip().startswith(b"{") and self._object(line) is None:
            raise EOFError
        yield from self.frames([line])

    def _object(self, line: bytes) -> Any:
        try:
            frame = self._decode(line)
        except ValueError:
            return None
        return frame if type(frame) is dict else None


def _is_keep_alive(data: bytes) -> bool:
    return data.decode("latin-1").lower() in KEEP_ALIVES


def _excerpt(data: bytes) -> str:
    text = data.strip()[:61].decode(errors="replace")
    return repr(text if len(text) <= 60 else text[:57] + "...")
