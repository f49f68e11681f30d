"""A capture is the bytes of one stream, with what the file around them said."""

import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from turnwire.adapters.parsing.eventstream import resealed
from turnwire.classification.redaction import redact_text

MAX_SIZE = 256 * 1024 * 1024
HEAD = 1024 * 1024
"""The bytes within which a body has to show what it is."""
SNIFFED = 16 * 1024
"""The same, for a file."""
GZIP = b"\x1f\x8b"
_CHUNK_SIZE = re.compile(rb"(?:\r?\n)?([0-9a-fA-F]{1,15})(?:;[^\r\n]*)?\r?\n")


class BadInput(ValueError):
    """There is no stream to inspect. A fault inside a stream is a finding instead."""


@dataclass(kw_only=True)
class Capture:
    source: str
    body: bytes
    first_line: int = 1
    first_offset: int = 0
    relative_to: str | None = None
    """What lines and offsets count from, where that cannot be the user's file."""
    request: str | None = None
    wants_stream: bool = True
    """False where the request is known to have asked for a whole reply."""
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

    @property
    def refused(self) -> bool:
        return self.status is not None and self.status >= 300


def unwrap(capture: Capture, secrets: Sequence[str] = ()) -> Capture:
    """Undo what HTTP did to the body, and blank the keys that it quotes back."""
    sent = capture.body
    # The header alone proves nothing: most tools keep it after they have joined the chunks.
    if "chunked" in capture.headers.get("transfer-encoding", "") and _CHUNK_SIZE.match(sent):
        capture.body = _join_chunks(sent)
    encoding = capture.headers.get("content-encoding", "")
    if capture.body.startswith(GZIP) or (encoding == "deflate" and capture.body.startswith(b"\x78")):
        capture.body = inflate(capture.body, capture.source)
    elif encoding in ("br", "zstd") and "\ufffd" in capture.body[:64].decode(errors="replace")[:-1]:
        capture.body = b""
        capture.unreadable = f"The body is compressed with {encoding}. Capture it again with Accept-Encoding: gzip."
    if capture.body is not sent:
        capture.first_line, capture.first_offset, capture.relative_to = 1, 0, "the decoded body"
    masked = capture.body
    for secret in secrets:  # The same length, so that nothing moves.
        masked = masked.replace(secret.encode(), b"*" * len(secret.encode()))
    capture.body = resealed(capture.body, masked)
    if capture.refused:
        capture.body = redact_text(capture.body.decode(errors="replace")).encode()
    return capture


def inflate(data: bytes, source: str) -> bytes:
    """What gzip or zlib data holds. Data that was cut gives what arrived."""
    whole = bytearray()
    while data.strip(b"\r\n\0"):  # A server may compress each write as a member of its own.
        member = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32)
        try:
            whole += member.decompress(data, MAX_SIZE + 1 - len(whole))
        except zlib.error as error:
            raise BadInput(f"{source} holds compressed data that is damaged ({error}).") from error
        check_size(len(whole), source)
        data = member.unused_data
    return bytes(whole)


def check_size(size: int, source: str) -> None:
    if size > MAX_SIZE:
        raise BadInput(f"{source} holds more than the limit of {MAX_SIZE >> 20} MiB.")


def _join_chunks(data: bytes) -> bytes:
    chunks, at = [], 0
    while (head := _CHUNK_SIZE.match(data, at)) and (size := int(head[1], 16)):
        at = head.end() + size
        chunks.append(data[head.end() : at])
    return b"".join(chunks)
