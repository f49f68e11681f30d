"""AWS's binary event stream, in which Bedrock answers. botocore decodes its frames and checks their checksums.

A frame is a prelude (its length, that of its headers, and a checksum), the headers, a payload and a second checksum.
"""

import struct
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from importlib import import_module
from typing import Any
from zlib import crc32

from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import input_of
from turnwire.extras import needs_extra

CONTENT_TYPE = "application/vnd.amazon.eventstream"
PRELUDE = 12
_CHECKSUM = 4

Headers = Mapping[str, Any]


class Decoder:
    """Turns chunks of an event stream into its frames' headers and payloads, wherever the chunks split.

    botocore is given one whole frame at a time: it copies its buffer at each step, which would take quadratic time.
    """

    def __init__(self) -> None:
        self.offset = 0
        """Where the frame being read begins."""
        self.pending = bytearray()
        """The bytes from there on."""
        self._botocore, parser = _botocore()
        self._buffer = self._botocore.EventStreamBuffer()
        self._buffer._header_parser = parser  # Only a speed-up: should the name move, botocore's own is used.

    def feed(self, chunk: bytes, check_size: Callable[[int], None] | None = None) -> Iterator[tuple[Headers, bytes]]:
        """Give the frames that this chunk completes. Raises ValueError for a damaged one."""
        pending, buffer = self.pending, self._buffer
        pending += chunk
        while len(pending) >= PRELUDE:
            size = int.from_bytes(pending[:4])
            is_whole = PRELUDE + _CHECKSUM <= size <= len(pending)
            try:
                if is_whole:
                    buffer.add_data(bytes(pending[:size]))
                    frame = buffer.next()
                else:  # A damaged length must not be waited for.
                    probe = self._botocore.EventStreamBuffer()
                    probe.add_data(bytes(pending[:PRELUDE]))
                    next(probe, None)
            except (self._botocore.ParserError, struct.error, LookupError, ValueError) as error:
                raise ValueError(f"the frame is damaged ({error})") from error
            if check_size:
                check_size(size)
            if not is_whole:
                return
            yield frame.headers, frame.payload
            del pending[:size]
            self.offset += size


class _RememberedHeaders:
    """Parsing headers is most of botocore's work on a frame, and every delta has the same ones."""

    def __init__(self, parser: Callable[[], Any]) -> None:
        self.parse = lru_cache(maxsize=32)(lambda data: parser().parse(data))


@cache
def _botocore() -> tuple[Any, _RememberedHeaders]:
    with needs_extra("bedrock"):
        module = import_module("botocore.eventstream")
    return module, _RememberedHeaders(module.EventStreamHeaderParser)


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
