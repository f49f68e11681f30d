"""Undoes what was done to a body on its way: HTTP's chunks, compression, and Bedrock's frames."""

import re
import sys
import zlib
from collections.abc import Sequence
from importlib import import_module

from turnwire.adapters.parsing import eventstream
from turnwire.adapters.wires.anthropic.bedrock import payload_of
from turnwire.classification.failure import provider_failure
from turnwire.classification.redaction import redact_text
from turnwire.recording.capture import MAX_SIZE, BadInput, Capture, check_size

_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_CHUNK_SIZE = re.compile(rb"(?:\r?\n)?([0-9a-fA-F]{1,15})(?:;[^\r\n]*)?\r?\n")
_BEDROCK_CHUNK = b":event-type\x07\x00\x05chunk"
_BEDROCK_FIGURES = re.compile(rb'\{"amazon-bedrock-invocationMetrics":\{[^{}]*\}\}')  # They are no model's frame.
_MANGLED = "\ufffd".encode()


def unwrap(capture: Capture, secrets: Sequence[str] = ()) -> Capture:
    """Undo what HTTP did to the body, and blank the keys that it quotes back."""
    sent = capture.body
    # The header alone proves nothing: most tools keep it after they have joined the chunks.
    if "chunked" in capture.headers.get("transfer-encoding", "") and _CHUNK_SIZE.match(sent):
        capture.body = join_chunks(sent)
    encoding = capture.headers.get("content-encoding", "").lower()
    if encoding not in ("", "identity") and _MANGLED in capture.body[:32]:
        capture.body = b""
        capture.unreadable = f"The body is compressed with {encoding}, and was damaged by being saved as text."
    try:
        capture.body = decompressed(capture.body, capture.source, encoding)
    except _Damaged as error:  # The file's other responses can still be read.
        capture.body, capture.unreadable = b"", str(error)
    if capture.body is not sent:
        capture.first_line, capture.first_offset, capture.relative_to = 1, 0, "the decoded body"
    unframe(capture)
    masked = capture.body
    for secret in secrets:  # The same length, so that nothing moves.
        masked = masked.replace(secret.encode(), b"*" * len(secret.encode()))
    capture.body = eventstream.resealed(capture.body, masked)
    if capture.refused:
        capture.body = redact_text(capture.body.decode(errors="replace")).encode()
    return capture


def unframe(capture: Capture) -> Capture:
    """Take a model's own frames out of those in which Bedrock's InvokeModel wraps them. Other bodies stay."""
    if not (eventstream.is_event_stream(capture.body) and _BEDROCK_CHUNK in capture.body[:256]):
        return capture
    lines = []
    try:
        decoder = eventstream.Decoder()
    except ImportError as error:
        raise BadInput(f"{capture.source} holds Bedrock's frames. {error}") from error
    try:
        for headers, payload in decoder.feed(capture.body):
            frame = b" ".join(payload_of(headers, payload).splitlines())
            lines.append(b"\n" if _BEDROCK_FIGURES.match(frame) else b"data: %b\n" % frame)
        if decoder.pending:
            capture.damage = provider_failure("PROVIDER_STREAM_CUT", "The stream stopped inside Bedrock's last frame.")
    except (ValueError, KeyError, TypeError) as error:
        fault = f"Bedrock's frame number {len(lines) + 1:,} cannot be read: {error}."
        capture.damage = provider_failure("PROVIDER_PROTOCOL", fault)
    capture.body, capture.first_line, capture.first_offset, capture.is_reframed = b"".join(lines), 1, 0, True
    capture.relative_to = "Bedrock's frames once they are decoded, with one a line"
    return capture


def decompressed(data: bytes, source: str, encoding: str = "") -> bytes:
    """Give what gzip, zlib, Zstandard or Brotli data holds, and other data as it is. Cut data gives what arrived.

    `encoding` is needed for zlib and Brotli, which have no mark. Many tools keep it after they have decompressed.
    """
    if data.startswith((_GZIP, _ZSTD)) or (encoding == "deflate" and data.startswith(b"\x78")):
        return _members(data, source)
    return _brotli(data, source) if encoding == "br" and not _is_plain(data) else data


class _Damaged(BadInput):
    def __init__(self, source: str, error: Exception) -> None:
        super().__init__(f"{source} holds compressed data that is damaged ({error}).")


def _members(data: bytes, source: str) -> bytes:
    """A server may compress each write by itself."""
    is_zstd = data.startswith(_ZSTD)
    zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd") if is_zstd else None
    whole, fault = bytearray(), zstd.ZstdError if zstd else zlib.error
    while data.strip(b"\r\n\0"):
        member = zstd.ZstdDecompressor() if zstd else zlib.decompressobj(wbits=zlib.MAX_WBITS | 32)
        try:
            whole += member.decompress(data, MAX_SIZE + 1 - len(whole))
        except fault as error:
            raise _Damaged(source, error) from error
        check_size(len(whole), source)
        data = member.unused_data
    return bytes(whole)


def _brotli(data: bytes, source: str) -> bytes:
    brotli = import_module("brotli")
    try:
        whole: bytes = brotli.Decompressor().process(data, output_buffer_limit=MAX_SIZE + 1)
    except brotli.error as error:
        raise _Damaged(source, error) from error
    check_size(len(whole), source)
    return whole


def _is_plain(data: bytes) -> bool:
    """Brotli may leave a short text as it is, behind a few bytes that are no text."""
    is_text = not re.search("[\0-\x08\x0b\x0c\x0e-\x1f\ufffd]", data[:64].decode(errors="replace")[:-1])
    return is_text or eventstream.is_sound(data[: eventstream.PRELUDE])


def join_chunks(data: bytes) -> bytes:
    chunks, at = [], 0
    while (head := _CHUNK_SIZE.match(data, at)) and (size := int(head[1], 16)):
        at = head.end() + size
        chunks.append(data[head.end() : at])
    return b"".join(chunks)
