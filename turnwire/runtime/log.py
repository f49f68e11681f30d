"""The event log: its entries and their stored form, appending and paging, and the history that its turns add up to.

Values are stored as JSON in bytes, which keeps NUL whole on any database.
"""

import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.json import decode
from msgspec.structs import astuple, replace

from turnwire.blocks.events import Event, Json, ToolResult, from_dict
from turnwire.blocks.jsontext import MAX_DEPTH, encodable, too_deep
from turnwire.blocks.messages import Message
from turnwire.runtime import packing, sharing
from turnwire.runtime.refused import Refused
from turnwire.runtime.rows import (
    CallRow,
    Claim,
    SessionRow,
    Transaction,
    TurnRow,
    claim_lost,
    get_turn,
    require_claim,
    select,
)

_encoder = msgspec.json.Encoder()
_decode_lines = msgspec.json.Decoder(Event).decode_lines
_items = msgspec.json.Decoder(list[msgspec.Raw])


def encode(value: Any) -> bytes:
    try:
        return _encoder.encode(value)
    except UnicodeEncodeError:  # A user or a tool gave half a surrogate pair.
        return _encoder.encode(encodable(msgspec.to_builtins(value)))


def checked_json(value: object, what: str) -> bytes:
    """Encode what a caller gave, or refuse it."""
    try:
        text = encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise Refused("INVALID_INPUT", f"The {what} must be JSON: {error}.") from None
    if too_deep(value):
        raise Refused("INVALID_INPUT", f"The {what} must not nest deeper than {MAX_DEPTH} levels.")
    return text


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

    @property
    def continues(self) -> bool:
        """Whether this is the ending of an interrupted turn that a successor goes on with."""
        return self.ends_turn and b'"continues"' in self.lines and bool(decode(self.lines).get("continues"))

    def after(self, seq: int) -> "Batch":
        """The part of this batch that follows `seq`."""
        if seq < self.first_seq:
            return self
        return replace(self, first_seq=seq + 1, lines=self.lines.split(b"\n", seq + 1 - self.first_seq)[-1])


PAGE = 2000
PAGE_BYTES = 2**20
MAX_SEQ = 2**62
ADVANCE = "UPDATE turnwire_sessions SET last_seq = ?, updated = ? WHERE id = ?"
_SELECT = "SELECT turn, first_seq, last_seq, time, lines FROM turnwire_batches WHERE session = ? AND last_seq > ?"


class Append(NamedTuple):
    """One commit of a live turn: its newest events, then whatever else must be recorded with them."""

    claim: Claim
    after: int
    last_seq: int
    lines: bytes
    steps: Sequence[Callable[[Transaction, SessionRow], Awaitable[None]]]
    """Each must be safe to repeat."""

    def batch(self, time: float) -> Batch:
        return Batch(self.claim.turn, self.after + 1, self.last_seq, time, self.lines)

    async def commit(self, tx: Transaction, session: SessionRow) -> Batch | None:
        batch = await self.add(tx, session)
        await tx.execute(ADVANCE, session.last_seq, session.updated, session.id)
        return batch

    async def add(self, tx: Transaction, session: SessionRow) -> Batch | None:
        """Write the events and take the steps. The caller saves the session."""
        require_claim(session, self.claim)
        if session.last_seq < self.after:  # Nothing may follow a gap.
            raise claim_lost(self.claim)
        batch = None
        if self.after == session.last_seq < self.last_seq:  # Otherwise an earlier try has committed them.
            batch = await _extend(tx, session, self.batch(tx.now))
        session.updated = max(session.updated, tx.now)  # Even with no events, so that the loss of this commit shows.
        for step in self.steps:
            await step(tx, session)
        return batch


async def add(tx: Transaction, session: SessionRow, turn: str, events: Sequence[Event]) -> Batch:
    """Put events at the end of the log. The caller saves the session."""
    seq = session.last_seq
    return await _extend(tx, session, Batch(turn, seq + 1, seq + len(events), tx.now, encode_events(events)))


async def insert(tx: Transaction, session: str, batch: Batch) -> None:
    sql = "INSERT INTO turnwire_batches (session, turn, first_seq, last_seq, time, lines) VALUES (?, ?, ?, ?, ?, ?)"
    await tx.execute(sql, session, *astuple(batch))


async def page(tx: Transaction, session: str, after: int, through: int) -> list[Batch]:
    """The batches that hold the next `PAGE` entries, up to the one that reaches `PAGE_BYTES`.

    `through` is a seq at which some batch ends.
    """
    end = "(SELECT min(last_seq) FROM turnwire_batches WHERE session = ? AND last_seq >= ?)"
    # Both databases know a value's length without reading it. The limit keeps SQLite from merging the subqueries.
    sizes = (
        "SELECT last_seq, length(lines) AS size FROM turnwire_batches"
        f" WHERE session = ? AND last_seq > ? AND last_seq <= {end} ORDER BY last_seq LIMIT {PAGE}"
    )
    starts = f"SELECT last_seq, sum(size) OVER (ORDER BY last_seq) - size AS start FROM ({sizes}) AS sizes"
    last = f"(SELECT max(last_seq) FROM ({starts}) AS starts WHERE start < {PAGE_BYTES})"
    sql = f"{_SELECT} AND last_seq <= {last} ORDER BY last_seq"
    rows = await tx.fetch(sql, session, after, session, after, session, min(after + PAGE, through))
    batches = await _whole(tx, session, [batch for batch in _batches(rows) if batch.last_seq > after], PAGE_BYTES)
    return [batch.after(after) for batch in batches]


async def require_shown(tx: Transaction, session: str, shown: tuple[int, str, float] | None) -> None:
    """Refuse a reader whose last entry (its seq, turn and time) was lost in a failover, which reuses its seq."""
    if not shown:
        return
    seq, turn, time = shown
    rows = await tx.fetch(
        "SELECT (SELECT time FROM turnwire_batches WHERE session = s.id AND last_seq >= ? ORDER BY last_seq LIMIT 1)"
        " FROM turnwire_sessions s JOIN turnwire_turns t ON t.session = s.id AND t.id = s.root"
        " WHERE s.id = ? AND NOT deleting AND t.started <= ?",  # A session that was deleted and begun anew is younger.
        *(seq, session, time),
    )
    if not rows or rows[0][0] == time:
        return
    # It may have been packed.
    held = _batches(await tx.fetch(f"{_SELECT} ORDER BY last_seq LIMIT 1", session, seq - 1))
    if not any(batch.first_seq <= seq <= batch.last_seq and batch.time == time for batch in held):
        message = f"The database has lost entry {seq} of session {session!r} in a failover. Take a new snapshot."
        raise Refused("STALE_TURN", message, turn)


async def of_turn(tx: Transaction, turn: TurnRow) -> list[Batch]:
    sql = f"{_SELECT} AND last_seq <= ? AND turn = ? ORDER BY last_seq"
    rows = await tx.fetch(sql, turn.session, turn.first_seq - 1, turn.last_seq or MAX_SEQ, turn.id)
    return await _whole(tx, turn.session, _batches(rows))


async def calls(tx: Transaction, session: str, where: str, *args: object) -> list[CallRow]:
    """Select some of a session's calls, each with all of its result."""
    rows = await select(tx, CallRow, f"session = ? AND {where}", session, *args)
    owed = {(call.turn, call.block): call for call in rows if call.result == sharing.IN_LOG}
    for turn in {turn for turn, _ in owed}:
        for batch in await of_turn(tx, await get_turn(tx, session, turn)):
            for event in batch.events() if len(batch.lines) >= sharing.LONG_BYTES else ():
                if isinstance(event, ToolResult) and (call := owed.get((turn, event.block or ""))):
                    call.result = encode(event)
    restorer = sharing.Restorer(tx, session)
    for call in rows:
        if sharing.is_shared(call.result):  # As an import stores it.
            call.result = await restorer.whole(call.turn, call.result)
    return rows


async def pack(tx: Transaction, session: SessionRow, turn: TurnRow, after: int) -> int | None:
    """Put each run of small rows, in the next page of an ended turn, into one. Give the seq to go on after, if any."""
    rows = await tx.fetch(
        "SELECT first_seq, last_seq, time, CASE WHEN length(lines) <= ? THEN lines END FROM turnwire_batches"
        " WHERE session = ? AND last_seq > ? AND last_seq < ? AND turn = ? ORDER BY last_seq LIMIT ?",
        *(packing.SMALL_BYTES, session.id, after, turn.last_seq, turn.id, packing.MAX_ROWS),
    )
    if session.deleting:
        return None
    for run in packing.runs(rows):
        first_seq, (_, last_seq, time, _) = run[0][0], run[-1]
        sql = "DELETE FROM turnwire_batches WHERE session = ? AND last_seq >= ? AND last_seq <= ?"
        await tx.execute(sql, session.id, first_seq, last_seq)
        await insert(tx, session.id, Batch(turn.id, first_seq, last_seq, time, packing.packed(run)))
    return rows[-1][1] if len(rows) == packing.MAX_ROWS else None


def _batches(rows: Iterable[Sequence[Any]]) -> list[Batch]:
    """The commits that these rows hold."""
    return [Batch(turn, *commit) for turn, *row in rows for commit in packing.commits(row)]


async def _whole(tx: Transaction, session: str, batches: list[Batch], limit: float = math.inf) -> list[Batch]:
    """Put back the texts that the batches share with their turns' messages, and stop once those reach the limit."""
    restorer, size = sharing.Restorer(tx, session), 0
    for place, batch in enumerate(batches):
        if sharing.is_shared(batch.lines):
            batches[place] = replace(batch, lines=await restorer.whole(batch.turn, batch.lines))
            size += len(batches[place].lines)
            if size >= max(limit, len(restorer.messages) / 8):  # Each page reads the messages again, so few must do.
                return batches[: place + 1]
    return batches


async def _extend(tx: Transaction, session: SessionRow, batch: Batch) -> Batch:
    await insert(tx, session.id, batch)
    session.last_seq, session.updated = batch.last_seq, tx.now
    return batch


async def before(tx: Transaction, turn: TurnRow) -> list[Message]:
    """The history with which the turn began."""
    return joined([*await rows_before(tx, turn), (turn.position, turn.supplied)])


async def rows_before(tx: Transaction, turn: TurnRow) -> Sequence[Sequence[Any]]:
    """The parts of the history that the turns before this one held when it began, for `joined`."""
    return await _rows_from(tx, turn, turn.history_seq)


async def rows_since(tx: Transaction, turn: TurnRow, since: str | None, ended: float | None) -> list[Sequence[Any]]:
    """The parts that lead from the history after turn `since` to the one that this turn began with, if any do."""
    sql = (
        "SELECT first_seq FROM turnwire_turns WHERE session = ? AND id = ? AND ended = ? AND first_seq >= ?"
        " AND replaced IS NULL"
    )
    for (first_seq,) in await tx.fetch(sql, turn.session, since, ended, turn.history_seq):
        return [*await _rows_from(tx, turn, first_seq + 1), (turn.position, turn.supplied)]
    return []


async def _rows_from(tx: Transaction, turn: TurnRow, seq: int) -> Sequence[Sequence[Any]]:
    return await tx.fetch(
        "SELECT position, supplied, messages FROM turnwire_turns WHERE session = ? AND first_seq >= ?"
        " AND first_seq < ? AND (replaced IS NULL OR replaced > ?) ORDER BY first_seq",
        *(turn.session, seq, turn.first_seq, turn.first_seq),
    )


async def between(tx: Transaction, session: SessionRow, start: int, stop: int) -> list[Message]:
    """`history[start:stop]` of the settled history. The cost grows only with the distance from its end."""
    if start >= stop:
        return []
    first = (
        "(SELECT first_seq FROM turnwire_turns WHERE session = ? AND first_seq >= ? AND position <= ?"
        " AND replaced IS NULL ORDER BY first_seq DESC LIMIT 1)"
    )
    rows = await tx.fetch(
        "SELECT position, supplied, CASE WHEN phase = 'settled' THEN messages END FROM turnwire_turns"
        f" WHERE session = ? AND first_seq >= {first} AND position < ? AND replaced IS NULL ORDER BY first_seq",
        session.id,
        session.id,
        session.history_seq,
        start,
        stop,
    )
    return joined(rows, rows[0][0])[start - rows[0][0] : stop - rows[0][0]]


def joined(rows: Iterable[Sequence[Any]], offset: int = 0, onto: Iterable[Message] = ()) -> list[Message]:
    """The history from position `offset`, out of each turn's position and its arrays of messages."""
    messages = list(onto)
    for position, *arrays in rows:
        messages[position - offset :] = [message for array in arrays if array for message in decode(array)]
    return messages
