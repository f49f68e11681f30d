"""Recordings: bytes that a provider really sent, with the sidecar that `turnwire record` writes beside them."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from turnwire.adapters.dialects import detect
from turnwire.testing.parts import Cue
from turnwire.testing.script import Head, Script
from turnwire.testing.steps import End, Pause, Send, Step

SIDECAR_SUFFIX = ".timing.json"
_SSE_FIELD = re.compile(rb"^(?:data|event):", re.MULTILINE)
_SSE_FRAME = re.compile(rb".*?(?:\r?\n\r?\n|\r\r)|.+", re.DOTALL)
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")


class Sidecar(msgspec.Struct, omit_defaults=True):
    """What the bytes of a recording do not say."""

    chunks: list[tuple[float, int]] = []
    """For each read: the seconds since the request or the program's start, and the number of bytes."""
    status: int | None = None
    headers: dict[str, str] = {}
    exit_code: int | None = None
    """Negative for a signal."""
    dropped: bool = False
    """The upstream connection broke before the response had ended."""


def sidecar_path(recording: Path) -> Path:
    return recording.with_name(recording.name + SIDECAR_SUFFIX)


def read_sidecar(recording: Path) -> Sidecar | None:
    path = sidecar_path(recording)
    if not path.exists():
        return None
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=Sidecar)
    except ValueError as error:
        raise ValueError(f"{path} is not a timing sidecar: {error}") from error


class Recording(Script):
    """A file or bytes, played as they are. With `timed`, at the pace that its sidecar records."""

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
        return self._dialect or detect(self.body)

    def head(self, cue: Cue) -> Head:
        types = {b"<": "text/html", b"{": "application/json", b"[": "application/json"}
        content_type = types.get(self.body.lstrip()[:1], "text/event-stream")
        return Head(self.sidecar.status or 200, {"content-type": content_type} | self.sidecar.headers)

    def frames(self, cue: Cue) -> Iterable[Step]:
        frames = (_SSE_FRAME if _SSE_FIELD.search(self.body) else _LINE).findall(self.body)
        yield from self._paced(frames) if self._timed else map(Send, frames)
        code = self.sidecar.exit_code or 0
        if code or self.sidecar.dropped:
            yield End(code, abrupt=code < 0 or self.sidecar.dropped)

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
