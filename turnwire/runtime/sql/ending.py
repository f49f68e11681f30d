"""Ending a turn. Staging makes its outcome final, and settling publishes it."""

from copy import copy
from typing import NamedTuple

from msgspec.json import decode

from turnwire.blocks.events import TurnEnd
from turnwire.runtime import log
from turnwire.runtime.log import Batch, count, encode
from turnwire.runtime.refused import session_deleted
from turnwire.runtime.rows import Claim, SessionRow, Transaction, TurnRow, WorkerRow, find, require_claim, save
from turnwire.runtime.sql import chain
from turnwire.runtime.sql.callbacks import Callbacks
from turnwire.runtime.sql.reading import record_of
from turnwire.runtime.sql.totals import add_spending


class Settled(NamedTuple):
    turn: TurnRow
    batch: Batch | None
    """None if it had been published already."""
    has_queue: bool = False


async def stage(tx: Transaction, session: SessionRow, ending: bytes, messages: bytes) -> None:
    """Store the running turn's `turn.end` and messages where no reader looks. The first staging stands."""
    if session.phase != "running":
        return
    session.phase, session.updated = "staged", tx.now
    await save(tx, session)
    sql = "UPDATE turnwire_turns SET phase = 'staged', ending = ?, messages = ? WHERE session = ? AND id = ?"
    await tx.execute(sql, ending, messages, session.id, session.head)


async def settle(tx: Transaction, session: SessionRow, claim: Claim, callbacks: Callbacks) -> Settled:
    """Publish a staged outcome, and queue the hooks as this owner's."""
    turn = await find(tx, TurnRow, session.id, claim.turn)
    if not turn:
        raise session_deleted(session.id, claim.turn)
    if turn.phase == "settled":
        return Settled(turn, None)
    require_claim(session, claim)
    return await _publish(tx, session, turn, callbacks)


async def stage_and_settle(
    tx: Transaction, session: SessionRow, last: log.Append, turn: TurnRow, callbacks: Callbacks
) -> tuple[Batch | None, Settled]:
    """Both steps at once, for a running turn whose row, with its outcome, is at hand."""
    return await last.add(tx, session), await _publish(tx, session, copy(turn), callbacks)


def close_turn(session: SessionRow, turn: TurnRow, end: TurnEnd, now: float) -> None:
    """Account for an ending that is now the log's last entry."""
    turn.phase, turn.last_seq, turn.ended = "settled", session.last_seq, now
    session.phase, session.updated, session.active = "settled", now, now
    session.message_count += count(turn.messages)
    session.failure, session.waiting = encode(end.failure), encode(end.waiting or [])
    add_spending(session, end)
    if end.failure and end.failure.resumable:
        session.resumable = turn.id


async def _publish(tx: Transaction, session: SessionRow, turn: TurnRow, callbacks: Callbacks) -> Settled:
    end = decode(turn.ending, type=TurnEnd)
    batch = await log.add(tx, session, turn.id, [end])
    close_turn(session, turn, end, tx.now)
    await save(tx, session)
    await tx.execute(
        "UPDATE turnwire_turns SET phase = 'settled', last_seq = ?, ended = ?, ending = ?, messages = ?"
        " WHERE session = ? AND id = ?",
        *(turn.last_seq, turn.ended, turn.ending, turn.messages, session.id, turn.id),
    )
    if end.continues:
        await save(tx, chain.owed_row(session.id, turn.id, tx.now))
    for name in callbacks.hooks:
        await save(tx, WorkerRow(session.id, turn.id, "hook", name, tx.owner))
    for callback in callbacks.settle:
        await callback(tx, record_of(turn, owned=True))
    return Settled(turn, batch, session.queued > 0)
