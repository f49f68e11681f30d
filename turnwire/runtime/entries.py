"""The log as readers get it: entries, in the batches in which they were committed."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from turnwire.blocks.events import Event, Json, from_lines
from turnwire.blocks.jsontext import mend

# Values as they are stored: JSON in bytes, which keeps NUL whole on any database.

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


class Entry(Struct, frozen=True):
    seq: int
    """Counts from 1 in each session, with no gap."""
    turn: str
    event: Event
    time: float
    """When it was committed, in seconds since 1970."""


class Batch(Struct, frozen=True, gc=False):
    """Consecutive entries of one turn, still encoded."""

    turn: str
    first_seq: int
    last_seq: int
    time: float
    lines: bytes
    """The JSON of each event, followed by a newline."""

    def events(self) -> list[Event]:
        return from_lines(self.lines)

    def entries(self) -> list[Entry]:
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
        """A `turn.end` is always stored alone."""
        return self.lines.startswith(b'{"type":"turn.end"')

    def after(self, seq: int) -> "Batch":
        """The part of this batch that follows `seq`."""
        if seq < self.first_seq:
            return self
        return replace(self, first_seq=seq + 1, lines=self.lines.split(b"\n", seq + 1 - self.first_seq)[-1])
