"""Handlers for AG-UI and the AI SDK."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from turnwire.host.catalog.front_ends import (
    AG_UI_MESSAGES,
    AG_UI_RECONNECT,
    AG_UI_RUN,
    AI_SDK_MESSAGES,
    AI_SDK_RECONNECT,
    AI_SDK_RUN,
    AgUiPage,
    AiSdkPage,
    Run,
)
from turnwire.host.catalog.operation import ABSENT
from turnwire.host.catalog.shapes import InSession, Nothing
from turnwire.host.handlers.handler import Handlers, Visit
from turnwire.host.handlers.turns import check_attachments, log_failure
from turnwire.host.streams import Body, Stream
from turnwire.host.ui import ag_ui, ai_sdk
from turnwire.host.ui.encoder import Encoder
from turnwire.host.ui.run_request import RunRequest
from turnwire.runtime.database import StorageError
from turnwire.runtime.entries import Batch
from turnwire.runtime.refused import Refused
from turnwire.runtime.runtime import Runtime
from turnwire.runtime.transactions.log import MAX_SEQ
from turnwire.runtime.turn import DurableTurn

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
