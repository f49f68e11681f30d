"""Admitting a turn: one commit, or nothing."""

import hashlib
import secrets
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.json import decode

from turnwire.adapters.provider import Provider
from turnwire.blocks.events import Json, TurnStart, Waiting
from turnwire.blocks.jsontext import MAX_DEPTH, too_deep
from turnwire.blocks.messages import History, Input, checked_input, validate
from turnwire.blocks.state import fold
from turnwire.loop.engine import check_answers
from turnwire.runtime import log
from turnwire.runtime.log import Batch, count, encode
from turnwire.runtime.refused import Refused, check_id, check_ids, session_deleted, session_not_found
from turnwire.runtime.rows import NULL, Claim, SessionRow, Transaction, TurnRow, WorkerRow, find, save
from turnwire.runtime.sql import rules
from turnwire.runtime.sql.callbacks import Callbacks
from turnwire.runtime.sql.reading import record_of
from turnwire.runtime.sql.rules import require_free, require_head


class Admission(Struct, frozen=True, kw_only=True):
    """A request for a turn."""

    kind: Literal["send", "resume", "answer"]
    session: str
    turn: str
    request_id: str | None
    digest: str
    context: bytes
    input: str | list[Json] | None = None
    supplied: bytes | None = None
    expected_turn_id: str | None = None
    answers: Any = None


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
    start = TurnStart(request.input, request.request_id, session.head, request.answers)
    turn = open_turn(session, request.turn, start, request.digest, request.context, request.supplied, tx.now)
    same_owner, session.owner = session.owner == tx.owner, tx.owner
    session.fence += 1
    batch = await log.add(tx, session, turn.id, [start])
    await save(tx, session)
    await save(tx, turn)
    await save(tx, WorkerRow(session.id, turn.id, "run", owner=tx.owner))
    for callback in callbacks.admit:
        await callback(tx, record_of(turn, owned=True))
    return Admitted(Claim(session.id, turn.id, session.fence), turn, start, session.resumable, batch, same_owner)


async def find_admitted(tx: Transaction, session: SessionRow, request: Admission) -> Admitted | None:
    """What `admit` would have returned, if its commit happened after all."""
    turn = await find(tx, TurnRow, session.id, request.turn)
    if not turn:
        return None
    fence = session.fence if session.phase == "running" else -1  # If it was recovered meanwhile, no write may pass.
    start = TurnStart(request.input, request.request_id, turn.previous, request.answers)
    return Admitted(Claim(session.id, turn.id, fence), turn, start, session.resumable)


def open_turn(
    session: SessionRow, id: str, start: TurnStart, digest: str, context: bytes, supplied: bytes | None, now: float
) -> TurnRow:
    """Make a new turn the session's head, and give its row."""
    if not session.exists:
        session.root, session.created = id, now
    if supplied is not None:
        session.history_seq, session.message_count, session.waiting = session.last_seq + 1, 0, b"[]"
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
        pending=session.waiting,
        supplied=supplied or b"[]",
        messages=encode(fold([start])),
    )
    if start.input is not None or session.waiting != b"[]":  # Only a resume keeps it.
        session.resumable = None
    session.message_count += count(turn.supplied)
    session.head, session.phase, session.aborting = id, "running", False
    session.failure, session.waiting = NULL, b"[]"
    return turn


async def _check(tx: Transaction, session: SessionRow, request: Admission) -> None:
    if not session.exists:
        if request.kind != "send":
            raise session_not_found(session.id)
        return
    if session.deleting:
        raise session_deleted(session.id)
    if request.request_id is not None:
        await _check_receipt(tx, request)
    if session.owner != tx.owner:  # An owner trusts only the links that it has checked or written.
        await rules.verify(tx, session)
    await require_free(tx, session, "send")
    require_head(session, request.expected_turn_id)
    if request.kind == "resume" and not session.resumable:
        raise Refused("NOTHING_TO_RESUME", f"No budget stopped the last turn of session {session.id!r}.", session.head)
    if request.kind == "answer":
        _check_answers(session, request.answers)


async def _check_receipt(tx: Transaction, request: Admission) -> None:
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
    kind: Literal["send", "resume", "answer"],
    session: str,
    *,
    request_id: str | None,
    context: Any,
    input: Input = "",
    history: History | None = None,
    answers: Mapping[str, Any] | None = None,
    expected_turn_id: str | None = None,
) -> Admission:
    """Check what a caller asks for, before the store is touched."""
    check_ids(session, expected_turn_id)
    if request_id is not None:
        check_id(request_id, "request")
    text = _checked(checked_input, input) if kind == "send" else None
    if history is not None:
        _checked(validate, history)
    supplied = None if history is None else _json(history, "history")
    stored_context, stored_answers = _json(context, "context"), _json(answers, "answers")
    return Admission(
        kind=kind,
        session=session,
        turn=secrets.token_hex(12),
        request_id=request_id,
        digest=_digest(encode([kind, text]), supplied, stored_context, stored_answers),
        context=stored_context,
        input=text,
        supplied=supplied,
        answers=msgspec.json.decode(stored_answers),
        expected_turn_id=expected_turn_id,
    )


def check_media(request: Admission, model: Provider) -> None:
    """Refuse an image or a file that the model cannot take, so that it never enters the session."""
    if isinstance(request.input, list):
        _checked(model.check_input, request.input)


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
