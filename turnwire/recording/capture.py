"""A capture is the bytes of one stream, with what the file around them said."""

import re
from bisect import bisect_right
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import msgspec

from turnwire.adapters.registry import detect
from turnwire.adapters.wire import Wire
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import decode, input_of
from turnwire.classification.failure import Failure, provider_failure
from turnwire.classification.http import classify_http

MAX_SIZE = 256 * 1024 * 1024
HEAD = 1024 * 1024
"""The bytes within which a body has to show what it is."""
SNIFFED = 16 * 1024
"""The same, for a file."""
LINE = re.compile(rb"(?:\xef\xbb\xbf)?[\r\n]*+((?:\{\r?\n(?>[ \t][^\n]*+\n)++(?=\}))?[^\n]++)[\r\n]*+")
"""A line, or an object that `jq` has indented."""
_SHORT = 200


class BadInput(ValueError):
    """There is no stream to read. A fault inside a stream is a finding instead."""


class SentRequest(NamedTuple):
    """The request that a capture answers. Any part of it may hold one of its `secrets`."""

    url: str
    headers: Mapping[str, str]
    body: bytes
    secrets: Sequence[str] = ()


@dataclass(kw_only=True)
class Capture:
    source: str
    body: bytes
    wire: Wire | None = None
    """How to read it, where the kind of file decides that."""
    first_line: int = 1
    first_offset: int = 0
    gaps: Sequence[tuple[int, int]] = ()
    """Places in the body, each with how many of the file's bytes were left out before it."""
    relative_to: str | None = None
    """What lines and offsets count from, where that cannot be the user's file."""
    is_reframed: bool = False
    """Its frames were taken out of something else, so what lies between them says nothing of the server."""
    request: str | None = None
    sent: SentRequest | None = field(default=None, repr=False)
    wants_stream: bool | None = True
    """Whether the request asked for a stream. None if nothing says."""
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The response's, in lower case. They may hold cookies, so they are never shown."""
    reads: Sequence[tuple[float, int]] = ()
    """The second at which each read came, and its number of bytes."""
    seconds: float | None = None
    exit_code: int | None = None
    dropped: bool = False
    running: bool = False
    """More may come, so a missing ending is no fault."""
    unreadable: str | None = None
    """Why the body could not be had."""
    damage: Failure | None = None
    """Why only a part of it could."""
    passed_over: Sequence[str] = ()
    """The exchanges beside it in its archive that may have been with a model, but hold no reply that can be read."""

    @property
    def refused(self) -> bool:
        return self.status is not None and self.status >= 300

    @property
    def failure(self) -> Failure | None:
        """Why there is nothing to parse."""
        if self.refused:
            return classify_http(self.status or 0, self.headers, self.body)
        return provider_failure("PROVIDER_PROTOCOL", self.unreadable) if self.unreadable else None

    def dialect(self) -> str | None:
        """Tell the dialect. In a whole reply the outer keys come first: what they hold may be long, or in another."""
        if self.wire or self.refused:
            return self.wire.dialect if self.wire else None
        text = self.body.removeprefix(BOM_UTF8)
        try:
            fields = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        except (ValueError, RecursionError):
            fields = {}
        outer = {key: raw if len(raw) < _SHORT and bytes(raw)[:1] not in b"{[" else "" for key, raw in fields.items()}
        return detect(msgspec.json.encode(outer)) or detect(text[:HEAD].lstrip())

    def in_file(self, offset: int) -> int:
        """Give the place in the file of one of the body's bytes."""
        passed = bisect_right(self.gaps, (offset, MAX_SIZE))
        return self.first_offset + offset + (self.gaps[passed - 1][1] if passed else 0)


def excerpted(data: bytes, spans: Iterable[tuple[int, int]], source: str) -> Capture:
    """Capture these stretches of a file. Each stays on its own line, and the other lines become blank."""
    body, gaps, taken = bytearray(), [], 0
    for start, end in spans:
        body += b"\n" * data.count(b"\n", taken, start)
        gaps.append((len(body), start - len(body)))
        body += data[start:end]
        taken = end
    body += b"\n" * (data.find(b"\n", taken) >= 0)
    return Capture(source=source, body=bytes(body), gaps=gaps, is_reframed=True)


def divided(capture: Capture, starts: Sequence[int], noun: str) -> list[Capture]:
    """Cut a capture before each of these offsets. The pieces are numbered, and keep their places in the file."""
    if not starts:
        return [capture]
    body, gaps, line, pieces = capture.body, capture.gaps, capture.first_line, []
    for number, (start, end) in enumerate(pairwise([0, *starts, len(body)]), 1):
        near = gaps[max(bisect_right(gaps, (start, MAX_SIZE)) - 1, 0) : bisect_right(gaps, (end, MAX_SIZE))]
        piece = Capture(
            source=f"{capture.source}, {noun} {number}",
            body=body[start:end],
            wire=capture.wire,
            first_line=line,
            first_offset=capture.first_offset + start,
            gaps=[(at - start, left_out) for at, left_out in near],
            relative_to=capture.relative_to,
            is_reframed=capture.is_reframed,
        )
        pieces.append(piece)
        line += body.count(b"\n", start, end)
    return pieces


def objects_in(data: bytes) -> Iterator[tuple[re.Match[bytes], Json]]:
    """Each `LINE`, with the object that it holds, or else an empty one."""
    for line in LINE.finditer(data):
        try:
            value = decode(line[1])
        except (ValueError, RecursionError):
            value = input_of(line[1].decode(errors="replace"), "cut")
        yield line, value if isinstance(value, dict) else {}


def on_one_line(frame: re.Match[bytes]) -> bytes:
    """A match of `LINE` as a CLI would have printed it. It has the same length, so that byte counts hold."""
    return frame[0].replace(frame[1], frame[1].replace(b"\n", b" ")) if b"\n" in frame[1] else frame[0]


def unindented(body: bytes) -> bytes:
    """JSON lines, with each indented object back on one."""
    return LINE.sub(on_one_line, body) if is_indented(body) else body


def is_indented(body: bytes) -> bool:
    return body.find(b"{\n", 0, HEAD) >= 0 or body.find(b"{\r\n", 0, HEAD) >= 0


def check_size(size: int, source: str) -> None:
    if size > MAX_SIZE:
        raise BadInput(f"{source} holds more than the limit of {MAX_SIZE >> 20} MiB.")
