"""AWS's binary event stream, in which Bedrock answers. botocore decodes its frames.

A frame is a prelude (its length, that of its headers, and a checksum), the headers, a payload and a second checksum.
"""

import struct
from collections.abc import Iterator, Mapping
from importlib import import_module
from math import inf
from typing import Any
from zlib import crc32

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import input_of
from turnwire.extras import needs_extra

CONTENT_TYPE = "application/vnd.amazon.eventstream"
PRELUDE = 12
_CHECKSUM = 4
_MAX_KNOWN = 32
_prelude, _checksum = struct.Struct(">III").unpack_from, struct.Struct(">I").unpack_from

Headers = Mapping[str, Any]


class Decoder:
    """Turns chunks of an event stream into its frames' headers and payloads, wherever the chunks split.

    botocore decodes each frame whose headers are new, and names any fault. Every delta has the same headers, so for
    those the checksums are enough, which takes a third of the time.
    """

    def __init__(self, max_frame: float = inf) -> None:
        self.offset = 0
        """Where the frame being read begins."""
        self.pending = bytearray()
        """The start of a frame that is not whole yet."""
        self._needed = PRELUDE
        self._max_frame = max_frame
        self._known: dict[bytes, Headers] = {}
        with needs_extra("bedrock"):
            self._botocore = import_module("botocore.eventstream")

    def feed(self, chunk: bytes) -> Iterator[tuple[Headers, bytes]]:
        """Give the frames that this chunk completes. Raises ValueError for one that is damaged or too large."""
        if self.pending:
            self.pending += chunk
            if len(self.pending) < self._needed:
                return
            chunk = bytes(self.pending)
        start, length, self._needed = 0, len(chunk), PRELUDE
        while length - start >= PRELUDE:
            size, headers_size, checksum = _prelude(chunk, start)
            end, payload_start = start + size, start + PRELUDE + headers_size
            if crc32(chunk[start : start + 8]) != checksum or payload_start + _CHECKSUM > end:
                raise ValueError("the frame's prelude is damaged")
            if size > self._max_frame:
                raise ValueError(f"a frame is larger than the limit of {self._max_frame:,} bytes")
            if end > length:
                self._needed = size
                break
            headers = self._known.get(spelled := chunk[start + PRELUDE : payload_start])
            if headers is None or crc32(chunk[start : end - _CHECKSUM]) != _checksum(chunk, end - _CHECKSUM)[0]:
                headers = self._decode(chunk[start:end], spelled)
            yield headers, chunk[payload_start : end - _CHECKSUM]
            self.offset += size
            start = end
        self.pending[:] = chunk[start:]

    def _decode(self, frame: bytes, spelled: bytes) -> Headers:
        buffer = self._botocore.EventStreamBuffer()
        buffer.add_data(frame)
        try:
            headers: Headers = buffer.next().headers
        except (self._botocore.ParserError, struct.error, LookupError, ValueError) as error:
            raise ValueError(f"the frame is damaged ({error})") from error
        if len(self._known) < _MAX_KNOWN:
            self._known[spelled] = headers
        return headers


def error_in(headers: Headers, payload: bytes) -> Json | None:
    """The error that a frame reports, with its name as `type`, or None for an ordinary event."""
    match headers.get(":message-type"):
        case "exception":
            text = payload.decode(errors="replace")
            fields = input_of(text, "complete")
            return (fields if isinstance(fields, dict) else {"message": text}) | {"type": name_of(headers)}
        case "error":
            return {"type": name_of(headers), "message": str(headers.get(":error-message", ""))}
    return None


def name_of(headers: Headers) -> str:
    """The name of a frame's event or error."""
    return str(headers.get(":event-type") or headers.get(":exception-type") or headers.get(":error-code") or "")


def is_event_stream(head: bytes | bytearray) -> bool:
    """Whether a body that begins so is in this framing. A frame is under 32 MiB, and no text has such bytes."""
    return head[:1] in (b"\0", b"\1")


def spans(body: bytes) -> Iterator[tuple[int, int]]:
    """Where each frame of a whole body begins and ends. From a damaged prelude on, the rest counts as one."""
    start = 0
    while start < len(body):
        size = int.from_bytes(body[start : start + 4])
        is_frame = size >= PRELUDE + _CHECKSUM and is_sound(body[start : start + PRELUDE])
        end = min(start + size, len(body)) if is_frame else len(body)
        yield start, end
        start = end


def split(body: bytes) -> list[bytes]:
    """A whole body's frames. There are none if it is in another framing."""
    return [body[start:end] for start, end in spans(body)] if is_event_stream(body) else []


def payload_span(body: bytes, start: int, end: int) -> tuple[int, int]:
    """Where the payload lies in one of the `spans`. In what is not a whole frame, it may be cut or missing."""
    size, headers = int.from_bytes(body[start : start + 4]), int.from_bytes(body[start + 4 : start + 8])
    last = min(start + max(size - _CHECKSUM, 0), end)
    return min(start + PRELUDE + headers, last), last


def sealed(data: bytes) -> bytes:
    """The bytes, with their checksum after them."""
    return data + crc32(data).to_bytes(_CHECKSUM)


def framed(headers: bytes, payload: bytes) -> bytes:
    """One frame, of headers that are encoded already."""
    size = PRELUDE + len(headers) + len(payload) + _CHECKSUM
    return sealed(sealed(struct.pack(">II", size, len(headers))) + headers + payload)


def is_sound(data: bytes) -> bool:
    """Whether a frame, or a prelude, ends in its own checksum."""
    return sealed(data[:-_CHECKSUM]) == data


def resealed(body: bytes, edited: bytes) -> bytes:
    """A body that was edited in place, as to blank a key, with new checksums for the frames that were sound before."""
    if edited == body or not is_event_stream(body):
        return edited
    return b"".join(
        sealed(edited[start : end - _CHECKSUM]) if is_sound(body[start:end]) else edited[start:end]
        for start, end in spans(body)
    )
