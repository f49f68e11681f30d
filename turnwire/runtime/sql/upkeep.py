"""Deleting, expiring and releasing sessions, and the queue of after-turn hooks."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec.json import decode

from turnwire.runtime.database import Database
from turnwire.runtime.log import encode
from turnwire.runtime.refused import Refused, session_not_found
from turnwire.runtime.rows import SessionRow, Transaction, WorkerRow, find, get_turn, remove, save
from turnwire.runtime.sql import conversations
from turnwire.runtime.sql.callbacks import Callbacks
from turnwire.runtime.sql.owners import is_hidden
from turnwire.runtime.sql.reading import record_of
from turnwire.runtime.sql.rules import require_free
from turnwire.runtime.views import Release, TurnRecord

SWEEP_ENTRIES = 20_000
"""How much of a log one commit removes, so that other sessions are not kept waiting."""
EXPIRY_PAGE = 500
MAX_HOOK_DELAY = 600


async def begin_deletion(tx: Transaction, session: SessionRow, idle_for: float | None, owner: str | None) -> bool:
    """Record the intent, after which nothing else may write. Say whether there is anything to clean up.

    With `idle_for` this is an expiry, which takes only a session that has been left alone for so long.
    """
    if is_hidden(session, owner):
        return False
    if session.deleting or not session.exists:
        return session.deleting
    if idle_for is not None and (tx.now - session.updated < idle_for or session.queued):
        return False
    await require_free(tx, session, "delete" if idle_for is None else "expire")
    session.deleting = True
    await save(tx, session)
    return True


async def clean_up(tx: Transaction, session: SessionRow, callbacks: Callbacks) -> bool:
    """Remove a part of a session whose deletion has begun. Say whether more is left."""
    if not session.deleting:
        return False
    session.last_seq = max(0, session.last_seq - SWEEP_ENTRIES)
    await tx.execute("DELETE FROM turnwire_batches WHERE session = ? AND last_seq > ?", session.id, session.last_seq)
    if session.last_seq:
        await save(tx, session)
        return True
    if await callbacks.lacking(tx, "on_delete"):
        raise Refused(
            "SESSION_DELETED",
            f"The deletion of session {session.id!r} has begun. The store's application has an on_delete callback,"
            " so it completes the deletion when it next runs.",
        )
    for callback in callbacks.delete:
        await callback(tx, session.id)
    for table in ("turns", "calls", "workers", "queue", "conversations"):
        await tx.execute(f"DELETE FROM turnwire_{table} WHERE session = ?", session.id)
    await remove(tx, session)
    return False


async def half_deleted(tx: Transaction) -> list[str]:
    return [id for (id,) in await tx.fetch("SELECT id FROM turnwire_sessions WHERE deleting")]


async def idle(tx: Transaction, seconds: float, after: str) -> list[str]:
    """One page of the sessions that may have expired, by id."""
    sql = (
        "SELECT id FROM turnwire_sessions WHERE id > ? AND updated <= ? AND phase = 'settled' AND quarantine IS NULL"
        " AND NOT EXISTS (SELECT 1 FROM turnwire_workers WHERE session = turnwire_sessions.id) ORDER BY id LIMIT ?"
    )
    return [id for (id,) in await tx.fetch(sql, after, tx.now - seconds, EXPIRY_PAGE)]


async def release(tx: Transaction, session: SessionRow, reason: str) -> None:
    if not session.exists:
        raise session_not_found(session.id)
    if not session.quarantine:
        raise Refused("NOT_QUARANTINED", f"Session {session.id!r} is not in quarantine.")
    session.releases = encode([*decode(session.releases), Release(tx.now, session.quarantine, reason)])
    session.quarantine, session.updated = None, tx.now
    await save(tx, session)


async def delete(
    database: Database, callbacks: Callbacks, session: str, idle_for: float | None = None, *, owner: str | None = None
) -> None:
    """Commit the intent, and then as many times as the cleanup takes."""
    if await database.write(session, partial(begin_deletion, idle_for=idle_for, owner=owner)):
        await finish(database, callbacks, session)


async def finish(database: Database, callbacks: Callbacks, session: str) -> None:
    """This does nothing to a session whose deletion has not begun, such as a new one with the same id."""
    database.feed.announce(session)
    await conversations.forget(database, session)
    while await database.write(session, partial(clean_up, callbacks=callbacks)):
        pass


# The queue of after-turn hooks.

_DUE = "kind = 'hook' AND (owner IS NULL OR owner = ?) AND due <= ?"
"""The hooks that are this owner's or nobody's, and that need wait no longer."""


async def owed(tx: Transaction) -> dict[str, int]:
    """How many calls of each hook are due."""
    rows = await tx.fetch(f"SELECT name, count(*) FROM turnwire_workers WHERE {_DUE} GROUP BY name", tx.owner, tx.now)
    return {row[0]: row[1] for row in rows}


async def due(tx: Transaction, name: str, limit: int) -> Sequence[Sequence[Any]]:
    """The session, turn and turn's size of the hook's calls that have waited longest."""
    sql = (
        "SELECT t.session, t.id, length(messages) + length(context) FROM turnwire_workers w JOIN turnwire_turns t"
        f" ON t.session = w.session AND t.id = w.turn WHERE {_DUE} AND name = ? ORDER BY due LIMIT ?"
    )
    return await tx.fetch(sql, tx.owner, tx.now, name, limit)


async def claim(tx: Transaction, session: SessionRow, turn: str, name: str) -> TurnRecord | None:
    """Take a hook that is not another owner's, and give the turn to call it with."""
    worker = await find(tx, WorkerRow, session.id, turn, "hook", name)
    if session.deleting or not worker or worker.owner not in (None, tx.owner) or worker.due > tx.now:
        return None
    worker.owner = tx.owner
    await save(tx, worker)
    return record_of(await get_turn(tx, session.id, turn), owned=True)


async def postpone(tx: Transaction, session: SessionRow, turn: str, name: str, error: str) -> None:
    worker = await find(tx, WorkerRow, session.id, turn, "hook", name)
    if worker and worker.owner == tx.owner:
        worker.owner, worker.detail = None, encode(error)
        worker.due = tx.now + min(2**worker.attempts - 1, MAX_HOOK_DELAY)
        worker.attempts += 1
        await save(tx, worker)
