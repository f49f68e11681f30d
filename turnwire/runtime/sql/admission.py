"""Admitting a turn: one commit, or nothing."""

import hashlib
import secrets
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.json import decode
from msgspec.structs import replace

from turnwire.adapters.provider import Provider
from turnwire.blocks.events import AttemptEnd, Event, Json, ToolResult, TurnEnd, TurnStart, Waiting
from turnwire.blocks.jsontext import MAX_DEPTH, too_deep
from turnwire.blocks.messages import History, Input, checked_input, validate
from turnwire.blocks.retry import can_retry, opening_events, rewound, successor_start
from turnwire.blocks.state import TurnState, fold
from turnwire.classification.failure import Failure
from turnwire.loop.answers import as_json, check_answers
from turnwire.runtime import log
from turnwire.runtime.log import Batch, count, encode
from turnwire.runtime.refused import Refused, check_id, check_ids, session_deleted, session_not_found, turn_ended
from turnwire.runtime.rows import NULL, Claim, SessionRow, Transaction, TurnRow, WorkerRow, find, get_turn, remove, save
from turnwire.runtime.sql import chain, line, rules
from turnwire.runtime.sql.callbacks import Callbacks
from turnwire.runtime.sql.line import Rewind
from turnwire.runtime.sql.reading import record_of
from turnwire.runtime.sql.rules import busy, require_free, require_head

RequestKind = Literal["send", "resume", "retry", "answer", "continue"]
"""The last is a retry that the runtime makes by itself."""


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
    same_owner: bool = False
    """This owner admitted the turn before too, so the session has not been imported afresh since."""


async def admit(tx: Transaction, session: SessionRow, request: Admission, callbacks: Callbacks) -> Admitted:
    await _check(tx, session, request)
    if lacking := await callbacks.lacking(tx, "on_admit", "on_settle", "after_turn"):
        raise Refused(
            "HOST_NOT_READY",
            f"This process starts no turns here, since it would skip the callbacks of the store's application"
            f" ({lacking}). Send it to the application. If that no longer has any, run"
            " `turnwire sessions forget-callbacks`.",
        )
    admitted = await start_turn(tx, session, request)
    await save(tx, WorkerRow(session.id, request.turn, "run", owner=tx.owner))
    for callback in callbacks.admit:
        await callback(tx, record_of(admitted.turn, owned=True))
    return admitted


async def start_turn(tx: Transaction, session: SessionRow, request: Admission) -> Admitted:
    """Open the turn in the log and the rows, as this owner's."""
    start, rewind = TurnStart(request.input, answers=request.answers, message_id=request.message_id), None
    if request.kind in ("retry", "continue"):
        start, rewind = await _retry_start(tx, session, request)
    elif request.replaces:
        first = await line.to_replace(tx, session.id, request.replaces)
        start, rewind = replace(start, replaces=first.id), await line.take_off(tx, session, first)
    if await chain.is_owed(tx, session):
        await remove(tx, chain.owed_row(session.id, session.head or ""))
    start = replace(start, request_id=request.request_id, previous=session.head)
    turn = open_turn(session, request.turn, start, request.digest, request.context, request.supplied, tx.now, rewind)
    same_owner, session.owner = session.owner == tx.owner, tx.owner
    session.fence += 1
    batch = await log.add(tx, session, turn.id, opening_events(start))
    await save(tx, session)
    await save(tx, turn)
    return Admitted(Claim(session.id, turn.id, session.fence), turn, start, session.resumable, batch, same_owner)


async def find_admitted(tx: Transaction, session: SessionRow, request: Admission) -> Admitted | None:
    """What `admit` would have returned, if its commit happened after all."""
    turn = await find(tx, TurnRow, session.id, request.turn)
    if not turn:
        return None
    fence = session.fence if session.phase == "running" else -1  # If it was recovered meanwhile, no write may pass.
    start = (await log.of_turn(tx, turn))[0].events()[0]
    assert isinstance(start, TurnStart)
    return Admitted(Claim(session.id, turn.id, fence), turn, start, session.resumable)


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


async def _check(tx: Transaction, session: SessionRow, request: Admission) -> None:
    if not session.exists:
        if request.kind != "send" or request.replaces:
            raise session_not_found(session.id)
        return
    if session.deleting:
        raise session_deleted(session.id)
    await check_receipt(tx, request)
    if session.owner != tx.owner:  # An owner trusts only the links that it has checked or written.
        await rules.verify(tx, session)
    await require_free(tx, session, "send")
    await require_head(tx, session, request.expected_turn_id)
    if request.kind == "continue":
        if session.aborting or not await chain.is_owed(tx, session):
            raise turn_ended(session.head or "")
    elif not request.overrides and await chain.is_owed(tx, session):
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
    sql = "SELECT id, digest FROM turnwire_turns WHERE session = ? AND request_id = ?"
    for turn, digest in await tx.fetch(sql, request.session, request.request_id):
        if digest == request.digest:
            raise Refused("REQUEST_ALREADY_ADMITTED", f"Request {request.request_id!r} started turn {turn}.", turn)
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
) -> Admission:
    """Check what a caller asks for, before the store is touched."""
    check_ids(session, expected_turn_id)
    for what, id in {"request": request_id, "message": message_id, "turn": replaces}.items():
        if id is not None:
            check_id(id, what)
    text = _checked(checked_input, input) if kind == "send" else None
    if history is not None:
        _checked(validate, history)
    supplied = None if history is None else _json(history, "history")
    stored_context, stored_answers = (
        _json(context, "context"),
        _json(as_json(answers) if isinstance(answers, Mapping) else answers, "answers"),
    )
    asked = (
        [kind, text, message_id, replaces] if message_id or replaces else [kind, text]
    )  # As stored receipts have it.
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


def _json(value: object, what: str) -> bytes:
    try:
        text = encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise Refused("INVALID_INPUT", f"The {what} must be JSON: {error}.") from None
    if too_deep(value):
        raise Refused("INVALID_INPUT", f"The {what} must not nest deeper than {MAX_DEPTH} levels.")
    return text


def _digest(*parts: bytes | None) -> str:
    """The order of an object's keys makes no difference."""
    content = [part and msgspec.json.decode(part) for part in parts]
    return hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()
