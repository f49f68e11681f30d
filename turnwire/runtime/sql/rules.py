"""Who may touch a session: the one admission rule, and the check that its turns form one chain."""

from typing import Literal

from turnwire.runtime.refused import Refused, corrupt, session_deleted
from turnwire.runtime.rows import SessionRow, Transaction, WorkerRow, select
from turnwire.runtime.sql import chain

Purpose = Literal["send", "write", "export", "expire", "delete"]

SETTLING_SECONDS = 1
"""Every outcome is staged for a moment. Only one that stays so for longer is in trouble."""


async def require_free(tx: Transaction, session: SessionRow, purpose: Purpose) -> None:
    if session.deleting:
        raise session_deleted(session.id)
    if session.quarantine and purpose != "export":
        raise Refused("QUARANTINED", f"{session.quarantine} Make sure that it has stopped, then release the session.")
    if session.phase != "settled":
        owned = session.owner in await tx.living_owners()
        if purpose != "delete":
            raise _unsettled(tx, session, owned=owned)
        if session.phase == "running" and owned:
            raise busy(session)
    if purpose in ("expire", "delete"):
        await _require_no_workers(tx, session, purpose)


async def require_head(tx: Transaction, session: SessionRow, expected: str | None) -> None:
    """An interrupted turn stands for the successors that continued it, of which its caller need not know."""
    if expected not in (None, session.head) and expected not in await chain.around(tx, session.id, session.head or ""):
        raise Refused("STALE_TURN", f"{expected!r} is not the latest turn of session {session.id!r}.", session.head)


def _unsettled(tx: Transaction, session: SessionRow, *, owned: bool) -> Refused:
    if session.phase == "running" or (owned and tx.now - session.updated < SETTLING_SECONDS):
        return busy(session)
    return Refused("FINALIZATION_PENDING", f"The ending of turn {session.head} is not committed yet.", session.head)


def busy(session: SessionRow) -> Refused:
    return Refused("SESSION_BUSY", f"Session {session.id!r} is busy with turn {session.head}.", session.head)


async def _require_no_workers(tx: Transaction, session: SessionRow, purpose: Purpose) -> None:
    living = await tx.living_owners()
    for worker in await select(tx, WorkerRow, "session = ?", session.id):
        # A process outlives its owner, and only a deliberate deletion may drop a hook that is still owed.
        if worker.owner in living or worker.kind == "process" or purpose == "expire":
            message = f"Session {session.id!r} has a worker that has not stopped ({worker.kind})."
            raise Refused("SESSION_BUSY", message, worker.turn)


async def verify(tx: Transaction, session: SessionRow) -> None:
    """Refuse a session whose turns, in the log's order, do not each name the one before."""
    rows = await tx.fetch("SELECT id, previous FROM turnwire_turns WHERE session = ? ORDER BY first_seq", session.id)
    places = {None: -1} | {id: place for place, (id, _) in enumerate(rows)}
    for place, (id, previous) in enumerate(rows):
        if previous not in places:
            raise corrupt(session.id, f"turn {id} has a missing predecessor, {previous}")
        if places[previous] >= place:
            raise corrupt(session.id, f"turn {id} is in a cycle, or out of order")
        if places[previous] < place - 1:
            shape = "two roots" if previous is None else f"a branch after {previous}"
            raise corrupt(session.id, f"turns {rows[places[previous] + 1][0]} and {id} form {shape}")
    if not rows or rows[-1][0] != session.head:
        raise corrupt(session.id, "its last turn is not the one that it names")
