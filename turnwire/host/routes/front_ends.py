"""Operations in the protocols of AG-UI and the AI SDK. Their bodies may hold more than is read."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from itertools import takewhile
from typing import Any, cast

from msgspec.structs import asdict, replace

from turnwire.blocks.events import Json, TurnEnd, TurnStart, to_dict
from turnwire.blocks.messages import History, Message
from turnwire.classification.failure import aborted
from turnwire.host.routes.chats import carry_out, read_chat, read_nested
from turnwire.host.routes.operation import ABSENT, Document, Streamed, Visit, operation
from turnwire.host.routes.shapes import Id, InSession, Model, Nothing, schema_of
from turnwire.host.routes.turns import ANSWER_REFUSALS, log_failure
from turnwire.host.streams import JSON, SSE, Body, StreamResponse
from turnwire.host.ui import ag_ui, ai_sdk
from turnwire.host.ui.encoder import Encoder
from turnwire.host.ui.run_request import RunRequest
from turnwire.runtime.database import StorageError
from turnwire.runtime.log import Batch
from turnwire.runtime.refused import Refused
from turnwire.runtime.runtime import Runtime
from turnwire.runtime.views import Snapshot, StandingTurn


class RunInput(InSession):
    """A `RunRequest`, within the host's limits."""

    request_id: Id
    input: str | list[Json] | None
    answers: Json | None
    held: Any
    message_id: Id | None
    replaces: str | None
    regenerates: bool
    results: Json
    tools: list[Json]
    unanswered: Any


class AgUiPage(Model):
    messages: list[Json]
    interrupts: list[Json]
    pending_tool_call_ids: list[str]
    failure: Json | None
    live_turn: str | None
    queue: list[Json]


class AiSdkPage(Model):
    messages: list[Json]
    live_turn: str | None
    queue: list[Json]


def _document(body: type, read: Callable[[bytes], RunRequest], less: str) -> Document:
    return Document(JSON, schema_of(body), lambda data: asdict(read(data)), less)


RETRY_SECONDS = 0.25
_GONE = ("STALE_TURN", *ABSENT, "TURN_NOT_FOUND")
"""The session may be deleted between finding its turn and reading it."""
_RUN_REFUSALS = (*ANSWER_REFUSALS, "NOTHING_TO_RETRY", "NOTHING_TO_RESUME", *_GONE)
_AG_UI_RUN = Streamed(SSE, "One AG-UI run.")
_UI_MESSAGE = Streamed(SSE, "One UI message stream.")
_AG_UI_LESS = "Post only the newest messages: shorten `input.messages` in a middleware, with `agent.use(...)`."
_CHAT_LESS = "Post only the newest messages, with the transport's `prepareSendMessagesRequest`."
_AG_UI_BODY = _document(ag_ui.RunAgentInput, partial(ag_ui.read_request, replacing=True), _AG_UI_LESS)
_AG_UI_IDS = _document(ag_ui.RunAgentInput, ag_ui.read_reconnect, _AG_UI_LESS)
_CHAT_BODY = _document(ai_sdk.ChatBody, partial(ai_sdk.read_request, replacing=True), _CHAT_LESS)


@operation("POST", "/ag-ui", RunInput, document=_AG_UI_BODY, streamed=_AG_UI_RUN, refusals=_RUN_REFUSALS)
async def ag_ui_run(visit: Visit, run: RunInput) -> StreamResponse:
    """Run a turn for an AG-UI client. The thread is the session."""
    return await _run(visit, ag_ui.AgUiEncoder, run)


@operation("POST", "/ag-ui/reconnect", RunInput, kind="query", document=_AG_UI_IDS, streamed=_AG_UI_RUN, refusals=_GONE)
async def ag_ui_reconnect(visit: Visit, run: RunInput) -> StreamResponse:
    """Bring an AG-UI client up to date, and follow the latest turn to its end."""
    turn = await visit.runtime.turn(run.session)
    return await _rejoin(visit, ag_ui.AgUiEncoder, RunRequest(run.session, run.request_id), turn.id)


@operation("GET", "/ag-ui/{session}/messages", InSession, refusals=_GONE)
async def ag_ui_messages(visit: Visit, input: InSession) -> AgUiPage:
    """What an AG-UI client starts with on a reloaded page."""
    snapshot, line = await read_chat(visit.runtime, input.session)
    nested = await read_nested(visit, input.session, snapshot.messages, line)
    failure = visit.disclosure.failure(snapshot.failure)
    return AgUiPage(
        messages=ag_ui.messages(snapshot.messages, details=visit.disclosure.details, line=line, nested=nested),
        interrupts=ag_ui.interrupts(snapshot.waiting),
        pending_tool_call_ids=ag_ui.pending_calls(snapshot.waiting),
        failure=to_dict(replace(failure, native=None)) if failure else None,
        live_turn=snapshot.live_turn,
        queue=ag_ui.messages(_queued(snapshot)),
    )


@operation("POST", "/ai-sdk", RunInput, document=_CHAT_BODY, streamed=_UI_MESSAGE, refusals=_RUN_REFUSALS)
async def ai_sdk_run(visit: Visit, run: RunInput) -> StreamResponse:
    """Run a turn for the AI SDK's chat transport. The chat is the session."""
    return await _run(visit, ai_sdk.AiSdkEncoder, run)


@operation("GET", "/ai-sdk/{session}/stream", InSession, streamed=_UI_MESSAGE, refusals=_GONE)
async def ai_sdk_reconnect(visit: Visit, input: InSession) -> StreamResponse | Nothing:
    """The latest reply from its start, followed to its end. A chat that has none gets 204.

    A turn that has ended is sent too: it may have ended while this client was away.
    """
    try:
        turn = await visit.runtime.turn(input.session)
    except Refused as refusal:
        if refusal.code in ABSENT:
            return Nothing()
        raise
    return await _rejoin(visit, ai_sdk.AiSdkEncoder, RunRequest(input.session, turn.id), turn.id)


@operation("GET", "/ai-sdk/{session}/messages", InSession, refusals=_GONE)
async def ai_sdk_messages(visit: Visit, input: InSession) -> AiSdkPage:
    """What the AI SDK's chat starts with on a reloaded page."""
    snapshot, line = await read_chat(visit.runtime, input.session)
    nested = await read_nested(visit, input.session, snapshot.messages, line)
    messages = ai_sdk.messages(
        snapshot.messages, snapshot.waiting, details=visit.disclosure.details, line=line, nested=nested
    )
    return AiSdkPage(messages=messages, live_turn=snapshot.live_turn, queue=ai_sdk.messages(_queued(snapshot)))


def _queued(snapshot: Snapshot) -> History:
    """The messages that wait for a turn. They stay apart, since a client writes a reply after its last message."""
    return [
        cast(Message, {"role": "user", "content": each.input, "id": each.message_id or each.id})
        for each in snapshot.queue
    ]


async def _run(visit: Visit, protocol: type[Encoder], run: RunInput) -> StreamResponse:
    request = RunRequest(**dict(run))
    try:
        turn = await carry_out(visit, request)
    except Refused as refusal:
        if refusal.code != "REQUEST_ALREADY_ADMITTED" or not refusal.turn_id:
            raise
        turn = refusal.turn_id
    if isinstance(turn, str):  # The client lost its first response.
        if (await visit.runtime.turn(request.session, turn)).state != "queued":
            return await _rejoin(visit, protocol, request, turn)
        return StreamResponse(_once_started(visit, protocol, request, turn), protocol.headers)
    if turn.queued_id:
        return StreamResponse(_once_started(visit, protocol, request, turn.queued_id), protocol.headers)
    log_failure(turn)
    with visit.runtime.following(turn.session):
        encoder = await _encoder(visit, protocol, request, turn.id, is_new=request.input is not None)
    return StreamResponse(_encoded(encoder, visit.runtime, turn.session, turn.id, 0), encoder.headers)


async def _once_started(visit: Visit, protocol: type[Encoder], request: RunRequest, message: str) -> Body:
    """The response to a queued message. It waits within the stream, where keep-alives hold the connection open."""
    try:
        async with aclosing(_follow(visit.runtime, request.session, message, 0)) as batches:
            turn = (await anext(batches)).turn
        first, rest = await _caught_up(visit, protocol, request, turn)
    except Refused as refusal:
        encoder = protocol(request, [], line=_through([], message, 0))
        chunks = encoder.feed(TurnStart(request.input))
        if refusal.code == "TURN_NOT_FOUND":  # It was withdrawn.
            chunks += encoder.feed(TurnEnd(failure=aborted()))
        yield encoder.sse(chunks + (encoder.leave() if refusal.code == "DRAINING" else encoder.close()))
        return
    async with aclosing(rest):
        yield first
        async for piece in rest:
            yield piece


async def _rejoin(visit: Visit, protocol: type[Encoder], request: RunRequest, turn: str) -> StreamResponse:
    first, rest = await _caught_up(visit, protocol, request, turn)
    return StreamResponse(rest, protocol.headers, first=first)


async def _caught_up(visit: Visit, protocol: type[Encoder], request: RunRequest, turn: str) -> tuple[bytes, Body]:
    """What the turn has done so far, and the rest as it comes."""
    runtime, session = visit.runtime, request.session
    with runtime.following(session):
        turns = await runtime.chain(session, turn)
        encoder = await _encoder(visit, protocol, request, turns[0])
        seen = [batch for each in turns async for batch in runtime.batches(session, turn=each)]
    first = encoder.sse(encoder.resume(event for batch in seen for event in batch.events()))
    return first, _encoded(encoder, runtime, session, turns[-1], seen[-1].last_seq)


async def _encoder(
    visit: Visit, protocol: type[Encoder], request: RunRequest, turn: str, *, is_new: bool = False
) -> Encoder:
    """The client of a new message has the earlier ones, so the log is not read for their subagents."""
    while True:
        try:
            history = await visit.runtime.history(request.session, turn)
            line = _through(await visit.runtime.line(request.session), turn, len(history))
            nested = [] if is_new else await read_nested(visit, request.session, history, line[:-1])
            return protocol(request, history, details=visit.disclosure.details, line=line, nested=nested)
        except StorageError:  # The turn has been admitted, so it is too late for a refusal.
            if visit.gone.done():
                raise
        await asyncio.sleep(RETRY_SECONDS)


def _through(line: list[StandingTurn], turn: str, first_message: int) -> list[StandingTurn]:
    """The line as far as this turn, which may have been replaced since."""
    earlier = takewhile(lambda each: each.id != turn and each.first_message <= first_message, line)
    has_input = any(each.has_input for each in line if each.id == turn)
    return [*earlier, StandingTurn(turn, None, None, has_input, None, first_message)]


async def _follow(runtime: Runtime, session: str, turn: str, after: int) -> AsyncGenerator[Batch]:
    """Neither protocol can say that an ending is pending, so the stream waits until it is committed."""
    while True:
        try:
            async with aclosing(runtime.batches(session, after=after, follow=True, turn=turn)) as batches:
                async for batch in batches:
                    after = batch.last_seq
                    yield batch
            return
        except Refused as refusal:
            if refusal.code not in ("FINALIZATION_PENDING", "STORAGE_FAILED"):
                raise
        await asyncio.sleep(RETRY_SECONDS)


async def _encoded(encoder: Encoder, runtime: Runtime, session: str, turn: str, after: int) -> Body:
    finish = encoder.close
    try:
        async with aclosing(_follow(runtime, session, turn, after)) as batches:
            async for batch in batches:
                if chunks := [chunk for event in batch.events() for chunk in encoder.feed(event)]:
                    yield encoder.sse(chunks)
                if encoder.ended:
                    return
    except Refused as refusal:
        if refusal.code == "DRAINING" and runtime.continue_interrupted:
            finish = encoder.leave  # The turn has not failed: it goes on elsewhere.
    if chunks := finish():
        yield encoder.sse(chunks)
