"""Values as they are stored: JSON in bytes, which keeps NUL whole on any database."""

from collections.abc import Sequence
from typing import Any

import msgspec

from turnwire.blocks.events import Event, Json
from turnwire.blocks.jsontext import mend

_encoder = msgspec.json.Encoder()
_items = msgspec.json.Decoder(list[msgspec.Raw])


def encode(value: Any) -> bytes:
    try:
        return _encoder.encode(value)
    except UnicodeEncodeError:  # A user or a tool gave half a surrogate pair.
        return _encoder.encode(mend(msgspec.to_builtins(value)))


def encode_events(events: Sequence[Event | Json]) -> bytes:
    """One event a line."""
    try:
        return _encoder.encode_lines(events)
    except UnicodeEncodeError:
        return b"".join(encode(event) + b"\n" for event in events)


def count(array: bytes) -> int:
    """The length of a JSON array, whose items stay undecoded."""
    return len(_items.decode(array))
