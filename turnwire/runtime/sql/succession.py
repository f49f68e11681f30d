"""The successors that are owed to interrupted turns: finding them, and ending those that are not to run."""

from typing import NamedTuple

from turnwire.classification.failure import aborted, interrupted
from turnwire.runtime.rows import SessionRow, Transaction, get_turn
from turnwire.runtime.sql import admission, chain, ending, recovery
from turnwire.runtime.sql.callbacks import Callbacks
from turnwire.runtime.sql.ending import Settled

PAGE = 1000


class Owed(NamedTuple):
    session: str
    turn: str
    """The interrupted one."""
    aborting: bool
    seconds: float
    """For how long it has waited."""


async def owed(tx: Transaction) -> list[Owed]:
    """Those that an abort is waiting for, and then those that have waited longest."""
    rows = await tx.fetch(
        "SELECT s.id, w.turn, aborting, due FROM turnwire_workers w JOIN turnwire_sessions s ON s.id = w.session"
        " WHERE kind = 'successor' AND NOT deleting AND quarantine IS NULL ORDER BY aborting DESC, due LIMIT ?",
        PAGE,
    )
    return [Owed(session, turn, bool(aborting), tx.now - due) for session, turn, aborting, due in rows]


async def give_up(tx: Transaction, session: SessionRow, turn: str, why: str, callbacks: Callbacks) -> Settled | None:
    """Give the turn a successor that ends at once, so that its followers and hooks get an ending that is final."""
    if session.deleting or session.head != turn or not await chain.is_owed(tx, session):
        return None
    if await callbacks.lacking(tx, "on_settle", "after_turn"):
        return None
    failure = aborted() if session.aborting else interrupted(why)
    request = admission.continuation(session.id, turn, (await get_turn(tx, session.id, turn)).context)
    claim = (await admission.start_turn(tx, session, request)).claim
    await recovery.interrupt(tx, session, claim.turn, failure, continue_interrupted=0)
    return await ending.settle(tx, session, claim, callbacks)
