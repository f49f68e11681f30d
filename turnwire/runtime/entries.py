"""The log's entries, and the batches in which they are committed.

Values are stored as JSON in bytes, which keeps NUL whole on any database.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from turnwire.blocks.events import Event, Json, from_dict
from turnwire.blocks.jsontext import mend

_encoder = msgspec.json.Encoder()
_decode_lines = msgspec.json.Decoder(Event).decode_lines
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


def from_lines(lines: bytes) -> list[Event]:
    """Read JSON text with one event a line. An event of an unknown type is read as `native`."""
    try:
        return _decode_lines(lines)
    except msgspec.ValidationError:
        return [from_dict(data) for data in msgspec.json.Decoder().decode_lines(lines)]


def count(array: bytes) -> int:
    """The length of a JSON array, whose items stay undecoded."""
    return len(_items.decode(array))


class Entry(Struct, frozen=True):
    """One event in a session's log, with its place there."""

    seq: int
    """Counts from 1 in each session, with no gap."""
    turn: str
    event: Event
    time: float
    """When it was committed, in seconds since 1970."""


class Batch(Struct, frozen=True, gc=False):
    """Holds consecutive entries of one turn, still encoded, so that they can be passed on cheaply."""

    turn: str
    first_seq: int
    last_seq: int
    time: float
    lines: bytes
    """The JSON of each event, followed by a newline."""

    def events(self) -> list[Event]:
        """Decode its events."""
        return from_lines(self.lines)

    def entries(self) -> list[Entry]:
        """Decode its entries."""
        return [Entry(seq, self.turn, event, self.time) for seq, event in enumerate(self.events(), self.first_seq)]

    def encoded(self) -> list[tuple[int, bytes]]:
        """Each entry's seq, and its JSON as `{seq, turn, event}`. No event is decoded."""
        turn = encode(self.turn)
        return [
            (seq, b'{"seq":%d,"turn":%b,"event":%b}' % (seq, turn, line))
            for seq, line in enumerate(self.lines.splitlines(), self.first_seq)
        ]

    @property
    def ends_turn(self) -> bool:
        """Whether this is a turn's `turn.end`, which is always stored alone."""
        return self.lines.startswith(b'{"type":"turn.end"')

    def after(self, seq: int) -> "Batch":
        """The part of this batch that follows `seq`."""
        if seq < self.first_seq:
            return self
        return replace(self, first_seq=seq + 1, lines=self.lines.split(b"\n", seq + 1 - self.first_seq)[-1])
