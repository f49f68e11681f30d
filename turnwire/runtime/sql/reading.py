"""Reading sessions and turns, each from one consistent view."""

from collections.abc import Collection
from typing import Any, NamedTuple

from msgspec.json import decode
from msgspec.structs import asdict, replace

from turnwire.blocks.events import ToolCallEnd, ToolResult, TurnEnd, Waiting
from turnwire.blocks.messages import Message
from turnwire.blocks.state import TurnState
from turnwire.classification.failure import Failure
from turnwire.runtime import log
from turnwire.runtime.log import Batch, Entry
from turnwire.runtime.refused import Refused
from turnwire.runtime.rows import (
    NULL,
    QueueRow,
    SessionRow,
    Transaction,
    TurnRow,
    WorkerRow,
    find,
    get_session,
    get_turn,
    select,
)
from turnwire.runtime.sql import chain, queue
from turnwire.runtime.sql.owners import SessionQuery, listed
from turnwire.runtime.sql.totals import spending_of
from turnwire.runtime.views import (
    CallRecord,
    OpenBlock,
    Release,
    SessionState,
    Snapshot,
    Summary,
    TurnRecord,
    TurnStatus,
    Worker,
)

Poisoned = Collection[str]
"""Sessions whose row may name this process as the owner of a turn that it never started."""


class Page(NamedTuple):
    root: str | None
    """None if there is no such session."""
    batches: list[Batch]
    through: int
    """The last seq that the session, or the turn, had then."""
    last: bool
    """Nothing more has been committed."""
    closed: bool = False
    """Nothing more will be, in the turn or in a successor that it is owed."""
    successor: str | None = None


NO_SESSION = Page(None, [], 0, last=True)


async def page(tx: Transaction, id: str, after: int, turn_id: str | None) -> Page:
    session = await find(tx, SessionRow, id)
    if not session or session.deleting:
        return NO_SESSION
    through, closed, successor = session.last_seq, False, None
    if turn_id is not None:
        turn = await queue.turn_or_message(tx, id, turn_id)
        if isinstance(turn, QueueRow) or turn.id != turn_id:  # A follower waits, or goes on to the turn that it steers.
            return Page(session.root, [], through, last=True, successor=None if turn.id == turn_id else turn.id)
        after, through, closed = max(after, turn.first_seq - 1), turn.last_seq or through, turn.phase == "settled"
        if closed and chain.promises_successor(turn):
            closed = not (turn.id == session.head and await chain.is_owed(tx, session))
            successor = await chain.successor_of(tx, turn)
    batches = await log.page(tx, id, after, through) if after < through else []
    return Page(session.root, batches, through, not batches or batches[-1].last_seq == through, closed, successor)


async def summaries(tx: Transaction, query: SessionQuery, poisoned: Poisoned) -> list[Summary]:
    living, sessions = await tx.living_owners(), await listed(tx, query)
    owed = await chain.owed_among(tx, sessions)
    return [_summary(session, living, poisoned, is_owed=session.id in owed) for session in sessions]


async def summary(tx: Transaction, session: SessionRow, poisoned: Poisoned) -> Summary:
    return _summary(session, await tx.living_owners(), poisoned, is_owed=await chain.is_owed(tx, session))


async def snapshot(tx: Transaction, id: str, before: int | None, limit: int, poisoned: Poisoned) -> Snapshot:
    session = await get_session(tx, id)
    living = await tx.living_owners()
    entries = await _unfinished_entries(tx, session)
    state = TurnState(entry.event for entry in entries)
    newest = state.messages(open_blocks=False)
    settled, total = session.message_count, session.message_count + len(newest)
    stop = total if before is None else min(before, total)
    start = max(0, stop - limit)
    messages = await log.between(tx, session, start, min(stop, settled))
    return Snapshot(
        **asdict(_summary(session, living, poisoned, is_owed=await chain.is_owed(tx, session))),
        messages=messages + newest[max(0, start - settled) : max(0, stop - settled)],
        first_message=start,
        open_blocks=[OpenBlock(block.start, "".join(block.deltas)) for block in state.blocks.values() if not block.end],
        entries=entries,
        queue=await queue.listed(tx, session),
        workers=[_worker(row, living) for row in await select(tx, WorkerRow, "session = ?", id)],
        releases=decode(session.releases, type=list[Release]),
    )


async def turn(tx: Transaction, id: str, turn_id: str | None, poisoned: Poisoned) -> TurnRecord:
    session = await get_session(tx, id)
    row = await queue.turn_or_message(tx, id, session.head or "" if turn_id is None else turn_id)
    if isinstance(row, QueueRow):
        return TurnRecord(
            id, row.id, "queued", None, row.request_id, decode(row.context), 0, None, row.time, None, None, []
        )
    return record_of(row, owned=_owned(session, await tx.living_owners(), poisoned))


async def ended(tx: Transaction, id: str, turn_id: str) -> tuple[list[Message], TurnState, Any] | None:
    """The earlier history, state and context of a turn whose ending is committed."""
    await get_session(tx, id)
    row = await queue.turn_or_message(tx, id, turn_id)
    if isinstance(row, QueueRow) or row.phase != "settled":
        return None
    return (*await replay(tx, row), decode(row.context))


async def turns_of_request(tx: Transaction, id: str, turn_id: str) -> list[str]:
    turn = await _admitted_turn(tx, id, turn_id)
    return await chain.around(tx, id, turn.id) or [turn.id]


async def history_before(tx: Transaction, id: str, turn_id: str) -> list[Message]:
    return await log.before(tx, await _admitted_turn(tx, id, turn_id))


async def replay(tx: Transaction, turn: TurnRow) -> tuple[list[Message], TurnState]:
    """The history before a turn, and the state that its events lead to."""
    events = (event for batch in await log.of_turn(tx, turn) for event in batch.events())
    history = await log.before(tx, turn)
    return history, TurnState(events, history)


async def calls(tx: Transaction, id: str, turn_id: str) -> list[CallRecord]:
    turn = await _admitted_turn(tx, id, turn_id)
    rows = await log.calls(tx, id, "turn = ? ORDER BY started, block", turn.id)
    return [
        CallRecord(row.started, decode(row.intent, type=ToolCallEnd), decode(row.result, type=ToolResult | None))
        for row in rows
    ]


def record_of(turn: TurnRow, *, owned: bool) -> TurnRecord:
    states: dict[str, TurnStatus] = {"running": "running", "staged": "finalizing", "settled": "ended"}
    return TurnRecord(
        session=turn.session,
        id=turn.id,
        state=states[turn.phase] if owned or turn.phase == "settled" else "uncertain",
        previous=turn.previous,
        request_id=turn.request_id,
        context=decode(turn.context),
        first_seq=turn.first_seq,
        last_seq=turn.last_seq,
        started=turn.started,
        ended=turn.ended,
        end=decode(turn.ending, type=TurnEnd) if turn.phase == "settled" else None,
        messages=[] if turn.phase == "staged" else decode(turn.messages),
        replaced=turn.replaced is not None,
    )


async def _admitted_turn(tx: Transaction, id: str, turn_id: str) -> TurnRow:
    """A turn's row outlasts the start of its session's deletion."""
    await get_session(tx, id)
    turn = await queue.turn_or_message(tx, id, turn_id)
    if isinstance(turn, QueueRow):
        raise Refused("TURN_NOT_FOUND", f"Message {turn_id} is queued, and its turn has not begun.")
    return turn


def _owned(session: SessionRow, living: Collection[str], poisoned: Poisoned) -> bool:
    return session.owner in living and session.id not in poisoned


def _summary(session: SessionRow, living: Collection[str], poisoned: Poisoned, *, is_owed: bool) -> Summary:
    owned = _owned(session, living, poisoned)
    if is_owed:  # The work is not over, and any owner may take it up.
        session, owned = replace(session, phase="running", failure=NULL), bool(living)
    failure, waiting = decode(session.failure, type=Failure | None), decode(session.waiting, type=list[Waiting])
    return Summary(
        id=session.id,
        state=_state(session, owned, failure, waiting),
        last_seq=session.last_seq,
        live_turn=session.head if owned and session.phase == "running" else None,
        last_turn=session.head or "",
        failure=failure,
        waiting=waiting,
        resumable=session.resumable is not None and session.phase == "settled",
        quarantine=session.quarantine,
        usage=(spent := spending_of(session)).usage,
        cost_usd=spent.cost_usd,
        known_cost_usd=spent.known_cost_usd or 0.0,
        created=session.created,
        updated=session.updated,
        active=session.active,
        owner=session.belongs_to,
        metadata=decode(session.metadata or b"{}"),
    )


def _state(session: SessionRow, owned: bool, failure: Failure | None, waiting: list[Waiting]) -> SessionState:
    if session.deleting:
        return "deleting"
    if session.quarantine:
        return "quarantined"
    if session.phase != "settled" and not owned:
        return "uncertain"
    if session.phase != "settled":
        return "running" if session.phase == "running" else "finalizing"
    if waiting:
        return "waiting"
    return "error" if failure and failure.cause != "caller-abort" else "idle"


def _worker(row: WorkerRow, living: Collection[str]) -> Worker:
    error = decode(row.detail) if row.kind == "hook" else None
    return Worker(row.kind, row.turn, row.name, row.owner in living, row.attempts, error)


async def _unfinished_entries(tx: Transaction, session: SessionRow) -> list[Entry]:
    if session.phase == "settled":
        return []
    head = await get_turn(tx, session.id, session.head or "")
    return [entry for batch in await log.of_turn(tx, head) for entry in batch.entries()]
