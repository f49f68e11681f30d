"""Bedrock's binary event stream, unwrapped into the server-sent events that Anthropic's own API sends."""

from base64 import b64decode
from collections.abc import AsyncIterator, Mapping
from importlib import import_module

import msgspec

from turnwire.blocks.jsontext import decode
from turnwire.classification.failure import ProviderError, provider_failure

PIECE = 4096
"""botocore copies the rest of its buffer after each frame, so a large chunk would cost its length squared."""


async def as_sse(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    eventstream = import_module("botocore.eventstream")
    frames = eventstream.EventStreamBuffer()
    received = whole = 0
    async for chunk in chunks:
        received += len(chunk)
        events = bytearray()
        try:
            for start in range(0, len(chunk), PIECE):
                frames.add_data(chunk[start : start + PIECE])
                for frame in frames:
                    events += _event(frame.headers, frame.payload)
                    whole += frame.prelude.total_length
        except (eventstream.ParserError, ValueError, KeyError, TypeError) as error:
            yield bytes(events)
            fault = f"Bedrock's frame at byte {whole:,} cannot be read: {error}"
            raise ProviderError(provider_failure("PROVIDER_PROTOCOL", fault)) from error
        yield bytes(events)
    if whole < received:
        fault = f"The stream stopped inside Bedrock's frame at byte {whole:,}."
        raise ProviderError(provider_failure("PROVIDER_STREAM_CUT", fault))


def _event(headers: Mapping[str, str], payload: bytes) -> bytes:
    match headers.get(":message-type"):
        case "exception":
            body = decode(payload)
            data = _error(headers[":exception-type"], body.get("message") or body.get("Message") or payload.decode())
        case "error":
            data = _error(headers[":error-code"], headers.get(":error-message", ""))
        case _ if headers.get(":event-type") == "chunk":
            data = b64decode(decode(payload)["bytes"])
        case _:
            data = msgspec.json.encode({"type": headers.get(":event-type"), "payload": payload.decode()})
    return b"data: " + data.replace(b"\n", b"\ndata: ") + b"\n\n"


def _error(kind: str, message: str) -> bytes:
    return msgspec.json.encode({"type": "error", "error": {"type": kind, "message": message}})
