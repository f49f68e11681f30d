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
                events += _event(headers, payload)
        except (ValueError, KeyError, TypeError) as error:
            yield bytes(events)
            fault = f"Bedrock's frame at byte {decoder.offset:,} cannot be read: {error}"
            raise ProviderError(provider_failure("PROVIDER_PROTOCOL", fault)) from error
        yield bytes(events)
    if decoder.pending:
        fault = f"The stream stopped inside Bedrock's frame at byte {decoder.offset:,}."
        raise ProviderError(provider_failure("PROVIDER_STREAM_CUT", fault))


def _event(headers: Headers, payload: bytes) -> bytes:
    if error := error_in(headers, payload):
        data = msgspec.json.encode({"type": "error", "error": error})
    elif name_of(headers) == "chunk":
        data = b64decode(decode(payload)["bytes"])
    else:
        data = msgspec.json.encode({"type": name_of(headers), "payload": payload.decode()})
    return b"data: " + data.replace(b"\n", b"\ndata: ") + b"\n\n"
