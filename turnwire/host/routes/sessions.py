"""Operations that read sessions and look after them."""

import io
from dataclasses import replace
from typing import Annotated, cast

from pydantic import Field

from turnwire.blocks.events import BlockDelta, Json
from turnwire.host import streams
from turnwire.host.disclosure import Disclosure
from turnwire.host.routes.handler import Handlers, Visit
from turnwire.host.routes.operation import (
    ABSENT,
    BYTES,
    ENTRIES,
    JSON_LINES,
    OPEN,
    READY,
    STREAM_ONLY,
    AnyOperation,
    Document,
    Operation,
    Streamed,
)
from turnwire.host.routes.shapes import (
    Entry,
    Event,
    Failure,
    Id,
    InSession,
    Model,
    Nothing,
    PageSize,
    Position,
    Usage,
    Waiting,
)
from turnwire.host.streams import Stream
from turnwire.runtime import views
from turnwire.runtime.views import SessionState


class ListSessions(Model):
    after: Id | None = None
    limit: PageSize = 100


class ReadSession(InSession):
    before: Position | None = None
    """Gives the messages that precede this position, in place of the last ones."""
    limit: PageSize = 100


class ReadEvents(InSession):
    after: Position = 0
    follow: bool = True
    turn: Id | None = None
    """Gives this turn's entries alone, and ends with it."""


class Import(InSession):
    checkpoint: bytes


class Release(InSession):
    reason: Annotated[str, Field(min_length=1, max_length=1000)]


class Summary(Model):
    # Named one by one, so that a field which the runtime gains is not sent until it has been judged safe.
    id: str
    state: SessionState
    last_seq: int
    live_turn: str | None
    last_turn: str
    failure: Failure | None
    waiting: list[Waiting]
    resumable: bool
    quarantine: str | None
    usage: Usage
    cost_usd: float | None
    created: float
    updated: float


class Sessions(Model):
    sessions: list[Summary]
    next: str | None
    """Pass it as `after` for the next page. Null on the last."""


class OpenBlock(Model):
    start: Event
    text: str


class Snapshot(Summary):
    messages: list[Json]
    first_message: int
    """The position of the first of `messages`. Pass it as `before` for the page above."""
    open_blocks: list[OpenBlock]
    entries: list[Entry]
    """Those of the unfinished turn, without its deltas."""


SESSIONS = Operation(
    name="sessions",
    summary="One page of the sessions, by id.",
    kind="query",
    method="GET",
    path="/sessions",
    states=OPEN,
    input=ListSessions,
    outputs={200: Sessions},
)
SNAPSHOT = Operation(
    name="snapshot",
    summary="A session as it stood at `last_seq`.",
    kind="query",
    method="GET",
    path="/sessions/{session}",
    states=OPEN,
    input=ReadSession,
    outputs={200: Snapshot},
    refusals=ABSENT,
)
EVENTS = Operation(
    name="events",
    summary="The committed entries that follow a cursor.",
    kind="query",
    method="GET",
    path="/sessions/{session}/events",
    states=OPEN,
    input=ReadEvents,
    headers={"Last-Event-ID": "after"},
    outputs=STREAM_ONLY,
    streamed=ENTRIES,
    refusals=(*ABSENT, "TURN_NOT_FOUND", "STALE_TURN", "FINALIZATION_PENDING", "OWNERSHIP_LOST"),
)
DELETE = Operation(
    name="delete",
    summary="Remove a session. To remove one that is gone succeeds.",
    kind="command",
    method="DELETE",
    path="/sessions/{session}",
    states=READY,
    input=InSession,
    outputs={204: Nothing},
    refusals=("SESSION_BUSY", "QUARANTINED", "FINALIZATION_PENDING"),
)
EXPORT = Operation(
    name="export_session",
    summary="A checkpoint of the session, with nothing concealed.",
    kind="query",
    method="GET",
    path="/sessions/{session}/export",
    states=READY,
    input=InSession,
    outputs=STREAM_ONLY,
    streamed=Streamed(JSON_LINES, "The checkpoint's lines."),
    refusals=(*ABSENT, "SESSION_BUSY", "SESSION_CORRUPT", "SESSION_POISONED", "FINALIZATION_PENDING", "OWNERSHIP_LOST"),
    permission="export",
)
IMPORT = Operation(
    name="import_session",
    summary="Store a checkpoint under this id, whole or not at all.",
    kind="command",
    method="POST",
    path="/sessions/{session}/import",
    states=READY,
    input=Import,
    document=Document(BYTES, {"type": "string", "format": "binary"}, lambda body: {"checkpoint": body}),
    outputs={204: Nothing},
    refusals=("INVALID_IMPORT", "SESSION_EXISTS", "SESSION_DELETED"),
    permission="import",
)
RELEASE = Operation(
    name="release",
    summary="End a quarantine, on an operator's word that the worker has stopped.",
    kind="command",
    method="POST",
    path="/sessions/{session}/release",
    states=READY,
    input=Release,
    outputs={204: Nothing},
    refusals=(*ABSENT, "NOT_QUARANTINED"),
    permission="release",
)

OPERATIONS: tuple[AnyOperation, ...] = (SESSIONS, SNAPSHOT, EVENTS, DELETE, EXPORT, IMPORT, RELEASE)


# Handlers that read sessions and look after them.

handles = Handlers()


@handles(SESSIONS)
async def list_sessions(visit: Visit, input: ListSessions) -> Sessions:
    """Only those that the caller may see. The cursor is one of them, so that it gives no other id away."""
    found: list[Summary] = []
    after = input.after
    while page := await visit.runtime.sessions(after=after, limit=max(input.limit + 1, 100)):
        for summary in page:
            if await visit.guard.admits(replace(visit.access, session=summary.id)):
                if len(found) == input.limit:
                    return Sessions(sessions=found, next=found[-1].id)
                found.append(Summary(**_summary(summary, visit.disclosure)))
        after = page[-1].id
    return Sessions(sessions=found, next=None)


@handles(SNAPSHOT)
async def snapshot(visit: Visit, input: ReadSession) -> Snapshot:
    stored = await visit.runtime.snapshot(input.session, before=input.before, limit=input.limit)
    disclosure = visit.disclosure
    return Snapshot(
        **_summary(stored, disclosure),
        messages=[disclosure.message(message) for message in stored.messages],
        first_message=stored.first_message,
        open_blocks=[OpenBlock(start=cast(Event, block.start), text=block.text) for block in stored.open_blocks],
        entries=[
            Entry(seq=entry.seq, turn=entry.turn, event=disclosure.event(entry.event))
            for entry in stored.entries
            if not isinstance(entry.event, BlockDelta)
        ],
    )


@handles(EVENTS)
async def events(visit: Visit, input: ReadEvents) -> Stream:
    if input.turn:
        await visit.runtime.turn(input.session, input.turn)  # A 404 can only come before the stream.
    batches = visit.runtime.batches(input.session, after=input.after, follow=input.follow, turn=input.turn)
    return streams.entries(batches, visit.disclosure)


@handles(DELETE)
async def delete(visit: Visit, input: InSession) -> Nothing:
    await visit.runtime.delete(input.session)
    return Nothing()


@handles(EXPORT)
async def export_session(visit: Visit, input: InSession) -> Stream:
    """A checkpoint without its native data could not go on where it left off, so it is whole or forbidden."""
    lines = visit.runtime.export_session(input.session)
    return Stream(lines, {"content-type": JSON_LINES, "cache-control": "no-store"}, first=await anext(lines))


@handles(IMPORT)
async def import_session(visit: Visit, input: Import) -> Nothing:
    await visit.runtime.import_session(io.BytesIO(input.checkpoint), session=input.session)
    return Nothing()


@handles(RELEASE)
async def release(visit: Visit, input: Release) -> Nothing:
    await visit.runtime.release(input.session, input.reason)
    return Nothing()


def _summary(summary: views.Summary, disclosure: Disclosure) -> Json:
    return {name: getattr(summary, name) for name in Summary.model_fields} | {
        "failure": disclosure.failure(summary.failure),
        "waiting": disclosure.waiting(summary.waiting),
        "quarantine": disclosure.quarantine(summary.quarantine),
    }
