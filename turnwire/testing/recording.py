"""Recordings: bytes that a provider really sent, with the sidecar that `turnwire record` writes beside them."""

import copy
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from turnwire.adapters.parsing import eventstream
from turnwire.adapters.registry import detect, parser
from turnwire.recording.archives import ARCHIVE_SUFFIXES, exchanges_in, replies_in, warn_of_gaps
from turnwire.recording.capture import Capture
from turnwire.recording.tape import SAVED_HEADER, Sidecar, read_sidecar
from turnwire.recording.turns import turn_ends
from turnwire.recording.whole import whole_reply
from turnwire.testing.parts import Cue
from turnwire.testing.script import ResponseHead, Script
from turnwire.testing.steps import End, Pause, Send, Step

_SSE_FIELD = re.compile(rb"^(?:data|event):", re.MULTILINE)
_SSE_FRAME = re.compile(rb".*?(?:\r?\n\r?\n|\r\r)|.+", re.DOTALL)
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")


class Recording(Script):
    """A script that plays recorded bytes as they are. For a client that does not stream, a stream is joined.

    Args:
        source: A file, or the bytes themselves. A HAR file or a VCR cassette must hold one reply of a model.
        dialect: Detected if left out.
        timed: Play at the pace that the file's sidecar records.
    """

    _is_followed = False

    def __init__(
        self, source: str | os.PathLike[str] | bytes, *, dialect: str | None = None, timed: bool = False
    ) -> None:
        self.path = None if isinstance(source, bytes) else Path(source)
        self.body = source if isinstance(source, bytes) else Path(source).read_bytes()
        self.sidecar = (read_sidecar(self.path) if self.path else None) or Sidecar()
        if self.path and (replies := _replies(self.body, self.path)):
            if len(replies) > 1:
                raise ValueError(
                    f"{self.path} is a cassette of {len(replies)} replies, and a recording is one. "
                    "Give its path to the fake to play them in order, or to `Cassette` to match their requests."
                )
            self.body, self.sidecar = replies[0].body, sidecar_of(replies[0])
        self._dialect = dialect
        self._timed = timed
        self.origin = str(self.path) if self.path else None

    @property
    def dialect(self) -> str | None:
        """The dialect that was given, or else the one that its bytes show."""
        return self._dialect or detect(self.body)

    def turns(self) -> list[Self]:
        """Split a CLI's session into a recording for each prompt. Faults count in the whole, so it then stays whole."""
        dialect = self.dialect
        ends = [] if self._faults else turn_ends(self.body, dialect)[:-1]
        turns = [copy.copy(self) for _ in range(len(ends) + 1)]
        for turn, start, end in zip(turns, [0, *ends], [*ends, len(self.body)], strict=True):
            turn.body, turn._dialect = self.body[start:end], dialect
            turn.sidecar = replace(self.sidecar, chunks=_chunks_from(self.sidecar.chunks, start))
            turn._is_followed = turn is not turns[-1]
            if turn._is_followed:
                turn.sidecar.exit_code = None
        return turns

    def head(self, cue: Cue) -> ResponseHead:
        types = {b"<": "text/html", b"{": "application/json", b"[": "application/json"}
        usual = eventstream.CONTENT_TYPE if eventstream.is_event_stream(self.body) else "text/event-stream"
        content_type = types.get(self.body.lstrip()[:1], usual)
        joined = {"content-type": "application/json"} if self._joined(cue) else {}
        return ResponseHead(self.sidecar.status or 200, {"content-type": content_type} | self.sidecar.headers | joined)

    def frames(self, cue: Cue) -> Iterable[Step]:
        if whole := self._joined(cue):
            yield Send(whole)
            return
        pattern = _SSE_FRAME if _SSE_FIELD.search(self.body) else _LINE
        frames = eventstream.split(self.body) or pattern.findall(self.body)
        yield from self._paced(frames) if self._timed else map(Send, frames)
        code = self.sidecar.exit_code or 0
        if code or self.sidecar.dropped or self._stops_in_mid_turn(cue.dialect):
            yield End(code, abrupt=code < 0 or self.sidecar.dropped)

    def _joined(self, cue: Cue) -> bytes | None:
        """The stream as one reply, for a client that asks a model not to stream. A fault's place needs its frames."""
        if cue.stream or not cue.model or self._faults or self.body.lstrip()[:1] == b"{":
            return None
        return whole_reply(self.body, cue.dialect)

    def _stops_in_mid_turn(self, dialect: str) -> bool:
        """Then the CLI exited there. A fake that waited for another prompt would hang its client."""
        reader = parser(dialect)
        if not reader.is_cli or self._is_followed:
            return False
        reader.feed(self.body)
        return not reader.ended

    def _paced(self, frames: list[bytes]) -> Iterator[Step]:
        """Each frame is sent at the time at which its last byte arrived."""
        chunks = iter(self.sidecar.chunks)
        ahead, clock = 0, 0.0
        for frame in frames:
            ahead -= len(frame)
            due = clock
            while ahead < 0 and (chunk := next(chunks, None)):
                due, ahead = chunk[0], ahead + chunk[1]
            if due > clock:
                yield Pause(due - clock)
                clock = due
            yield Send(frame)

    def __repr__(self) -> str:
        return f"Recording({self.path or f'{len(self.body)} bytes'})"


def archived_in(path: Path) -> list[Recording]:
    """The models' replies in a HAR file or a VCR cassette. There are none in any other file."""
    is_archive = path.suffix.lower() in ARCHIVE_SUFFIXES and path.is_file()
    replies = _replies(path.read_bytes(), path) if is_archive else []
    return [recording_of(reply.body, sidecar_of(reply), path) for reply in replies]


def recording_of(body: bytes, sidecar: Sidecar, path: Path) -> Recording:
    """A recording that has been read from `path` already."""
    recording = Recording(body)
    recording.sidecar, recording.path, recording.origin = sidecar, path, str(path)
    return recording


def sidecar_of(reply: Capture) -> Sidecar:
    """An archive's reply as `turnwire record` would describe it. One that never had a status had broken off."""
    if reply.unreadable:
        raise ValueError(f"{reply.source} cannot be replayed. {reply.unreadable}")
    headers = {name: value for name, value in reply.headers.items() if SAVED_HEADER.fullmatch(name)}
    return Sidecar(status=reply.status, headers=headers, dropped=reply.status is None)


def _replies(data: bytes, path: Path) -> list[Capture]:
    exchanges = exchanges_in(data, str(path))
    replies = [] if exchanges is None else [reply for _, reply in replies_in(exchanges, str(path))]
    warn_of_gaps(replies, str(path))
    return replies


def _chunks_from(chunks: list[tuple[float, int]], start: int) -> list[tuple[float, int]]:
    """The reads from the byte `start` on. A later turn is timed from its first, without the wait for its prompt."""
    if not start:
        return chunks
    ends = itertools.accumulate(size for _, size in chunks)
    rest = [(second, min(size, end - start)) for (second, size), end in zip(chunks, ends, strict=True) if end > start]
    return [(second - rest[0][0], size) for second, size in rest]
