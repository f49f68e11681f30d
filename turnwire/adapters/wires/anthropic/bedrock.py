"""Bedrock's binary event stream, unwrapped into the server-sent events that Anthropic's own API sends."""

from base64 import b64decode
from collections.abc import AsyncIterator

import msgspec

from turnwire.adapters.parsing.eventstream import Decoder, Headers, error_in, name_of
from turnwire.blocks.jsontext import decode
from turnwire.classification.failure import ProviderError, provider_failure


async def as_sse(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    decoder = Decoder()
    async for chunk in chunks:
        events = bytearray()
        try:
            for headers, payload in decoder.feed(chunk):
                events += b"data: " + payload_of(headers, payload).replace(b"\n", b"\ndata: ") + b"\n\n"
        except (ValueError, KeyError, TypeError) as error:
            yield bytes(events)
            fault = f"Bedrock's frame at byte {decoder.offset:,} cannot be read: {error}"
            raise ProviderError(provider_failure("PROVIDER_PROTOCOL", fault)) from error
        yield bytes(events)
    if decoder.pending:
        fault = f"The stream stopped inside Bedrock's frame at byte {decoder.offset:,}."
        raise ProviderError(provider_failure("PROVIDER_STREAM_CUT", fault))


def payload_of(headers: Headers, payload: bytes) -> bytes:
    """The JSON of the model's own frame, or of the error, that one of Bedrock's frames holds."""
    if error := error_in(headers, payload):
        return msgspec.json.encode({"type": "error", "error": error})
    if name_of(headers) == "chunk":
        return b64decode(decode(payload)["bytes"])
    return msgspec.json.encode({"type": name_of(headers), "payload": payload.decode()})
