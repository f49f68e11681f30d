"""Operations in the protocols of AG-UI and the AI SDK. Their bodies may hold more than is read."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from msgspec.structs import asdict

from turnwire.blocks.events import Json
from turnwire.host.routes.operation import ABSENT, Document, Streamed, Visit, operation
from turnwire.host.routes.shapes import Id, InSession, Model, Nothing, schema_of
from turnwire.host.routes.turns import ANSWER_REFUSALS, check_attachments, log_failure
from turnwire.host.streams import JSON, SSE, Body, StreamResponse
from turnwire.host.ui import ag_ui, ai_sdk
from turnwire.host.ui.encoder import Encoder
from turnwire.host.ui.run_request import RunRequest
from turnwire.runtime.database import StorageError
from turnwire.runtime.log import MAX_SEQ, Batch
from turnwire.runtime.refused import Refused
from turnwire.runtime.runtime import DurableTurn, Runtime


class RunInput(InSession):
    """A `RunRequest`, within the host's limits."""

    request_id: Id
    input: str | list[Json] | None
    answers: Json | None
    held: list[Json] | None


class AgUiPage(Model):
    messages: list[Json]
    interrupts: list[Json]
    live_turn: str | None


class AiSdkPage(Model):
    messages: list[Json]
    live_turn: str | None


def _document(body: type, read: Callable[[bytes], RunRequest]) -> Document:
    return Document(JSON, schema_of(body), lambda data: asdict(read(data)))


RETRY_SECONDS = 0.25
_GONE = ("STALE_TURN", *ABSENT, "TURN_NOT_FOUND")
"""The session may be deleted between finding its turn and reading it."""
_AG_UI_RUN = Streamed(SSE, "One AG-UI run.")
_UI_MESSAGE = Streamed(SSE, "One UI message stream.")
_AG_UI_BODY = _document(ag_ui.RunAgentInput, ag_ui.read_request)
_AG_UI_IDS = _document(ag_ui.RunAgentInput, ag_ui.read_reconnect)
_CHAT_BODY = _document(ai_sdk.ChatBody, ai_sdk.read_request)


@operation("POST", "/ag-ui", RunInput, document=_AG_UI_BODY, streamed=_AG_UI_RUN, refusals=ANSWER_REFUSALS + _GONE)
async def ag_ui_run(visit: Visit, run: RunInput) -> StreamResponse:
    """Run a turn for an AG-UI client. The thread is the session."""
    return await _run(visit, ag_ui.AgUiEncoder, run)


@operation("POST", "/ag-ui/reconnect", RunInput, kind="query", document=_AG_UI_IDS, streamed=_AG_UI_RUN, refusals=_GONE)
async def ag_ui_reconnect(visit: Visit, run: RunInput) -> StreamResponse:
    """Bring an AG-UI client up to date, and follow the latest turn to its end."""
    turn = await visit.runtime.turn(run.session)
    return await _rejoin(visit, ag_ui.AgUiEncoder, RunRequest(run.session, run.request_id), turn.id)


@operation("GET", "/ag-ui/{session}/messages", InSession, refusals=ABSENT)
async def ag_ui_messages(visit: Visit, input: InSession) -> AgUiPage:
    """What an AG-UI client starts with on a reloaded page."""
    snapshot = await visit.runtime.snapshot(input.session, limit=MAX_SEQ)
    messages = ag_ui.messages(snapshot.messages, details=visit.disclosure.details)
    return AgUiPage(messages=messages, interrupts=ag_ui.interrupts(snapshot.waiting), live_turn=snapshot.live_turn)


@operation("POST", "/ai-sdk", RunInput, document=_CHAT_BODY, streamed=_UI_MESSAGE, refusals=ANSWER_REFUSALS + _GONE)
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


@operation("GET", "/ai-sdk/{session}/messages", InSession, refusals=ABSENT)
async def ai_sdk_messages(visit: Visit, input: InSession) -> AiSdkPage:
    """What the AI SDK's chat starts with on a reloaded page."""
    snapshot = await visit.runtime.snapshot(input.session, limit=MAX_SEQ)
    messages = ai_sdk.messages(snapshot.messages, snapshot.waiting, details=visit.disclosure.details)
    return AiSdkPage(messages=messages, live_turn=snapshot.live_turn)


async def _run(visit: Visit, protocol: type[Encoder], run: RunInput) -> StreamResponse:
    request = RunRequest(**dict(run))
    try:
        turn = await _start(visit, request)
    except Refused as refusal:
        if refusal.code == "REQUEST_ALREADY_ADMITTED" and refusal.turn_id:  # The client lost its first response.
            return await _rejoin(visit, protocol, request, refusal.turn_id)
        raise
    log_failure(turn)
    with visit.runtime.following(turn.session):
        encoder = await _encoder(visit, protocol, request, turn.id)
    return StreamResponse(_encoded(encoder, visit.runtime, turn.session, turn.id, 0), encoder.headers)


async def _start(visit: Visit, request: RunRequest) -> DurableTurn:
    runtime, context = visit.runtime, await visit.guard.context(visit.access)
    if request.input is None:
        answers = request.answers or {}
        return await runtime.answer(request.session, answers, request_id=request.request_id, context=context)
    check_attachments(visit, request.input)
    return await runtime.send(request.session, request.input, request_id=request.request_id, context=context)


async def _rejoin(visit: Visit, protocol: type[Encoder], request: RunRequest, turn: str) -> StreamResponse:
    runtime, session = visit.runtime, request.session
    with runtime.following(session):
        turns = await runtime.chain(session, turn)
        encoder = await _encoder(visit, protocol, request, turns[0])
        seen = [batch for each in turns async for batch in runtime.batches(session, turn=each)]
    first = encoder.sse(encoder.resume(event for batch in seen for event in batch.events()))
    rest = _encoded(encoder, runtime, session, turns[-1], seen[-1].last_seq)
    return StreamResponse(rest, encoder.headers, first=first)


async def _encoder(visit: Visit, protocol: type[Encoder], request: RunRequest, turn: str) -> Encoder:
    while True:
        try:
            history = await visit.runtime.history(request.session, turn)
            return protocol(request, history, details=visit.disclosure.details)
        except StorageError:  # The turn has been admitted, so it is too late for a refusal.
            if visit.gone.done():
                raise
        await asyncio.sleep(RETRY_SECONDS)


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
    except Refused as refusal:
        if (
            refusal.code == "DRAINING" and runtime.continue_interrupted
        ):  # The turn has not failed: it goes on elsewhere.
            finish = encoder.leave
    if chunks := finish():
        yield encoder.sse(chunks)
