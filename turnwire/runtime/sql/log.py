"""The event log, with a row for each batch of events, and the history, of which each turn's row holds its part."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.json import decode
from msgspec.structs import astuple

from turnwire.blocks.events import Event
from turnwire.blocks.messages import Message
from turnwire.runtime.database import Writing
from turnwire.runtime.entries import Batch, encode_events
from turnwire.runtime.refused import Refused
from turnwire.runtime.rows import Claim, SessionRow, Transaction, TurnRow, claim_lost, require_claim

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
    steps: Sequence[Writing[None]]
    """Each must be safe to repeat."""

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
            batch = Batch(self.claim.turn, self.after + 1, self.last_seq, tx.now, self.lines)
            await _extend(tx, session, batch)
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
    return [Batch(*row).after(after) for row in rows]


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
    if rows and rows[0][0] != time:
        message = f"The database has lost entry {seq} of session {session!r} in a failover. Take a new snapshot."
        raise Refused("STALE_TURN", message, turn)


async def of_turn(tx: Transaction, turn: TurnRow) -> list[Batch]:
    sql = f"{_SELECT} AND last_seq <= ? AND turn = ? ORDER BY last_seq"
    rows = await tx.fetch(sql, turn.session, turn.first_seq - 1, turn.last_seq or MAX_SEQ, turn.id)
    return [Batch(*row) for row in rows]


async def _extend(tx: Transaction, session: SessionRow, batch: Batch) -> Batch:
    await insert(tx, session.id, batch)
    session.last_seq, session.updated = batch.last_seq, tx.now
    return batch


async def before(tx: Transaction, turn: TurnRow) -> list[Message]:
    """The history with which the turn began."""
    rows = await tx.fetch(
        "SELECT supplied, messages FROM turnwire_turns WHERE session = ? AND first_seq >= ? AND first_seq < ?"
        " ORDER BY first_seq",
        turn.session,
        turn.history_seq,
        turn.first_seq,
    )
    return [message for row in [*rows, [turn.supplied]] for part in row for message in decode(part)]


async def between(tx: Transaction, session: SessionRow, start: int, stop: int) -> list[Message]:
    """`history[start:stop]` of the settled history. The cost grows only with the distance from its end."""
    if start >= stop:
        return []
    first = (
        "(SELECT first_seq FROM turnwire_turns WHERE session = ? AND first_seq >= ? AND position <= ?"
        " ORDER BY first_seq DESC LIMIT 1)"
    )
    rows = await tx.fetch(
        "SELECT position, supplied, CASE WHEN phase = 'settled' THEN messages END FROM turnwire_turns"
        f" WHERE session = ? AND first_seq >= {first} AND position < ? ORDER BY first_seq",
        session.id,
        session.id,
        session.history_seq,
        start,
        stop,
    )
    messages = [message for _, *parts in rows for part in parts if part for message in decode(part)]
    return messages[start - rows[0][0] : stop - rows[0][0]]
