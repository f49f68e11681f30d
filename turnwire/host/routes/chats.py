"""What a front end's request comes to in its session: a message, an edit, a retry, answers, or nothing new.

Neither protocol names these. A client posts its messages, and the last of them are compared with what is stored.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from turnwire.blocks.events import Event, Json
from turnwire.blocks.messages import History, calls_of
from turnwire.host.errors import HostError, invalid
from turnwire.host.routes.operation import Visit
from turnwire.host.routes.turns import check_attachments
from turnwire.host.ui.posted import Posted, goes_by
from turnwire.host.ui.run_request import RunRequest
from turnwire.host.ui.shown import Exchange, exchanges
from turnwire.runtime.log import MAX_SEQ, encode
from turnwire.runtime.refused import Refused
from turnwire.runtime.runtime import DurableTurn, Runtime
from turnwire.runtime.views import QueuedMessage, Snapshot, StandingTurn

READS = 3
"""A chat is read again if a turn was admitted between its two reads."""


class Chat(NamedTuple):
    """A session's whole history, and the turns that stand in it."""

    snapshot: Snapshot
    line: list[StandingTurn]


async def read_chat(runtime: Runtime, session: str) -> Chat:
    for _ in range(READS):
        chat = Chat(await runtime.snapshot(session, limit=MAX_SEQ), await runtime.line(session))
        if chat.line and chat.line[-1].id == chat.snapshot.last_turn:
            break
    return chat


async def read_nested(visit: Visit, session: str, history: History, line: list[StandingTurn]) -> list[Event]:
    """The events of the turns that had subagents. Only the log says which, so it is read for each turn with a call."""
    events: list[Event] = []
    for turn, stop in zip(line, [*(each.first_message for each in line[1:]), len(history)], strict=False):
        if any(each["role"] == "tool" or calls_of(each) for each in history[turn.first_message : stop]):
            batches = [batch async for batch in visit.runtime.batches(session, turn=turn.id)]
            if any(b'"parent":' in batch.lines for batch in batches):
                events += (event for batch in batches for event in batch.events())
    return events


async def carry_out(visit: Visit, request: RunRequest) -> DurableTurn | str:
    """Start the turn that the request asks for. Where it asks for nothing new, give the id of the turn to show."""
    if request.input is not None:
        _check_input(visit, request.input)
    context = await visit.guard.context(replace(visit.access, tools=tuple(request.tools)))
    options = {"request_id": request.request_id, "context": context}
    try:
        chat = await read_chat(visit.runtime, request.session)
    except Refused as refusal:
        if refusal.code != "SESSION_NOT_FOUND" or request.input is None:
            raise
        return await _send(visit, request, Posted(request, []), options)
    if request.input is None:
        return await _go_on(visit, request, chat, options)
    snapshot = chat.snapshot
    shown, queue = exchanges(snapshot.messages, chat.line)[1:], snapshot.queue
    posted = Posted(request, [*shown, *queue])
    if posted.is_stale:
        raise _stale("message", chat)
    if isinstance(known := posted.known, QueuedMessage):
        if posted.is_unchanged:
            return known.id
        for each in reversed(queue[queue.index(known) :]):  # An edit takes back its message and those after it.
            await visit.runtime.withdraw(request.session, each.id)
    if not isinstance(known, Exchange):
        results = request.answers_for(snapshot.waiting)
        fits = len(encode(results)) <= visit.max_body
        return await _send(visit, request, posted, options | {"results": results if fits else {}})
    if posted.is_unchanged:
        if repeated := _started_by(request, chat):
            return repeated
        if known is shown[-1] and (going := await _finish(visit.runtime, chat, options)):
            return going
        if known is shown[-1] and not request.regenerates:  # The reply ended while the client was cut off.
            return snapshot.last_turn
    if not (known.turn or known.client_id):
        raise invalid("The application supplied that message, so it cannot be edited or answered again.")
    # One that steered a turn has no turn of its own to replace.
    instead = {"replace": known.turn} if known.turn else {"history": snapshot.messages[: known.place]}
    turn = await _send(visit, request, posted, options | instead)
    for each in queue:
        with suppress(Refused):  # It has begun meanwhile, and is replaced too.
            await visit.runtime.withdraw(request.session, each.id)
    return turn


async def _send(visit: Visit, request: RunRequest, posted: Posted, options: Json) -> DurableTurn:
    # Neither client can answer a call once a later message is on the page, so a queued one must not wait for that.
    options = {"results": {}, "if_busy": visit.if_busy} | options
    *fuller, (message_id, input) = posted.forms()
    for joined_id, joined in fuller:
        try:
            _check_input(visit, joined)
            return await visit.runtime.send(request.session, joined, message_id=joined_id, **options)
        except Refused as refusal:  # What was refused for its content must not spoil every later message.
            if not (isinstance(refusal, HostError) or refusal.code == "INVALID_INPUT"):
                raise
    return await visit.runtime.send(request.session, input, message_id=message_id, **options)


async def _go_on(visit: Visit, request: RunRequest, chat: Chat, options: Json) -> DurableTurn | str:
    """The client's last message is the reply. It has answers, or wants the rest of that reply."""
    runtime, waiting = visit.runtime, chat.snapshot.waiting
    shown, answers = exchanges(chat.snapshot.messages, chat.line), request.answers_for(waiting)
    answered = {call.id for call in shown[-1].blocks} - {item.block for item in waiting}
    if not answers.keys() - answered and (repeated := _started_by(request, chat)):
        return repeated
    # AG-UI's client has to repeat its answers until a run has finished, so they come again with each retry.
    if answers.keys() - answered and not chat.snapshot.failure:
        _check_size(visit, answers)
        return await runtime.answer(request.session, answers, **options)
    if any(item.block in request.results for item in waiting):
        raise Refused("INVALID_ANSWERS", "That call runs on the server, so it takes an answer and not a result.")
    if request.message_id and not goes_by(shown[-1], request.message_id):
        raise _stale("reply", chat)
    return await _finish(runtime, chat, options) or chat.snapshot.last_turn


async def _finish(runtime: Runtime, chat: Chat, options: Json) -> DurableTurn | str | None:
    """See the last reply to its end, if it has not reached it. To begin it again would run its tools twice."""
    snapshot = chat.snapshot
    if snapshot.state in ("running", "finalizing"):
        return snapshot.last_turn
    if not snapshot.failure:
        return None
    go_on = runtime.resume if snapshot.failure.resumable else runtime.retry
    return await go_on(snapshot.id, expected_turn_id=snapshot.last_turn, **options)


def _check_input(visit: Visit, input: str | list[Json]) -> None:
    check_attachments(visit, input)
    _check_size(visit, input)


def _check_size(visit: Visit, new: object) -> None:
    """The body may be larger than `max_body`, but not what is stored of it."""
    if len(encode(new)) > visit.max_body:
        raise HostError("TOO_LARGE", f"What is new in this request is over `max_body`, {visit.max_body} bytes.")


def _started_by(request: RunRequest, chat: Chat) -> str | None:
    return next((turn.id for turn in chat.line if turn.request_id == request.request_id), None)


def _stale(what: str, chat: Chat) -> Refused:
    return Refused("STALE_TURN", f"The chat has gone on since this {what}. Reload it.", chat.snapshot.last_turn)
