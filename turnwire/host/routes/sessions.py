"""Operations that read sessions and look after them."""

import io
import re
from dataclasses import replace
from typing import Annotated, TypeVar

from msgspec import Struct, structs
from pydantic import Field

from turnwire.blocks.events import BlockDelta, Json
from turnwire.host import streams
from turnwire.host.disclosure import Disclosure
from turnwire.host.errors import invalid
from turnwire.host.routes.operation import ABSENT, ENTRIES, READY, Document, Streamed, Visit, operation
from turnwire.host.routes.shapes import Id, InSession, Model, Nothing, PageSize, Position
from turnwire.host.streams import BYTES, JSON_LINES, StreamResponse
from turnwire.runtime.sql.owners import Cursor, Order
from turnwire.runtime.views import Snapshot, Summary

S = TypeVar("S", bound=Summary)


class ListSessions(Model):
    order: Order = "id"
    """With "updated", the most recently active come first."""
    after: Annotated[str, Field(min_length=1)] | None = None
    """The `next` of the page before."""
    limit: PageSize = 100
    """The most sessions on the page."""


class ReadSession(InSession):
    before: Position | None = None
    """Gives the messages that precede this position, in place of the last ones."""
    limit: PageSize = 100
    """The most messages on the page."""


class ReadEvents(InSession):
    after: Position = 0
    """Gives the entries that follow this `seq`."""
    follow: bool = True
    """Wait for more entries at the end of the log."""
    turn: Id | None = None
    """Gives this turn's entries alone, and ends with it."""


class UpdateInput(InSession):
    metadata: Json
    """Takes the place of the session's metadata."""


class ForkInput(InSession):
    new_session: Id
    """The id of the copy."""
    at: Id | None = None
    """The last turn to copy. By default, the latest."""


class ImportInput(InSession):
    checkpoint: bytes
    """The export, as `export_session` gave it."""


class ReleaseInput(InSession):
    reason: Annotated[str, Field(min_length=1, max_length=1000)]
    """Why the quarantine is over, for the record."""


class Sessions(Struct, frozen=True):
    """One page of the sessions. Pass `next` as `after` for the page that follows; it is None on the last.

    Attributes:
        sessions: The summary of each.
    """

    sessions: list[Summary]
    next: str | None


@operation("GET", "/sessions", ListSessions)
async def sessions(visit: Visit, input: ListSessions) -> Sessions:
    """One page of the sessions.

    Only those that the caller may see. The cursor is one of them, so that it gives no other id away.
    """
    found: list[Summary] = []
    after = _cursor(input)
    while page := await visit.runtime.sessions(order=input.order, after=after, limit=max(input.limit + 1, 100)):
        for summary in page:
            if await visit.guard.admits(replace(visit.access, session=summary.id)):
                if len(found) == input.limit:
                    last = found[-1]
                    return Sessions(found, last.id if input.order == "id" else f"{last.active!r}_{last.id}")
                found.append(_disclosed(summary, visit.disclosure))
        after = page[-1].active, page[-1].id
    return Sessions(sessions=found, next=None)


@operation("GET", "/sessions/{session}", ReadSession, refusals=ABSENT)
async def snapshot(visit: Visit, input: ReadSession) -> Snapshot:
    """A session as it stood at `last_seq`."""
    stored = await visit.runtime.snapshot(input.session, before=input.before, limit=input.limit)
    disclosure = visit.disclosure
    entries = (entry for entry in stored.entries if not isinstance(entry.event, BlockDelta))
    return structs.replace(
        _disclosed(stored, disclosure),
        messages=[disclosure.message(message) for message in stored.messages],
        entries=[structs.replace(entry, event=disclosure.event(entry.event)) for entry in entries],
    )


@operation(
    "GET",
    "/sessions/{session}/events",
    ReadEvents,
    headers={"Last-Event-ID": "after"},
    streamed=ENTRIES,
    refusals=(*ABSENT, "TURN_NOT_FOUND", "STALE_TURN", "FINALIZATION_PENDING", "OWNERSHIP_LOST"),
)
async def events(visit: Visit, input: ReadEvents) -> StreamResponse:
    """The committed entries that follow a cursor."""
    if input.turn:
        await visit.runtime.turn(input.session, input.turn)  # A 404 can only come before the stream.
    batches = visit.runtime.batches(input.session, after=input.after, follow=input.follow, turn=input.turn)
    return streams.entries(batches, visit.disclosure)


@operation("POST", "/sessions/{session}/update", UpdateInput, refusals=ABSENT)
async def update(visit: Visit, input: UpdateInput) -> Summary:
    """Set a session's metadata, also while a turn runs."""
    await visit.runtime.update(input.session, metadata=input.metadata)
    return _disclosed(await visit.runtime.summary(input.session), visit.disclosure)


@operation(
    "POST",
    "/sessions/{session}/fork",
    ForkInput,
    refusals=(*ABSENT, "TURN_NOT_FOUND", "SESSION_BUSY", "SESSION_EXISTS"),
)
async def fork(visit: Visit, input: ForkInput) -> Summary:
    """Make a new session with a copy of this one's history."""
    await visit.guard.require_access(replace(visit.access, session=input.new_session))
    await visit.runtime.fork(input.session, input.new_session, at=input.at)
    return _disclosed(await visit.runtime.summary(input.new_session), visit.disclosure)


@operation("DELETE", "/sessions/{session}", InSession, refusals=("SESSION_BUSY", "QUARANTINED", "FINALIZATION_PENDING"))
async def delete(visit: Visit, input: InSession) -> Nothing:
    """Remove a session. To remove one that is gone succeeds."""
    await visit.runtime.delete(input.session)
    return Nothing()


@operation(
    "GET",
    "/sessions/{session}/export",
    InSession,
    states=READY,
    streamed=Streamed(JSON_LINES, "The export's lines."),
    refusals=(*ABSENT, "SESSION_BUSY", "SESSION_CORRUPT", "SESSION_POISONED", "FINALIZATION_PENDING", "OWNERSHIP_LOST"),
    permission="export",
)
async def export_session(visit: Visit, input: InSession) -> StreamResponse:
    """An export of the session, with nothing concealed.

    An export without its native data could not go on where it left off, so it is whole or forbidden.
    """
    lines = visit.runtime.export_session(input.session)
    return StreamResponse(lines, {"content-type": JSON_LINES, "cache-control": "no-store"}, first=await anext(lines))


@operation(
    "POST",
    "/sessions/{session}/import",
    ImportInput,
    document=Document(BYTES, {"type": "string", "format": "binary"}, lambda body: {"checkpoint": body}),
    refusals=("INVALID_IMPORT", "SESSION_EXISTS", *ABSENT),
    permission="import",
)
async def import_session(visit: Visit, input: ImportInput) -> Nothing:
    """Store an export under this id, whole or not at all."""
    await visit.runtime.import_session(io.BytesIO(input.checkpoint), session=input.session)
    return Nothing()


@operation(
    "POST", "/sessions/{session}/release", ReleaseInput, refusals=(*ABSENT, "NOT_QUARANTINED"), permission="release"
)
async def release(visit: Visit, input: ReleaseInput) -> Nothing:
    """End a quarantine, on an operator's word that the worker has stopped."""
    await visit.runtime.release(input.session, input.reason)
    return Nothing()


def _cursor(input: ListSessions) -> Cursor | None:
    if input.after is None or input.order == "id":
        return input.after
    if not (found := re.fullmatch(r"(\d{1,20}\.\d{1,30})_(.+)", input.after)):
        raise invalid("after: It must be the `next` of a page in this order.")
    return float(found[1]), found[2]


def _disclosed(summary: S, disclosure: Disclosure) -> S:
    return structs.replace(
        summary,
        failure=disclosure.failure(summary.failure),
        waiting=disclosure.waiting(summary.waiting),
        quarantine=disclosure.quarantine(summary.quarantine),
    )
