"""Handlers that read sessions and look after them."""

import io
from dataclasses import replace
from typing import cast

from turnwire.blocks.events import BlockDelta, Event, Json
from turnwire.host import streams
from turnwire.host.catalog.operation import JSON_LINES
from turnwire.host.catalog.sessions import (
    DELETE,
    EVENTS,
    EXPORT,
    IMPORT,
    RELEASE,
    SESSIONS,
    SNAPSHOT,
    Import,
    ListSessions,
    OpenBlock,
    ReadEvents,
    ReadSession,
    Release,
    Sessions,
    Snapshot,
    Summary,
)
from turnwire.host.catalog.shapes import Entry, InSession, Nothing
from turnwire.host.disclosure import Disclosure
from turnwire.host.handlers.handler import Handlers, Visit
from turnwire.host.streams import Stream
from turnwire.runtime import views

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
