"""The turns that carry one request: an interrupted turn, and each successor that the runtime starts for it.

Between an ending that promises a successor and that successor's admission, a worker's row says that one is owed.
"""

from collections.abc import Collection

from msgspec.json import decode

from turnwire.blocks.events import TurnEnd
from turnwire.runtime.rows import NULL, SessionRow, Transaction, TurnRow, WorkerRow, find, get_turn

CONTINUED = "0" * 64
"""The digest of a turn that the runtime started by itself, and so for no request."""


def owed_row(session: str, turn: str, since: float = 0) -> WorkerRow:
    return WorkerRow(session, turn, "successor", due=since)


def promises_successor(turn: TurnRow) -> bool:
    return b'"continues"' in turn.ending and decode(turn.ending, type=TurnEnd).continues


async def is_owed(tx: Transaction, session: SessionRow) -> bool:
    """Whether the session's last turn has ended, and waits for its successor."""
    return session.failure != NULL and bool(await find(tx, WorkerRow, session.id, session.head or "", "successor", ""))


async def owed_among(tx: Transaction, sessions: Collection[SessionRow]) -> set[str]:
    if all(session.failure == NULL for session in sessions):
        return set()
    return {id for (id,) in await tx.fetch("SELECT session FROM turnwire_workers WHERE kind = 'successor'")}


async def goes_on(tx: Transaction, session: SessionRow) -> bool:
    """Whether the work of the session's last turn is not over, so that an abort has something to stop."""
    if session.phase == "staged":
        return promises_successor(await get_turn(tx, session.id, session.head or ""))
    return session.phase == "running" or await is_owed(tx, session)


async def successor_of(tx: Transaction, turn: TurnRow) -> str | None:
    sql = "SELECT id FROM turnwire_turns WHERE session = ? AND first_seq = ? AND digest = ?"
    rows = await tx.fetch(sql, turn.session, (turn.last_seq or turn.first_seq) + 1, CONTINUED)
    return rows[0][0] if rows else None


async def around(tx: Transaction, session: str, turn: str) -> list[str]:
    """The ids of the turns that carry the same request as this one, oldest first."""
    seq = "(SELECT first_seq FROM turnwire_turns WHERE session = ? AND id = ?)"
    asked = "SELECT first_seq FROM turnwire_turns WHERE session = ? AND digest <> ? AND first_seq"
    rows = await tx.fetch(
        f"SELECT id FROM turnwire_turns WHERE session = ? AND first_seq >= ({asked} <= {seq} ORDER BY 1 DESC LIMIT 1)"
        f" AND first_seq < coalesce(({asked} > {seq} ORDER BY 1 LIMIT 1), {2**62}) ORDER BY first_seq",
        *(session, *(session, CONTINUED, session, turn) * 2),
    )
    return [id for (id,) in rows]
