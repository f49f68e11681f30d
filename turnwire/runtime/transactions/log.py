"""The event log: a row for each batch of events."""

from collections.abc import Sequence
from typing import NamedTuple

from turnwire.blocks.events import Event
from turnwire.runtime.codec import encode_events
from turnwire.runtime.database import Transaction, Writing
from turnwire.runtime.entries import Batch
from turnwire.runtime.rows import Claim, SessionRow, TurnRow
from turnwire.runtime.transactions.rule import require_claim

PAGE = 2000
MAX_SEQ = 2**62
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
        require_claim(session, self.claim)
        batch = None
        if self.after == session.last_seq < self.last_seq:  # Otherwise an earlier try has committed them.
            batch = await _extend(
                tx, session, Batch(self.claim.turn, self.after + 1, self.last_seq, tx.now, self.lines)
            )
            await tx.execute(
                "UPDATE turnwire_sessions SET last_seq = ?, updated = ? WHERE id = ?",
                session.last_seq,
                tx.now,
                session.id,
            )
        for step in self.steps:
            await step(tx, session)
        return batch


async def add(tx: Transaction, session: SessionRow, turn: str, events: Sequence[Event]) -> Batch:
    """Put events at the end of the log. The caller saves the session."""
    seq = session.last_seq
    return await _extend(tx, session, Batch(turn, seq + 1, seq + len(events), tx.now, encode_events(events)))


async def insert(tx: Transaction, session: str, batch: Batch) -> None:
    await tx.execute(
        "INSERT INTO turnwire_batches (session, turn, first_seq, last_seq, time, lines) VALUES (?, ?, ?, ?, ?, ?)",
        session,
        batch.turn,
        batch.first_seq,
        batch.last_seq,
        batch.time,
        batch.lines,
    )


async def page(tx: Transaction, session: str, after: int, through: int) -> list[Batch]:
    """The batches that hold the next `PAGE` entries. `through` is a seq at which some batch ends."""
    end = "(SELECT min(last_seq) FROM turnwire_batches WHERE session = ? AND last_seq >= ?)"
    sql = f"{_SELECT} AND last_seq <= {end} ORDER BY last_seq"
    rows = await tx.fetch(sql, session, after, session, min(after + PAGE, through))
    return [Batch(*row).after(after) for row in rows]


async def of_turn(tx: Transaction, turn: TurnRow) -> list[Batch]:
    sql = f"{_SELECT} AND last_seq <= ? AND turn = ? ORDER BY last_seq"
    rows = await tx.fetch(sql, turn.session, turn.first_seq - 1, turn.last_seq or MAX_SEQ, turn.id)
    return [Batch(*row) for row in rows]


async def _extend(tx: Transaction, session: SessionRow, batch: Batch) -> Batch:
    await insert(tx, session.id, batch)
    session.last_seq, session.updated = batch.last_seq, tx.now
    return batch
