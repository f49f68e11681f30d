"""Recordings: bytes that a provider really sent, with the sidecar that `turnwire record` writes beside them."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from turnwire.adapters.parsing import eventstream
from turnwire.adapters.registry import detect, parser
from turnwire.recording.tape import Sidecar, read_sidecar
from turnwire.testing.parts import Cue
from turnwire.testing.script import Head, Script
from turnwire.testing.steps import End, Pause, Send, Step

_SSE_FIELD = re.compile(rb"^(?:data|event):", re.MULTILINE)
_SSE_FRAME = re.compile(rb".*?(?:\r?\n\r?\n|\r\r)|.+", re.DOTALL)
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")


class Recording(Script):
    """A script that plays recorded bytes as they are.

    Args:
        source: A file, or the bytes themselves.
        dialect: Detected if left out.
        timed: Play at the pace that the file's sidecar records.
    """

    def __init__(
        self, source: str | os.PathLike[str] | bytes, *, dialect: str | None = None, timed: bool = False
    ) -> None:
        self.path = None if isinstance(source, bytes) else Path(source)
        self.body = source if isinstance(source, bytes) else Path(source).read_bytes()
        self.sidecar = (read_sidecar(self.path) if self.path else None) or Sidecar()
        self._dialect = dialect
        self._timed = timed

    @property
    def dialect(self) -> str | None:
        """The dialect that was given, or else the one that its bytes show."""
        return self._dialect or detect(self.body)

    def head(self, cue: Cue) -> Head:
        types = {b"<": "text/html", b"{": "application/json", b"[": "application/json"}
        usual = eventstream.CONTENT_TYPE if eventstream.is_event_stream(self.body) else "text/event-stream"
        content_type = types.get(self.body.lstrip()[:1], usual)
        return Head(self.sidecar.status or 200, {"content-type": content_type} | self.sidecar.headers)

    def frames(self, cue: Cue) -> Iterable[Step]:
        pattern = _SSE_FRAME if _SSE_FIELD.search(self.body) else _LINE
        frames = eventstream.split(self.body) or pattern.findall(self.body)
        yield from self._paced(frames) if self._timed else map(Send, frames)
        code = self.sidecar.exit_code or 0
        if code or self.sidecar.dropped or self._stops_in_mid_turn(cue.dialect):
            yield End(code, abrupt=code < 0 or self.sidecar.dropped)

    def _stops_in_mid_turn(self, dialect: str) -> bool:
        """Then the CLI exited there. A fake that waited for another prompt would hang its client."""
        reader = parser(dialect)
        if not reader.is_cli:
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
