"""What a front end's request comes to in its session: a message, an edit, a retry, answers, or nothing new.

Neither protocol names these. A client posts its messages, and the last of them are compared with what is stored.
"""

from dataclasses import replace
from functools import partial
from itertools import dropwhile
from typing import Any, NamedTuple

from turnwire.blocks.events import Event, Json
from turnwire.blocks.messages import History, calls_of
from turnwire.host.errors import HostError, invalid
from turnwire.host.routes.operation import Visit
from turnwire.host.routes.turns import check_attachments
from turnwire.host.ui.held import Held
from turnwire.host.ui.run_request import RunRequest, input_parts
from turnwire.host.ui.shown import Exchange, exchanges
from turnwire.runtime.log import MAX_SEQ, encode
from turnwire.runtime.refused import Refused
from turnwire.runtime.runtime import DurableTurn, Runtime
from turnwire.runtime.views import Snapshot, StandingTurn

READS = 3
"""A chat is read again if a turn was admitted between its two reads."""


class Chat(NamedTuple):
    """A session's whole history, and the turns that stand in it."""

    snapshot: Snapshot
    line: list[StandingTurn]


class _New(NamedTuple):
    """A user's message, with what the page shows just before it and the server never got. Both are stored as one."""

    input: str | list[Json]
    lost: list[Json]
    edits: str | None = None
    """The stored message of which `lost` holds an edit."""

    @property
    def whole(self) -> list[Json]:
        return [*self.lost, *input_parts(self.input)]

    def is_stored_as(self, parts: list[Json]) -> bool:
        return _content(parts) in (_content(self.whole), _content(input_parts(self.input)))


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
        return await _send(visit, request, _new_in(request, request.input, {}), None, options)
    if request.input is None:
        return await _go_on(visit, request, chat, options)
    shown = exchanges(chat.snapshot.messages, chat.line)[1:]
    stored = {each.message_id: each.input for each in shown}
    stored |= {each.message_id: input_parts(each.input) for each in chat.snapshot.queue if each.message_id}
    new = _new_in(request, request.input, stored)
    wanted = new.edits or request.replaces or request.message_id
    if queued := list(dropwhile(lambda each: each.message_id != wanted, chat.snapshot.queue)):
        if wanted == request.message_id and new.is_stored_as(input_parts(queued[0].input)):
            return queued[0].id
        for each in reversed(queued):  # An edit takes back its message and those after it.
            await visit.runtime.withdraw(request.session, each.id)
    if not (known := next((each for each in reversed(shown) if each.message_id == wanted), None)):
        if (request.replaces or new.lost) and _lacks_the_end(request, shown):
            raise _stale("message", chat)
        return await _send(visit, request, new, None, options)  # It is new, or it never arrived.
    if known.message_id == request.message_id and new.is_stored_as(known.input):
        if repeated := _started_by(request, chat):
            return repeated
        if known is shown[-1] and (going := await _finish(visit.runtime, chat, options)):
            return going
        if known is shown[-1] and not request.regenerates:  # The reply ended while the client was cut off.
            return chat.snapshot.last_turn
    if not known.turn:
        raise invalid("That message did not begin a turn, so it cannot be edited or answered again.")
    return await _send(visit, request, new, known.turn, options)


def _new_in(request: RunRequest, input: str | list[Json], stored: dict[str, list[Json]]) -> _New:
    lost: list[Json] = []
    edits = None
    for id, earlier in request.unanswered:
        if id in stored and _New(earlier, lost).is_stored_as(stored[id]):
            lost, edits = [], None
        else:
            lost, edits = [*lost, *input_parts(earlier)], edits or (id if id in stored else None)
    return _New(input, lost, edits)


async def _send(visit: Visit, request: RunRequest, new: _New, turn: str | None, options: Json) -> DurableTurn:
    send = partial(
        visit.runtime.send, request.session, if_busy=visit.if_busy, replace=turn, message_id=request.message_id
    )
    if new.lost:
        try:
            _check_input(visit, new.whole)
            return await send(new.whole, **options)
        except Refused as refusal:  # What was refused for its content must not spoil every later message.
            if not (isinstance(refusal, HostError) or refusal.code == "INVALID_INPUT"):
                raise
    return await send(new.input, **options)


async def _go_on(visit: Visit, request: RunRequest, chat: Chat, options: Json) -> DurableTurn | str:
    """The client's last message is the reply. It has answers, or wants the rest of that reply."""
    runtime, waiting = visit.runtime, chat.snapshot.waiting
    shown, answers = exchanges(chat.snapshot.messages, chat.line), request.answers_for(waiting)
    answered = {call.id for exchange in shown for call in exchange.blocks if call.result}
    if not answers.keys() - answered and (repeated := _started_by(request, chat)):
        return repeated
    # AG-UI's client has to repeat its answers until a run has finished, so they come with the retry of one that failed.
    if answers and not chat.snapshot.failure:
        _check_size(visit, answers)
        return await runtime.answer(request.session, answers, **options)
    if any(item.block in request.results for item in waiting):
        raise Refused("INVALID_ANSWERS", "That call runs on the server, so it takes an answer and not a result.")
    if request.message_id not in (None, shown[-1].message_id):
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


def _lacks_the_end(request: RunRequest, shown: list[Exchange]) -> bool:
    """Whether the page has earlier messages, but not the last stored one, which the model would then see unshown."""
    heads = request.held[:-1].heads() if isinstance(request.held, Held) else ()
    earlier = {head.id for _, head in heads if head.role == "user"}
    return bool(earlier and shown) and shown[-1].message_id not in earlier


def _stale(what: str, chat: Chat) -> Refused:
    return Refused("STALE_TURN", f"The chat has gone on since this {what}. Reload it.", chat.snapshot.last_turn)


def _content(parts: list[Json]) -> list[Any]:
    """A file's name and type are left out, since a reloaded page may not have them as they were sent."""
    return [part.get("text") or part.get("data") or part.get("url") for part in parts]
