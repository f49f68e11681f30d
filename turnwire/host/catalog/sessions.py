"""Operations that read sessions and look after them."""

from typing import Annotated

from pydantic import Field

from turnwire.blocks.events import Json
from turnwire.host.catalog.operation import (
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
from turnwire.host.catalog.shapes import (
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
