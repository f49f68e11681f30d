"""The turns that the runtime owes: successors to interrupted turns, and those of queued messages.

This finds them, and ends those that are not to run.
"""

from typing import NamedTuple

from turnwire.classification.failure import Failure, aborted, interrupted
from turnwire.runtime.rows import SessionRow, Transaction, get_turn
from turnwire.runtime.sql import admission, chain, ending, queue, recovery
from turnwire.runtime.sql.admission import Admission
from turnwire.runtime.sql.callbacks import Callbacks
from turnwire.runtime.sql.ending import Settled

PAGE = 1000


class Owed(NamedTuple):
    session: str
    turn: str
    """The interrupted one, or the queued message."""
    aborting: bool
    seconds: float
    """For how long it has waited."""
    queued: Admission | None = None
    """The request, if this is a queued message."""


async def owed(tx: Transaction) -> list[Owed]:
    """Those that an abort is waiting for, and then those that have waited longest."""
    rows = await tx.fetch(
        "SELECT s.id, w.turn, aborting, due FROM turnwire_workers w JOIN turnwire_sessions s ON s.id = w.session"
        " WHERE kind = 'successor' AND NOT deleting AND quarantine IS NULL ORDER BY aborting DESC, due LIMIT ?",
        PAGE,
    )
    successors = [Owed(session, turn, bool(aborting), tx.now - due) for session, turn, aborting, due in rows]
    return successors + await _queued(tx)


async def _queued(tx: Transaction) -> list[Owed]:
    """What `queue.due` gives, for each session that is free."""
    rows = await tx.fetch(
        "SELECT s.id, q.id, q.context, q.time FROM turnwire_sessions s CROSS JOIN turnwire_queue q WHERE queued > 0"
        " AND q.session = s.id"
        f" AND q.id = (SELECT id FROM turnwire_queue WHERE session = s.id AND {queue.IN_ORDER} LIMIT 1)"
        " AND phase = 'settled' AND NOT deleting AND quarantine IS NULL"
        " AND (waiting = ? OR EXISTS"
        " (SELECT 1 FROM turnwire_queue WHERE session = s.id AND state = 'queued' AND denies))"
        " AND NOT EXISTS (SELECT 1 FROM turnwire_workers WHERE session = s.id AND kind = 'successor')"
        " ORDER BY q.time LIMIT ?",
        *(b"[]", PAGE),
    )
    return [
        Owed(session, id, False, tx.now - time, admission.dequeuing(session, id, context))
        for session, id, context, time in rows
    ]


async def give_up(tx: Transaction, session: SessionRow, turn: str, why: str, callbacks: Callbacks) -> Settled | None:
    """Give the turn a successor that ends at once, so that its followers and hooks get an ending that is final."""
    if session.deleting or session.head != turn or not await chain.is_owed(tx, session):
        return None
    if await callbacks.lacking(tx, "on_settle", "after_turn"):
        return None
    failure = aborted() if session.aborting else interrupted(why)
    request = admission.continuation(session.id, turn, (await get_turn(tx, session.id, turn)).context)
    return await _end_at_once(tx, session, request, failure, callbacks)


async def give_up_queued(
    tx: Transaction, session: SessionRow, request: Admission, why: str, callbacks: Callbacks
) -> Settled | None:
    """Give the message a turn that ends at once. It is then in the history, and can be retried."""
    if not session.queued or session.deleting or session.phase != "settled" or await chain.is_owed(tx, session):
        return None
    return await _end_at_once(tx, session, request, interrupted(why), callbacks)


async def _end_at_once(
    tx: Transaction, session: SessionRow, request: Admission, failure: Failure, callbacks: Callbacks
) -> Settled:
    claim = (await admission.start_turn(tx, session, request)).claim
    await recovery.interrupt(tx, session, claim.turn, failure, continue_interrupted=0)
    return await ending.settle(tx, session, claim, callbacks)
