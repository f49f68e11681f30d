"""The messages that came while their session was busy.

    queued -> delivered     by the commit that logs it: as the input of a turn of its own, or steered into another
           -> withdrawn

So a message is in the log or in the queue, and never in both.
"""

from collections.abc import Sequence

from msgspec.json import decode

from turnwire.blocks.events import TurnStart
from turnwire.runtime.refused import Refused, turn_not_found
from turnwire.runtime.rows import (
    NULL,
    QueueRow,
    SessionRow,
    Transaction,
    TurnRow,
    find,
    get_turn,
    require_present,
    save,
    select,
)
from turnwire.runtime.views import QueuedMessage

MAX_QUEUED = 100
IN_ORDER = "state = 'queued' ORDER BY if_busy <> 'interrupt', place"


async def add(tx: Transaction, session: SessionRow, row: QueueRow) -> None:
    """Put it at the back. The caller saves the session."""
    if session.queued >= MAX_QUEUED:
        message = f"Session {session.id!r} has {MAX_QUEUED} queued messages already. Wait, or withdraw one."
        raise Refused("SESSION_BUSY", message, session.head)
    sql = "SELECT coalesce(max(place), 0) + 1 FROM turnwire_queue WHERE session = ? AND state = 'queued'"
    [(row.place,)] = await tx.fetch(sql, session.id)
    if row.if_busy == "steer" and session.queued:  # It must not join a turn that a queued edit will take away.
        ahead = await select(tx, QueueRow, f"session = ? AND {IN_ORDER}", session.id)
        row.if_busy = "queue" if any(each.supplied or start_of(each).replaces for each in ahead) else "steer"
    session.queued += 1
    await save(tx, row)


async def listed(tx: Transaction, session: SessionRow) -> list[QueuedMessage]:
    rows = await select(tx, QueueRow, f"session = ? AND {IN_ORDER}", session.id) if session.queued else []
    return [
        QueuedMessage(row.id, start.input or "", row.if_busy, start.message_id, row.request_id, row.time)
        for row, start in zip(rows, map(start_of, rows), strict=True)
    ]


def start_of(row: QueueRow) -> TurnStart:
    return decode(row.start, type=TurnStart)


async def due(tx: Transaction, session: SessionRow) -> QueueRow | None:
    """The message whose turn is next. Calls that wait for the user hold it back, unless some message denies them."""
    rows = await select(tx, QueueRow, f"session = ? AND {IN_ORDER} LIMIT 1", session.id)
    denying = "SELECT 1 FROM turnwire_queue WHERE session = ? AND state = 'queued' AND denies"
    return rows[0] if rows and (session.waiting == b"[]" or await tx.fetch(denying, session.id)) else None


async def after_admission(tx: Transaction, session: SessionRow, start: TurnStart) -> None:
    """Apply what is still queued to the turn that has just opened. The caller saves the session."""
    where = "session = ? AND state = 'queued' AND if_busy ="
    session.aborting = bool(await tx.fetch(f"SELECT 1 FROM turnwire_queue WHERE {where} 'interrupt'", session.id))
    if start.input is not None:  # The work that they were to steer is over.
        await tx.execute(f"UPDATE turnwire_queue SET if_busy = 'queue' WHERE {where} 'steer'", session.id)


async def reserve(tx: Transaction, session: SessionRow) -> list[QueueRow]:
    """Give the messages that steer the running turn. While it runs, they can no longer be withdrawn."""
    where = f"session = ? AND if_busy = 'steer' AND {IN_ORDER}"
    rows = [] if session.aborting else await select(tx, QueueRow, where, session.id)
    for row in rows:
        sql = "UPDATE turnwire_queue SET carrier = ? WHERE session = ? AND id = ?"
        await tx.execute(sql, session.head, session.id, row.id)
    return rows


async def deliver(tx: Transaction, session: SessionRow, ids: Sequence[str], turn: str) -> None:
    """Record that the turn has these messages. It is safe to repeat."""
    for id in ids:
        await _take_out(tx, session, id, "delivered", turn)


async def withdraw(tx: Transaction, session: SessionRow, id: str) -> None:
    require_present(session)
    row = await find(tx, QueueRow, session.id, id)
    if not row:
        raise Refused("TURN_NOT_FOUND", f"Session {session.id!r} has queued no message {id!r}.")
    is_reserved = row.state == "queued" and (row.carrier, session.phase) == (session.head, "running")
    if row.state == "delivered" or is_reserved:
        raise Refused("STALE_TURN", f"Message {id} has entered turn {row.carrier} already.", row.carrier)
    await _take_out(tx, session, id, "withdrawn", None)


async def turn_or_message(tx: Transaction, session: str, id: str) -> TurnRow | QueueRow:
    """The turn with this id, or the one that was steered by the message with it, or that message if it is queued."""
    if turn := await find(tx, TurnRow, session, id):
        return turn
    row = await find(tx, QueueRow, session, id)
    if not row:
        raise turn_not_found(session, id)
    if row.state == "withdrawn":
        raise Refused("TURN_NOT_FOUND", f"Message {id} was withdrawn before its turn.")
    return row if row.state == "queued" else await get_turn(tx, session, row.carrier or "")


async def _take_out(tx: Transaction, session: SessionRow, id: str, state: str, carrier: str | None) -> None:
    await tx.execute(
        "UPDATE turnwire_queue SET state = ?, carrier = ?, context = ?, start = ?, supplied = NULL"
        " WHERE session = ? AND id = ? AND state = 'queued'",
        *(state, carrier, NULL, NULL, session.id, id),
    )
    sql = "SELECT count(*) FROM turnwire_queue WHERE session = ? AND state = 'queued'"
    [(session.queued,)] = await tx.fetch(sql, session.id)
    await save(tx, session)
