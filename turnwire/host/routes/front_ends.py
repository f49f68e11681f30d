"""Operations in the protocols of AG-UI and the AI SDK. Their bodies may hold more than is read."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec.structs import asdict

from turnwire.blocks.events import Json
from turnwire.host.routes.handler import Handlers, Visit
from turnwire.host.routes.operation import (
    ABSENT,
    JSON,
    OPEN,
    READY,
    SSE,
    STREAM_ONLY,
    AnyOperation,
    Document,
    Operation,
    Streamed,
)
from turnwire.host.routes.shapes import Id, InSession, Model, Nothing, schema_of
from turnwire.host.routes.turns import ANSWER_REFUSALS, check_attachments, log_failure
from turnwire.host.streams import Body, Stream
from turnwire.host.ui import ag_ui, ai_sdk
from turnwire.host.ui.encoder import Encoder
from turnwire.host.ui.run_request import RunRequest
from turnwire.runtime.database import StorageError
from turnwire.runtime.entries import Batch
from turnwire.runtime.refused import Refused
from turnwire.runtime.runtime import DurableTurn, Runtime
from turnwire.runtime.sql.log import MAX_SEQ


class Run(InSession):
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


_GONE = ("STALE_TURN", *ABSENT, "TURN_NOT_FOUND")
"""The session may be deleted between finding its turn and reading it."""
_AG_UI_RUN = Streamed(SSE, "One AG-UI run.")
_UI_MESSAGE = Streamed(SSE, "One UI message stream.")

AG_UI_RUN = Operation(
    name="ag_ui_run",
    summary="Run a turn for an AG-UI client. The thread is the session.",
    kind="command",
    method="POST",
    path="/ag-ui",
    states=READY,
    input=Run,
    document=Document(JSON, schema_of(ag_ui.RunAgentInput), lambda body: asdict(ag_ui.read_request(body))),
    outputs=STREAM_ONLY,
    streamed=_AG_UI_RUN,
    refusals=(*ANSWER_REFUSALS, *_GONE),
)
AG_UI_RECONNECT = Operation(
    name="ag_ui_reconnect",
    summary="Bring an AG-UI client up to date, and follow the latest turn to its end.",
    kind="query",
    method="POST",
    path="/ag-ui/reconnect",
    states=OPEN,
    input=Run,
    document=Document(JSON, schema_of(ag_ui.RunAgentInput), lambda body: asdict(ag_ui.read_reconnect(body))),
    outputs=STREAM_ONLY,
    streamed=_AG_UI_RUN,
    refusals=_GONE,
)
AG_UI_MESSAGES = Operation(
    name="ag_ui_messages",
    summary="What an AG-UI client starts with on a reloaded page.",
    kind="query",
    method="GET",
    path="/ag-ui/{session}/messages",
    states=OPEN,
    input=InSession,
    outputs={200: AgUiPage},
    refusals=ABSENT,
)
AI_SDK_RUN = Operation(
    name="ai_sdk_run",
    summary="Run a turn for the AI SDK's chat transport. The chat is the session.",
    kind="command",
    method="POST",
    path="/ai-sdk",
    states=READY,
    input=Run,
    document=Document(JSON, schema_of(ai_sdk.ChatBody), lambda body: asdict(ai_sdk.read_request(body))),
    outputs=STREAM_ONLY,
    streamed=_UI_MESSAGE,
    refusals=(*ANSWER_REFUSALS, *_GONE),
)
AI_SDK_RECONNECT = Operation(
    name="ai_sdk_reconnect",
    summary="The latest reply from its start, followed to its end. A chat that has none gets 204.",
    kind="query",
    method="GET",
    path="/ai-sdk/{session}/stream",
    states=OPEN,
    input=InSession,
    outputs={204: Nothing},
    streamed=_UI_MESSAGE,
    refusals=_GONE,
)
AI_SDK_MESSAGES = Operation(
    name="ai_sdk_messages",
    summary="What the AI SDK's chat starts with on a reloaded page.",
    kind="query",
    method="GET",
    path="/ai-sdk/{session}/messages",
    states=OPEN,
    input=InSession,
    outputs={200: AiSdkPage},
    refusals=ABSENT,
)

OPERATIONS: tuple[AnyOperation, ...] = (
    AG_UI_RUN,
    AG_UI_RECONNECT,
    AG_UI_MESSAGES,
    AI_SDK_RUN,
    AI_SDK_RECONNECT,
    AI_SDK_MESSAGES,
)


# Handlers for AG-UI and the AI SDK.

RETRY_SECONDS = 0.25

handles = Handlers()


@handles(AG_UI_RUN)
async def ag_ui_run(visit: Visit, run: Run) -> Stream:
    return await _run(visit, ag_ui.AgUiEncoder, RunRequest(**dict(run)))


@handles(AG_UI_RECONNECT)
async def ag_ui_reconnect(visit: Visit, run: Run) -> Stream:
    turn = await visit.runtime.turn(run.session)
    return await _rejoin(visit, ag_ui.AgUiEncoder, RunRequest(run.session, run.request_id), turn.id)


@handles(AG_UI_MESSAGES)
async def ag_ui_messages(visit: Visit, input: InSession) -> AgUiPage:
    snapshot = await visit.runtime.snapshot(input.session, limit=MAX_SEQ)
    messages = ag_ui.messages(snapshot.messages, details=visit.disclosure.details)
    return AgUiPage(messages=messages, interrupts=ag_ui.interrupts(snapshot.waiting), live_turn=snapshot.live_turn)


@handles(AI_SDK_RUN)
async def ai_sdk_run(visit: Visit, run: Run) -> Stream:
    return await _run(visit, ai_sdk.AiSdkEncoder, RunRequest(**dict(run)))


@handles(AI_SDK_RECONNECT)
async def ai_sdk_reconnect(visit: Visit, input: InSession) -> Stream | Nothing:
    """A turn that has ended is sent too: it may have ended while this client was away."""
    try:
        turn = await visit.runtime.turn(input.session)
    except Refused as refusal:
        if refusal.code in ABSENT:
            return Nothing()
        raise
    return await _rejoin(visit, ai_sdk.AiSdkEncoder, RunRequest(input.session, turn.id), turn.id)


@handles(AI_SDK_MESSAGES)
async def ai_sdk_messages(visit: Visit, input: InSession) -> AiSdkPage:
    snapshot = await visit.runtime.snapshot(input.session, limit=MAX_SEQ)
    messages = ai_sdk.messages(snapshot.messages, snapshot.waiting, details=visit.disclosure.details)
    return AiSdkPage(messages=messages, live_turn=snapshot.live_turn)


async def _run(visit: Visit, protocol: type[Encoder], request: RunRequest) -> Stream:
    try:
        turn = await _start(visit, request)
    except Refused as refusal:
        if refusal.code == "REQUEST_ALREADY_ADMITTED" and refusal.turn_id:  # The client lost its first response.
            return await _rejoin(visit, protocol, request, refusal.turn_id)
        raise
    log_failure(turn)
    encoder = await _encoder(visit, protocol, request, turn.id)
    return Stream(_encoded(encoder, _follow(visit.runtime, turn.session, turn.id, 0)), encoder.headers)


async def _start(visit: Visit, request: RunRequest) -> DurableTurn:
    runtime, context = visit.runtime, await visit.guard.context(visit.access)
    if request.input is None:
        answers = request.answers or {}
        return await runtime.answer(request.session, answers, request_id=request.request_id, context=context)
    check_attachments(visit, request.input)
    return await runtime.send(request.session, request.input, request_id=request.request_id, context=context)


async def _rejoin(visit: Visit, protocol: type[Encoder], request: RunRequest, turn: str) -> Stream:
    encoder = await _encoder(visit, protocol, request, turn)
    seen = [batch async for batch in visit.runtime.batches(request.session, turn=turn)]
    first = encoder.sse(encoder.resume(event for batch in seen for event in batch.events()))
    rest = _follow(visit.runtime, request.session, turn, seen[-1].last_seq)
    return Stream(_encoded(encoder, rest), encoder.headers, first=first)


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
                return
        await asyncio.sleep(RETRY_SECONDS)


async def _encoded(encoder: Encoder, batches: AsyncGenerator[Batch]) -> Body:
    async with aclosing(batches):
        async for batch in batches:
            if chunks := [chunk for event in batch.events() for chunk in encoder.feed(event)]:
                yield encoder.sse(chunks)
    if chunks := encoder.close():
        yield encoder.sse(chunks)
