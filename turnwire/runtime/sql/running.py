"""What is recorded while a turn runs. Each of these is safe to repeat."""

from turnwire.runtime.refused import Refused, turn_ended
from turnwire.runtime.rows import CallRow, Claim, SessionRow, Transaction, WorkerRow, remove, require_present, save
from turnwire.runtime.sql import chain
from turnwire.runtime.sql.rules import require_head


async def use_resume(tx: Transaction, session: SessionRow, turn: str) -> None:
    """The turn that a budget stopped has now been resumed, which can be done only once."""
    session.resumable = None
    await tx.execute("UPDATE turnwire_sessions SET stash = NULL WHERE id = ? AND stash = ?", session.id, turn)


async def start_call(tx: Transaction, session: SessionRow, turn: str, block: str, intent: bytes) -> None:
    await save(tx, CallRow(session.id, turn, block, tx.now, intent))


async def finish_call(tx: Transaction, session: SessionRow, turn: str, block: str, result: bytes) -> None:
    sql = "UPDATE turnwire_calls SET result = ? WHERE session = ? AND turn = ? AND block = ?"
    await tx.execute(sql, result, session.id, turn, block)


async def start_worker(tx: Transaction, session: SessionRow, worker: WorkerRow) -> None:
    worker.owner = tx.owner
    await save(tx, worker)


async def end_worker(tx: Transaction, session: SessionRow, worker: WorkerRow) -> None:
    await remove(tx, worker)


async def request_abort(tx: Transaction, session: SessionRow, expected_turn_id: str | None) -> str | None:
    """Leave word for whichever process runs the session's turn. Give that turn, if it can still be stopped."""
    require_present(session)
    await require_head(tx, session, expected_turn_id)
    if not await chain.goes_on(tx, session):
        if expected_turn_id is not None:
            raise turn_ended(expected_turn_id)
        return None
    session.aborting = True
    await save(tx, session)
    return session.head


async def note_abort(tx: Transaction, session: SessionRow, turn: str) -> str | None:
    """Do as `request_abort` does, for a turn that this process has stopped. That it has ended is no refusal."""
    try:
        return await request_abort(tx, session, turn)
    except Refused as refusal:
        if refusal.code in ("STALE_TURN", "SESSION_NOT_FOUND"):
            return None
        raise


async def unsettled(tx: Transaction) -> set[str]:
    """The sessions in which a turn has been admitted and has not ended."""
    return {id for (id,) in await tx.fetch("SELECT session FROM turnwire_turns WHERE phase <> 'settled'")}


async def claims(tx: Transaction) -> dict[Claim, bool]:
    """The claims that this owner still holds, each with whether an abort has been requested."""
    rows = await tx.fetch(
        "SELECT s.id, head, fence, aborting FROM turnwire_turns t JOIN turnwire_sessions s ON s.id = t.session"
        " WHERE t.phase <> 'settled' AND owner = ?",
        tx.owner,
    )
    return {Claim(session, turn, fence): bool(aborting) for session, turn, fence, aborting in rows}
