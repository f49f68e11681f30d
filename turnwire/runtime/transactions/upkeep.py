"""Deleting, expiring and releasing sessions."""

from msgspec.json import decode

from turnwire.runtime.codec import encode
from turnwire.runtime.database import Transaction
from turnwire.runtime.refused import Refused, session_not_found
from turnwire.runtime.rows import SessionRow
from turnwire.runtime.transactions.callbacks import Callbacks
from turnwire.runtime.transactions.rule import require_free
from turnwire.runtime.transactions.tables import remove, save
from turnwire.runtime.views import Release

SWEEP_ENTRIES = 20_000
"""How much of a log one commit removes, so that other sessions are not kept waiting."""
EXPIRY_PAGE = 500


async def begin_deletion(tx: Transaction, session: SessionRow, idle_for: float | None = None) -> bool:
    """Record the intent, after which nothing else may write. Say whether there is anything to clean up.

    With `idle_for` this is an expiry, which takes only a session that has been left alone for so long.
    """
    if session.deleting or not session.exists:
        return session.deleting
    if idle_for is not None and tx.now - session.updated < idle_for:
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
    if "on_delete" in await callbacks.lacking(tx):
        raise Refused(
            "SESSION_DELETED",
            f"The deletion of session {session.id!r} has begun. The store's application has an on_delete callback,"
            " so it completes the deletion when it next runs.",
        )
    for callback in callbacks.delete:
        await callback(tx, session.id)
    for table in ("turns", "calls", "workers"):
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
