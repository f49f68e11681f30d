"""Admitting a turn: one commit, or nothing."""

import hashlib
import secrets
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, get_args

import msgspec
from msgspec import Struct
from msgspec.json import decode
from msgspec.structs import replace

from turnwire.adapters.provider import Provider
from turnwire.blocks.events import AttemptEnd, Event, Json, ToolResult, TurnEnd, TurnStart, Waiting
from turnwire.blocks.messages import History, Input, checked_input, validate
from turnwire.blocks.retry import can_retry, opening_events, rewound, successor_start
from turnwire.blocks.state import TurnState, fold
from turnwire.classification.failure import Failure
from turnwire.loop.answers import as_json, check_answers
from turnwire.runtime import log
from turnwire.runtime.log import Batch, checked_json, count, encode
from turnwire.runtime.refused import (
    Refused,
    check_id,
    check_ids,
    session_deleted,
    session_not_found,
    too_busy,
    turn_ended,
)
from turnwire.runtime.rows import (
    NULL,
    Claim,
    IfBusy,
    QueueRow,
    SessionRow,
    Transaction,
    TurnRow,
    WorkerRow,
    find,
    get_turn,
    remove,
    save,
)
from turnwire.runtime.sql import chain, line, queue, rules
from turnwire.runtime.sql.callbacks import Callbacks
from turnwire.runtime.sql.line import Rewind
from turnwire.runtime.sql.owners import Labels, require_visible
from turnwire.runtime.sql.reading import record_of
from turnwire.runtime.sql.rules import busy, require_free, require_head

RequestKind = Literal["send", "resume", "retry", "answer", "continue", "dequeue"]
"""The runtime makes the last two by itself: a retry, and the turn of a queued message."""


class Admission(Struct, frozen=True, kw_only=True):
    """A request for a turn."""

    kind: RequestKind
    session: str
    turn: str
    request_id: str | None
    digest: str
    context: bytes
    input: str | list[Json] | None = None
    message_id: str | None = None
    replaces: str | None = None
    labels: Labels = Labels()
    if_busy: IfBusy = "refuse"
    has_room: bool = True
    """Otherwise this process may queue it, but not run it."""
    supplied: bytes | None = None
    expected_turn_id: str | None = None
    answers: Any = None
    idempotent: frozenset[str] = frozenset()
    """The tools that a retry may run again."""
    overrides: bool = False
    """It takes the place of a successor that is owed, since this process would never start one."""


class Admitted(NamedTuple):
    claim: Claim
    turn: TurnRow
    start: TurnStart
    resumes: str | None
    """The id of the turn being resumed."""
    batch: Batch | None = None
    imported: float = 0
    has_queue: bool = False
    aborting: bool = False
    """A queued message interrupts it."""
    was_queued: bool = False
    same_owner: bool = False
    """This owner ran the turn before too, and nobody has recovered that one since."""


class Queued(NamedTuple):
    behind: str
    """The session's latest turn."""
    interrupts: bool
    """That turn is to be aborted."""


async def admit(tx: Transaction, session: SessionRow, request: Admission, callbacks: Callbacks) -> Admitted | Queued:
    await _check_session(tx, session, request)
    is_queued = await _must_wait(tx, session, request)
    if not is_queued:
        await _check_turn(tx, session, request)
    if lacking := await callbacks.lacking(tx, "on_admit", "on_settle", "after_turn"):
        raise Refused(
            "HOST_NOT_READY",
            f"This process starts no turns here, since it would skip the callbacks of the store's application"
            f" ({lacking}). Send it to the application. If that no longer has any, run"
            " `turnwire sessions forget-callbacks`.",
        )
    request.labels.put_on(session)
    if is_queued:
        return await _enqueue(tx, session, request)
    admitted = await start_turn(tx, session, request)
    await save(tx, WorkerRow(session.id, request.turn, "run", owner=tx.owner))
    for callback in callbacks.admit:
        await callback(tx, record_of(admitted.turn, owned=True))
    return admitted


async def start_turn(tx: Transaction, session: SessionRow, request: Admission) -> Admitted:
    """Open the turn in the log and the rows, as this owner's."""
    if was_queued := request.kind == "dequeue":
        request = await _dequeue(tx, session, request)
    start, rewind = TurnStart(request.input, answers=request.answers or None, message_id=request.message_id), None
    if request.kind in ("retry", "continue"):
        start, rewind = await _retry_start(tx, session, request)
    elif request.replaces:
        find_first = line.in_place_of if was_queued else line.to_replace
        if first := await find_first(tx, session.id, request.replaces):
            start, rewind = replace(start, replaces=first.id), await line.take_off(tx, session, first)
    if await chain.is_owed(tx, session):
        await remove(tx, chain.owed_row(session.id, session.head or ""))
    start = replace(start, request_id=request.request_id, previous=session.head)
    turn = open_turn(session, request.turn, start, request.digest, request.context, request.supplied, tx.now, rewind)
    same_owner, session.owner = session.owner == tx.owner, tx.owner
    session.fence += 1
    if session.queued:
        await queue.after_admission(tx, session, start)
    batch = await log.add(tx, session, turn.id, opening_events(start))
    await save(tx, session)
    await save(tx, turn)
    claim, has_queue = Claim(session.id, turn.id, session.fence), session.queued > 0
    return Admitted(
        claim,
        turn,
        start,
        session.resumable,
        batch,
        session.imported,
        has_queue,
        session.aborting,
        was_queued,
        same_owner,
    )


async def _must_wait(tx: Transaction, session: SessionRow, request: Admission) -> bool:
    if request.if_busy == "refuse" or session.quarantine:
        return False
    return (
        session.phase != "settled" or session.queued > 0 or (not request.overrides and await chain.is_owed(tx, session))
    )


async def _enqueue(tx: Transaction, session: SessionRow, request: Admission) -> Queued:
    if request.replaces:
        await line.to_replace(tx, session.id, request.replaces)
    start = TurnStart(request.input, answers=request.answers, message_id=request.message_id, replaces=request.replaces)
    row = QueueRow(
        session=session.id,
        id=request.turn,
        place=0,
        if_busy=request.if_busy,
        request_id=request.request_id,
        digest=request.digest,
        time=tx.now,
        context=request.context,
        start=encode(start),
        supplied=request.supplied,
        denies=request.if_busy == "interrupt" or request.answers is not None,
    )
    await queue.add(tx, session, row)
    if request.if_busy == "interrupt" and await chain.goes_on(tx, session):
        session.aborting = True
    await save(tx, session)
    return Queued(session.head or "", session.aborting)


async def _dequeue(tx: Transaction, session: SessionRow, request: Admission) -> Admission:
    """Take the message out of the queue, and give the request as it was made."""
    row = await queue.due(tx, session)
    if not row or row.id != request.turn:
        raise Refused("STALE_TURN", f"Message {request.turn} is not the next in its queue.", session.head)
    await queue.deliver(tx, session, [row.id], row.id)
    start = queue.start_of(row)
    return replace(
        request,
        request_id=row.request_id,
        digest=row.digest,
        input=start.input,
        answers=start.answers,
        message_id=start.message_id,
        replaces=start.replaces,
        supplied=row.supplied,
    )


async def find_admitted(tx: Transaction, session: SessionRow, request: Admission) -> Admitted | Queued | None:
    """What `admit` would have returned, if its commit happened after all."""
    if request.if_busy != "refuse" and await find(tx, QueueRow, session.id, request.turn):
        return Queued(session.head or "", session.aborting)
    turn = await find(tx, TurnRow, session.id, request.turn)
    if not turn or (request.kind == "dequeue" and session.owner != tx.owner):  # Every host has that turn's id.
        return None
    fence = session.fence if session.phase == "running" else -1  # If it was recovered meanwhile, no write may pass.
    start = (await log.of_turn(tx, turn))[0].events()[0]
    assert isinstance(start, TurnStart)
    claim = Claim(session.id, turn.id, fence)
    return Admitted(claim, turn, start, session.resumable, None, session.imported, session.queued > 0)


def open_turn(
    session: SessionRow,
    id: str,
    start: TurnStart,
    digest: str,
    context: bytes,
    supplied: bytes | None,
    now: float,
    rewind: Rewind | None,
) -> TurnRow:
    """Make a new turn the session's head, and give its row."""
    if not session.exists:
        session.root, session.created = id, now
    if supplied is not None:
        session.history_seq, session.message_count, session.waiting = session.last_seq + 1, 0, b"[]"
    elif rewind:
        supplied = line.held_by_row(session, rewind)
    turn = TurnRow(
        session=session.id,
        first_seq=session.last_seq + 1,
        id=id,
        previous=start.previous,
        request_id=start.request_id,
        digest=digest,
        phase="running",
        last_seq=None,
        history_seq=session.history_seq,
        position=session.message_count,
        started=now,
        context=context,
        pending=rewind.pending if rewind else session.waiting,
        supplied=supplied or b"[]",
        messages=encode(fold([start])),
        message_id=start.message_id,
        has_input=start.input is not None,
    )
    if start.input is not None or session.waiting != b"[]":  # Only a resume keeps it.
        session.resumable = None
    session.message_count += count(turn.supplied)
    session.head, session.phase, session.aborting, session.active = id, "running", False, now
    session.failure, session.waiting = NULL, b"[]"
    return turn


async def _retry_start(tx: Transaction, session: SessionRow, request: Admission) -> tuple[TurnStart, Rewind]:
    row = await get_turn(tx, session.id, session.head or "")
    earlier, batches = await log.before(tx, row), [(each.time, each.events()) for each in await log.of_turn(tx, row)]
    state = TurnState((event for _, events in batches for event in events), earlier)
    if state.end and state.end.failure and state.end.failure.cause == "interrupted":
        # Its ending may have been written long after its process died, and that wait is no part of the budget.
        batches = batches[:1] + [batch for batch in batches if not any(map(_closes_interrupted, batch[1]))]
    history, seconds = [*earlier, *state.messages()], max(batches[-1][0] - row.started, 0)
    start = successor_start(state, history, request.idempotent, seconds)
    return start, Rewind(history, rewound(history, start.retried), row.pending)


def _closes_interrupted(event: Event) -> bool:
    if isinstance(event, ToolResult):
        return bool(event.unfinished)
    return isinstance(event, AttemptEnd | TurnEnd) and bool(event.failure and event.failure.cause == "interrupted")


async def _check_session(tx: Transaction, session: SessionRow, request: Admission) -> None:
    if not session.exists:
        if request.kind != "send" or request.replaces:
            raise session_not_found(session.id)
        return
    if session.belongs_to:  # A message may give a session its first owner. Only `update` gives it another.
        require_visible(session, request.labels.owner)
    if session.deleting:
        raise session_deleted(session.id)
    await check_receipt(tx, request)
    # A living owner has checked or written every link. What a dead one left may have been restored or edited since.
    if session.owner != tx.owner and session.owner not in await tx.living_owners():
        await rules.verify(tx, session)


async def _check_turn(tx: Transaction, session: SessionRow, request: Admission) -> None:
    if not request.has_room:
        raise too_busy()
    await require_free(tx, session, "send")
    await require_head(tx, session, request.expected_turn_id)
    if request.kind == "continue":
        if session.aborting or not await chain.is_owed(tx, session):
            raise turn_ended(session.head or "")
    elif not request.overrides and await chain.is_owed(tx, session):
        raise busy(session)
    if session.queued and request.kind not in ("continue", "dequeue") and await queue.due(tx, session):
        raise busy(session)
    if request.kind == "retry" and not can_retry(decode(session.failure, type=Failure | None)):
        why = "did not fail, or spent its budget and is to be resumed"
        raise Refused("NOTHING_TO_RETRY", f"The last turn of session {session.id!r} {why}.", session.head)
    if request.kind == "resume" and not session.resumable:
        raise Refused("NOTHING_TO_RESUME", f"No budget stopped the last turn of session {session.id!r}.", session.head)
    if request.kind == "answer":
        _check_answers(session, request.answers)


async def check_receipt(tx: Transaction, request: Admission) -> None:
    if request.request_id is None:
        return
    sql = (
        "SELECT id, digest FROM turnwire_turns WHERE session = ? AND request_id = ? UNION ALL"
        " SELECT CASE WHEN state = 'delivered' THEN carrier ELSE id END, digest FROM turnwire_queue"
        " WHERE session = ? AND request_id = ?"
    )
    for turn, digest in await tx.fetch(sql, *(request.session, request.request_id) * 2):
        if digest == request.digest:
            raise Refused(
                "REQUEST_ALREADY_ADMITTED", f"Request {request.request_id!r} was admitted as turn {turn}.", turn
            )
        raise Refused("REQUEST_ID_REUSE", f"Request id {request.request_id!r} was used for other content.", turn)


def _check_answers(session: SessionRow, answers: Any) -> None:
    waiting = decode(session.waiting, type=list[Waiting])
    if not waiting:
        raise Refused("NOTHING_TO_ANSWER", f"Session {session.id!r} is not waiting for an answer.", session.head)
    try:
        check_answers(waiting, answers)
    except ValueError as error:
        raise Refused("INVALID_ANSWERS", str(error), session.head) from error


def admission(
    kind: RequestKind,
    session: str,
    *,
    request_id: str | None,
    context: Any,
    input: Input = "",
    history: History | None = None,
    answers: Mapping[str, Any] | None = None,
    expected_turn_id: str | None = None,
    message_id: str | None = None,
    replaces: str | None = None,
    labels: Labels | None = None,
    if_busy: IfBusy = "refuse",
) -> Admission:
    """Check what a caller asks for, before the store is touched."""
    check_ids(session, expected_turn_id)
    for what, id in {"request": request_id, "message": message_id, "turn": replaces}.items():
        if id is not None:
            check_id(id, what)
    if if_busy not in get_args(IfBusy):
        raise Refused("INVALID_INPUT", f"if_busy must be one of {', '.join(get_args(IfBusy))}; got {if_busy!r:.80}.")
    if kind == "send" and not isinstance(answers, Mapping | None):
        raise Refused("INVALID_INPUT", f"The results must map blocks to their values; got {answers!r:.80}.")
    if if_busy == "steer" and (replaces or history is not None):  # It cannot join a turn whose history it takes away.
        if_busy = "queue"
    text = _checked(checked_input, input) if kind == "send" else None
    if history is not None:
        _checked(validate, history)
    supplied = None if history is None else checked_json(history, "history")
    stored_context, stored_answers = (
        checked_json(context, "context"),
        checked_json(as_json(answers) if isinstance(answers, Mapping) else answers, "answers"),
    )
    # As stored receipts have it.
    asked = [kind, text, message_id, replaces] if message_id or replaces else [kind, text]
    return Admission(
        kind=kind,
        session=session,
        turn=_turn_id(),
        request_id=request_id,
        digest=_digest(encode(asked), supplied, stored_context, stored_answers),
        context=stored_context,
        input=text,
        message_id=message_id,
        replaces=replaces,
        labels=labels or Labels(),
        if_busy=if_busy,
        supplied=supplied,
        answers=msgspec.json.decode(stored_answers),
        expected_turn_id=expected_turn_id,
    )


def continuation(session: str, turn: str, context: bytes = NULL) -> Admission:
    """The request for the successor that an interrupted turn is owed."""
    return Admission(
        kind="continue",
        session=session,
        turn=_turn_id(),
        request_id=None,
        digest=chain.CONTINUED,
        context=context,
        expected_turn_id=turn,
    )


def dequeuing(session: str, id: str, context: bytes) -> Admission:
    """The request for a queued message's turn. The rest of it is read when it is admitted."""
    return Admission(kind="dequeue", session=session, turn=id, request_id=None, digest="", context=context)


def check_media(request: Admission, model: Provider) -> None:
    """Refuse an image or a file that the model cannot take, so that it never enters the session."""
    if isinstance(request.input, list):
        _checked(model.check_input, request.input)


def _turn_id() -> str:
    return secrets.token_hex(12)


def _checked(check: Callable[[Any], Any], value: object) -> Any:
    try:
        return check(value)
    except ValueError as error:
        raise Refused("INVALID_INPUT", str(error)) from None


def _digest(*parts: bytes | None) -> str:
    """The order of an object's keys makes no difference."""
    content = [part and msgspec.json.decode(part) for part in parts]
    return hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()
