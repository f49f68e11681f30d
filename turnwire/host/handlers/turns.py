"""Handlers that start, stop and look up a turn."""

import asyncio
import base64
import logging
from contextlib import aclosing, suppress
from typing import cast

from turnwire.blocks.events import Json
from turnwire.blocks.media import text_of
from turnwire.blocks.messages import History, MediaPart
from turnwire.host import streams
from turnwire.host.catalog.operation import SSE
from turnwire.host.catalog.turns import (
    ABORT,
    ANSWER,
    RESUME,
    SEND,
    TURN,
    Abort,
    Aborted,
    Accepted,
    Answer,
    FindTurn,
    Outcome,
    Resume,
    Send,
    Start,
    Turn,
)
from turnwire.host.errors import invalid
from turnwire.host.handlers.handler import Handlers, Visit
from turnwire.host.streams import Stream
from turnwire.loop import outcome as loop
from turnwire.runtime.reader import Reader
from turnwire.runtime.refused import Refused
from turnwire.runtime.turn import DurableTurn

ABORT_SECONDS = 5
"""How long an abort's answer waits for the ending, so that the session is free when the client next sends."""

logger = logging.getLogger("turnwire.host")
handles = Handlers()
_reports: set[asyncio.Task[None]] = set()


@handles(SEND)
async def send(visit: Visit, input: Send) -> Outcome | Accepted | Stream:
    if input.history is not None:
        visit.guard.require("history")
    content: str | list[Json] = input.text
    if input.attachments:
        text = [{"type": "text", "text": input.text}] if input.text else []
        content = text + [attachment.model_dump(exclude_none=True) for attachment in input.attachments]
    check_attachments(visit, content)
    options = await _options(visit, input)
    turn = await visit.runtime.send(input.session, content, history=cast(History | None, input.history), **options)
    return await _respond(visit, input, turn)


@handles(RESUME)
async def resume(visit: Visit, input: Resume) -> Outcome | Accepted | Stream:
    options = await _options(visit, input)
    turn = await visit.runtime.resume(input.session, expected_turn_id=input.expected_turn_id, **options)
    return await _respond(visit, input, turn)


@handles(ANSWER)
async def answer(visit: Visit, input: Answer) -> Outcome | Accepted | Stream:
    options = await _options(visit, input)
    turn = await visit.runtime.answer(input.session, input.answers, expected_turn_id=input.expected_turn_id, **options)
    return await _respond(visit, input, turn)


@handles(ABORT)
async def abort(visit: Visit, input: Abort) -> Aborted:
    turn = await visit.runtime.abort(input.session, expected_turn_id=input.expected_turn_id)
    if turn:
        batches = visit.runtime.batches(input.session, turn=turn, follow=True)
        with suppress(Refused, TimeoutError):  # The abort stands, whatever becomes of the ending.
            async with asyncio.timeout(ABORT_SECONDS), aclosing(batches):
                async for _ in batches:
                    pass
    return Aborted(turn_id=turn)


@handles(TURN)
async def find_turn(visit: Visit, input: FindTurn) -> Turn:
    record = await visit.runtime.turn(input.session, input.turn)
    # A reader's outcome, which has no typed output, so that polling does not run the application's agent function.
    outcome = await Reader.outcome(visit.runtime, input.session, input.turn) if record.end else None
    return Turn(
        turn_id=record.id,
        state=record.state,
        previous=record.previous,
        request_id=record.request_id,
        first_seq=record.first_seq,
        last_seq=record.last_seq,
        outcome=_outcome(visit, record.id, outcome) if outcome else None,
    )


def check_attachments(visit: Visit, content: str | list[Json]) -> None:
    for part in content if isinstance(content, list) else ():
        if "url" in part:  # A provider on the server's own network would fetch whatever address a client named.
            visit.guard.require("urls")
        try:  # Once in the history, an attachment that cannot be read would fail every later turn.
            if part.keys() >= {"data", "media_type"}:
                base64.b64decode(part["data"], validate=True)
                text_of(cast(MediaPart, part))
        except ValueError as error:
            raise invalid(f"An attachment's data cannot be read: {error}") from None


def log_failure(turn: DurableTurn) -> None:
    """Clients are not told a failure's own words, so the operator is."""

    async def report() -> None:
        with suppress(Refused):  # The runtime has logged why.
            failure = (await turn.outcome()).failure
            if failure and failure.code != "ABORTED":
                logger.warning("Turn %s of session %r failed: %r", turn.id, turn.session, str(failure))

    _reports.add(task := asyncio.create_task(report()))
    task.add_done_callback(_reports.discard)


async def _options(visit: Visit, input: Start) -> Json:
    return {"request_id": input.request_id, "context": await visit.guard.context(visit.access, input.context)}


async def _respond(visit: Visit, input: Start, turn: DurableTurn) -> Outcome | Accepted | Stream:
    def abort_if_gone(gone: asyncio.Future[None]) -> None:
        if not gone.cancelled():
            turn.abort()  # Through its own handle, which can reach no later turn.

    log_failure(turn)
    if not input.wait:
        return Accepted(turn_id=turn.id)
    if input.abort_on_disconnect:
        visit.gone.add_done_callback(abort_if_gone)
    if SSE in visit.access.request.headers.get("accept", "").lower():
        return streams.entries(visit.runtime.batches(turn.session, turn=turn.id, follow=True), visit.disclosure)
    try:
        return _outcome(visit, turn.id, await turn.outcome())
    except Refused as refusal:  # Whatever went wrong, the client must learn that the turn was admitted.
        raise Refused(refusal.code, refusal.message, turn.id) from refusal


def _outcome(visit: Visit, turn: str, outcome: loop.Outcome) -> Outcome:
    return Outcome(
        turn_id=turn,
        text=outcome.text,
        failure=visit.disclosure.failure(outcome.failure),
        cut=outcome.cut,
        usage=outcome.usage,
        waiting=visit.disclosure.waiting(outcome.waiting),
        stop=outcome.stop,
        cost_usd=outcome.cost_usd,
        structured_output=outcome.structured_output,
    )
