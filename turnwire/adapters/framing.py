"""Bytes to frames: server-sent events for the APIs, and JSON lines for the CLIs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from io import BytesIO
from typing import Any

from turnwire.blocks.jsontext import MAX_DEPTH, decode, decode_leniently, too_deep
from turnwire.blocks.tracker import Tracker

MAX_FRAME = 64 * 1024 * 1024
DONE = "[DONE]"
"""Stands for the frame `data: [DONE]`."""

_BOM = b"\xef\xbb\xbf"
_KEEP_ALIVES = (b"", b"ping", b"keepalive", b"keep-alive", b"heartbeat")


class Unreadable(Exception):
    """Bytes that no frame can be made of."""


class Unfinished(Exception):
    """The input stopped inside a frame."""


class Framer(ABC):
    def __init__(self, tracker: Tracker, max_frame: int) -> None:
        self.offset = 0
        """Where the line being read begins."""
        self._frame_offset: int | None = None
        self.has_text = False
        """Something other than blank lines has come."""
        self._tracker = tracker
        self._max_frame = max_frame
        self._partial = bytearray()

    @property
    def position(self) -> int:
        """Where the frame being read begins."""
        return self.offset if self._frame_offset is None else self._frame_offset

    def feed(self, chunk: bytes) -> Iterator[Any]:
        """The frames that this chunk completes."""
        self.has_text = self.has_text or bool(chunk.strip(b" \t\r\n" + _BOM))
        lines = self._split(chunk)
        rest = lines.pop() if lines and not self._is_whole(lines[-1]) else b""
        if lines and self._partial:
            lines[0] = b"".join((self._partial, lines[0]))
            self._partial = bytearray()
        yield from self._frames(self._without_bom(lines) if self.offset == 0 else lines)
        if rest:
            self._check_size(len(self._partial) + len(rest))
            self._partial += rest

    def close(self) -> Iterator[Any]:
        """The last frame, if it is whole without a line ending."""
        lines = [bytes(self._partial)]
        self._partial = bytearray()
        return self._last_frames((self._without_bom(lines) if self.offset == 0 else lines)[0])

    @abstractmethod
    def _split(self, chunk: bytes) -> list[bytes]:
        """Lines, with their endings."""

    @abstractmethod
    def _is_whole(self, line: bytes) -> bool: ...

    @abstractmethod
    def _frames(self, lines: list[bytes]) -> Iterator[Any]: ...

    @abstractmethod
    def _last_frames(self, line: bytes) -> Iterator[Any]: ...

    def _without_bom(self, lines: list[bytes]) -> list[bytes]:
        if lines and lines[0].startswith(_BOM):
            lines[0] = lines[0][len(_BOM) :]
            self.offset = len(_BOM)
        return lines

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
            if len(data) <= 2 * MAX_DEPTH or data.count(b"{") + data.count(b"[") <= MAX_DEPTH or not too_deep(frame):
                return frame
        except RecursionError:
            pass
        raise Unreadable(f"a frame nests deeper than the limit of {MAX_DEPTH} levels")


class EventFramer(Framer):
    """Server-sent events that hold JSON, and bare JSON where a server forgets that it is streaming.

    A data line that is whole JSON is a frame at once: no later line of its event could add to it.
    """

    def __init__(self, tracker: Tracker, max_frame: int) -> None:
        super().__init__(tracker, max_frame)
        self._event = b""
        self._data = bytearray()  # The lines of a frame that is not whole yet.
        self._bare = False
        self._after_cr = False

    @property
    def event(self) -> str:
        """The name that the `event:` line gave the current frame."""
        return self._event[6:].strip().decode(errors="replace")

    def _split(self, chunk: bytes) -> list[bytes]:
        lines = chunk.splitlines(keepends=True)
        if lines:
            if self._after_cr and lines[0] == b"\n":  # The second half of a CRLF.
                del lines[0]
                self.offset += 1
            self._after_cr = chunk[-1] == 13
        return lines

    def _is_whole(self, line: bytes) -> bool:
        return line[-1] in b"\r\n"

    def _frames(self, lines: list[bytes]) -> Iterator[Any]:
        max_frame = self._max_frame
        for line in lines:
            size = len(line)
            if size > max_frame:
                self._check_size(len(line.rstrip(b"\r\n")))
            if self._data:
                yield from self._odd_line(line)
            elif line == b"\n":
                self._event = b""
            elif line[:5] == b"data:":
                try:
                    frame = self._decode(line[5:])
                except ValueError:
                    yield from self._odd_line(line)
                else:
                    yield self._as_error(frame) if b"error" in self._event else frame
                    self._event = b""
            elif line[:6] == b"event:":
                self._event = line
            else:
                yield from self._odd_line(line)
            self.offset += size

    def _odd_line(self, line: bytes) -> Iterator[Any]:
        field, _, value = line.rstrip(b"\r\n").partition(b":")
        if not line.strip():
            if not self._bare:
                yield from self._dispatch()
        elif field == b"data" and not self._data and value.strip() == DONE.encode():
            self._event = b""
            yield DONE
        elif field in (b"data", b"error", b"event"):
            if self._bare:
                yield from self._dispatch()
            if field != b"data":  # llama.cpp reports an error in a field of that name.
                self._event = b"event:" + (value if field == b"event" else field)
            if field != b"event":
                self._gather(value.removeprefix(b" "))
        elif self._bare or (not self._data and line.lstrip()[:1] in b"{["):
            begins, self._bare = not self._bare, True
            self._gather(line.rstrip(b"\r\n"))
            if begins or line.rstrip() == b"}":
                yield from self._dispatch(only_if_whole=True)
        elif line.lstrip().startswith(b"<"):
            raise Unreadable("it is a web page, not an event stream (is the base URL right?)")
        elif field and not (b":" in line and field.replace(b"-", b"").replace(b"_", b"").isalnum()):
            raise Unreadable(f"{_excerpt(line)} is not a line of an event stream")

    def _gather(self, data: bytes) -> None:
        self._frame_offset = self.position
        self._check_size(len(self._data) + len(data))
        self._data += data + b"\n"

    def _dispatch(self, *, only_if_whole: bool = False) -> Iterator[Any]:
        data = bytes(self._data).strip()
        if not {data.lower(), self.event.encode() or None}.intersection(_KEEP_ALIVES):
            try:
                frame = self._decode(data)
            except ValueError as error:
                if only_if_whole:
                    return
                if self.event != "error":
                    raise Unreadable(f"the frame {_excerpt(data)} is not JSON: {error}") from None
                frame = data.decode(errors="replace")
            # Gemini without `alt=sse` sends all its frames as one array.
            yield from frame if self._bare and isinstance(frame, list) else [self._as_error(frame)]
        self._event, self._data, self._bare, self._frame_offset = b"", bytearray(), False, None

    def _as_error(self, frame: Any) -> Any:
        """The frame, in the usual envelope if only its event's name says that it is an error."""
        if self.event != "error" or (isinstance(frame, dict) and (frame.get("error") or frame.get("type") == "error")):
            return frame
        return {"type": "error", "error": frame}

    def _last_frames(self, line: bytes) -> Iterator[Any]:
        begun = line.strip()
        if begun and any(field.startswith(begun) for field in (b"data:", b"event:", b"error:", b"retry:", b"id:")):
            raise Unfinished
        if begun:
            yield from self._frames([line])
        if self._data:
            yield from self._dispatch(only_if_whole=bool(begun) or self.event != "error")
        if self._data or self.event.encode() not in _KEEP_ALIVES:
            raise Unfinished


class LineFramer(Framer):
    """One JSON object a line. Only LF ends a line, because CLIs print U+2028 and U+0085 raw."""

    def _split(self, chunk: bytes) -> list[bytes]:
        return BytesIO(chunk).readlines()

    def _is_whole(self, line: bytes) -> bool:
        return line[-1] == 10

    def _frames(self, lines: list[bytes]) -> Iterator[Any]:
        for line in lines:
            if len(line) > self._max_frame:
                self._check_size(len(line.rstrip(b"\n")))
            if (frame := self._object(line)) is not None:
                yield frame
            elif line.strip():
                self._tracker.notice(line.rstrip(b"\r\n").decode(errors="replace"))
            self.offset += len(line)

    def _last_frames(self, line: bytes) -> Iterator[Any]:
        if line.lstrip().startswith(b"{") and self._object(line) is None:
            raise Unfinished
        yield from self._frames([line])

    def _object(self, line: bytes) -> Any:
        try:
            frame = self._decode(line)
        except ValueError:
            return None
        return frame if type(frame) is dict else None


def _excerpt(data: bytes) -> str:
    text = data.strip()[:61].decode(errors="replace")
    return repr(text if len(text) <= 60 else text[:57] + "...")
