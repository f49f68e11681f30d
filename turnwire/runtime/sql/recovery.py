"""Taking over from a dead owner. Any owner may do it, and to do it again changes nothing."""

from turnwire.blocks.events import AttemptStart
from turnwire.blocks.retry import continued
from turnwire.blocks.state import TurnState
from turnwire.classification.failure import Failure, interrupted
from turnwire.runtime import log
from turnwire.runtime.log import encode
from turnwire.runtime.refused import corrupt
from turnwire.runtime.rows import (
    NULL,
    Claim,
    SessionRow,
    Transaction,
    TurnRow,
    WorkerRow,
    find,
    get_turn,
    remove,
    save,
    select,
)
from turnwire.runtime.sql import ending, rules

_FAILED_OVER = "The database failed over, and may have lost the turn's last events, tool calls included."


async def orphaned_workers(tx: Transaction) -> list[WorkerRow]:
    living = await tx.living_owners()
    return [worker for worker in await select(tx, WorkerRow, "owner IS NOT NULL") if worker.owner not in living]


async def orphaned_turns(tx: Transaction) -> list[tuple[str, str]]:
    """The session and id of each unsettled turn that no living owner is seeing to."""
    living = await tx.living_owners()
    rows = await tx.fetch(
        "SELECT t.session, t.id, s.owner FROM turnwire_turns t JOIN turnwire_sessions s ON s.id = t.session"
        " WHERE t.phase <> 'settled' AND NOT s.deleting"
    )
    return [(session, turn) for session, turn, owner in rows if owner not in living]


async def retire(tx: Transaction, session: SessionRow, orphan: WorkerRow, doubt: str | None) -> None:
    """Forget a dead owner's worker, or queue its hook again. Any doubt that it has stopped is a quarantine."""
    worker = await find(tx, WorkerRow, orphan.session, orphan.turn, orphan.kind, orphan.name)
    if not worker or worker.owner != orphan.owner:
        return
    if worker.kind == "hook":
        worker.owner = None
        await save(tx, worker)
        return
    await remove(tx, worker)
    if doubt:
        session.quarantine = f"{session.quarantine} {doubt}" if session.quarantine else doubt
        await save(tx, session)


async def take_over(tx: Transaction, session: SessionRow, id: str, continue_interrupted: int) -> Claim | None:
    """Fence off the turn's dead owner and see that an outcome is staged. Give the claim that can settle it."""
    if session.deleting or not session.exists or session.owner in await tx.living_owners():
        return None
    turn = await get_turn(tx, session.id, id)
    if turn.phase == "settled":
        return None
    await rules.verify(tx, session)
    if await _mend_row(tx, session, turn):
        return None
    if (turn.id, turn.phase) != (session.head, session.phase):
        raise corrupt(session.id, f"turn {turn.id} has no ending")
    if session.phase == "running":
        # The session stays closed until the dead owner's processes have been ended or it is in quarantine.
        if await select(tx, WorkerRow, "session = ? AND kind = 'process'", session.id):
            return None
        session.fence += 1
        session.owner = None  # Even if a renewal of its lease was just then being committed.
        why = _FAILED_OVER if await tx.failed_over_since(turn.started) else "The process that ran this turn died."
        await interrupt(tx, session, id, interrupted(why), continue_interrupted)
    return Claim(session.id, id, session.fence)


async def interrupt(tx: Transaction, session: SessionRow, id: str, failure: Failure, continue_interrupted: int) -> None:
    """Close all that the log shows a running turn to have left open, and stage its ending."""
    if session.phase != "running":
        return
    turn = await get_turn(tx, session.id, id)
    events = [event for batch in await log.of_turn(tx, turn) for event in batch.events()]
    # A turn deals with the calls that it inherits before its first attempt, unless a CLI was waiting at them.
    has_asked = any(isinstance(event, AttemptStart) and not (event.parent or event.cli) for event in events)
    earlier = [] if has_asked else await log.before(tx, turn)
    state = TurnState(events, earlier)
    sql = "SELECT block FROM turnwire_calls WHERE session = ? AND turn = ? AND result = ?"
    started = {block for (block,) in await tx.fetch(sql, session.id, id, NULL)}
    if await tx.failed_over_since(turn.started):  # An intent may have been lost, though its tool ran.
        started |= {*state.open_calls, *state.blocks}
    if closing := state.close(failure, started=started)[:-1]:
        await log.add(tx, session, id, closing)
    end = continued(state, 0 if session.aborting else continue_interrupted)
    await ending.stage(tx, session, encode(end), encode(state.messages()))


async def _mend_row(tx: Transaction, session: SessionRow, turn: TurnRow) -> bool:
    """If the log already holds the turn's ending, make its row say so."""
    batches = await log.of_turn(tx, turn)
    if not batches or not batches[-1].ends_turn:
        return False
    last = batches[-1]
    turn.phase, turn.last_seq, turn.ended, turn.ending = "settled", last.last_seq, last.time, last.lines.rstrip()
    await save(tx, turn)
    if session.head == turn.id:
        session.phase = "settled"
        await save(tx, session)
    return True
