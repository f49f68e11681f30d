"""Exporting and importing a session."""

from typing import NamedTuple

from turnwire.runtime.database import Transaction
from turnwire.runtime.entries import Batch
from turnwire.runtime.refused import Refused, corrupt, session_deleted, session_not_found
from turnwire.runtime.rows import CallRow, SessionRow, TurnRow, WorkerRow
from turnwire.runtime.transactions import chain, log, running
from turnwire.runtime.transactions.rule import require_free
from turnwire.runtime.transactions.tables import find, save, select


class Contents(NamedTuple):
    """The rows of a session, or of a stretch of one."""

    session: SessionRow
    turns: list[TurnRow]
    calls: list[CallRow]
    batches: list[Batch]


async def begin_export(tx: Transaction, session: SessionRow, worker: WorkerRow | None) -> SessionRow:
    """Fix the boundary. All that precedes it is settled, and so never changes. A worker keeps deletion away."""
    if not session.exists:
        raise session_not_found(session.id)
    await chain.verify(tx, session)
    await require_free(tx, session, "export")
    if worker:
        await running.start_worker(tx, session, worker)
    return session


async def stretch(tx: Transaction, boundary: SessionRow, after: int) -> Contents:
    """The next page of the log, with the turns that start in it and their calls."""
    id = boundary.id
    session = await find(tx, SessionRow, id)
    if not session or session.deleting or session.root != boundary.root:
        raise session_deleted(id)
    batches = await log.page(tx, id, after, boundary.last_seq)
    if not batches:
        raise corrupt(id, f"its log stops at entry {after}")
    starting, span = "session = ? AND first_seq > ? AND first_seq <= ?", (id, after, batches[-1].last_seq)
    turns = await select(tx, TurnRow, starting, *span)
    where = f"session = ? AND turn IN (SELECT id FROM turnwire_turns WHERE {starting}) ORDER BY started, block"
    return Contents(boundary, turns, await select(tx, CallRow, where, id, *span), batches)


async def restore(tx: Transaction, session: SessionRow, contents: Contents) -> None:
    """Store a whole session, unless it is here already. It may have gone on since."""
    if session.exists and not session.deleting:
        sql = "SELECT id, messages FROM turnwire_turns WHERE session = ? AND last_seq <= ? ORDER BY first_seq"
        stored = await tx.fetch(sql, session.id, contents.session.last_seq)
        if [tuple(row) for row in stored] == [(turn.id, turn.messages) for turn in contents.turns]:
            return
        raise Refused("SESSION_EXISTS", f"A different session is named {session.id!r}. Import under another id.")
    await require_free(tx, session, "write")
    contents.session.updated = tx.now  # Or expiry might take it at once.
    for row in (contents.session, *contents.turns, *contents.calls):
        await save(tx, row)
    for batch in contents.batches:
        await log.insert(tx, session.id, batch)
