"""Forking: a new session with a copy of another's standing turns, which shares nothing with it.

The copy is written as an export and read as an import, so its history and its rows are worked out as any session's.
"""

from collections.abc import Iterator
from typing import cast

from msgspec.json import decode
from msgspec.structs import replace

from turnwire.blocks.events import AttemptEnd, AttemptUpdate, Event, Steered, TurnEnd, TurnStart
from turnwire.blocks.messages import History, Message
from turnwire.runtime import log
from turnwire.runtime.log import Batch, encode
from turnwire.runtime.refused import Refused
from turnwire.runtime.rows import SessionRow, Transaction, TurnRow, get_session, get_turn, select
from turnwire.runtime.sql import chain, export
from turnwire.runtime.sql.export import Contents


async def source(tx: Transaction, id: str, at: str | None) -> list[Contents]:
    """The rows of each turn that stood in the history when this one, or its last successor, had ended."""
    session = await get_session(tx, id)
    at = at or session.head or ""
    last = await get_turn(tx, id, (await chain.around(tx, id, at) or [at])[-1])
    if last.phase != "settled":
        raise Refused("SESSION_BUSY", f"Turn {last.id} has not ended. Fork at an earlier one, or wait.", last.id)
    where = "session = ? AND first_seq BETWEEN ? AND ? AND (replaced IS NULL OR replaced > ?) ORDER BY first_seq"
    return [
        Contents(session, [turn], await log.calls(tx, id, "turn = ?", turn.id), await log.of_turn(tx, turn))
        for turn in await select(tx, TurnRow, where, id, last.history_seq, last.first_seq, last.first_seq)
    ]


def lines_of(turns: list[Contents]) -> Iterator[bytes]:
    """The export of a session that has had only these turns."""
    origin, [last] = turns[-1].session, turns[-1].turns
    fork = SessionRow(origin.id, belongs_to=origin.belongs_to, metadata=origin.metadata)
    failure = decode(last.ending, type=TurnEnd).failure
    fork.resumable = last.id if failure and failure.resumable else None
    yield export.first_line(fork)
    for _, [turn], calls, batches in turns:
        shift = fork.last_seq + 1 - turn.first_seq
        moved = [_moved(batch, shift, fork.head, is_last=turn is last) for batch in batches]
        row = replace(turn, first_seq=fork.last_seq + 1, history_seq=1)
        row.supplied = encode(_without_conversation(decode(turn.supplied)))
        yield from export.lines_of(Contents(fork, [row], calls, moved))
        fork.head, fork.last_seq = turn.id, moved[-1].last_seq
    yield export.last_line(fork)


async def create(tx: Transaction, session: SessionRow, contents: Contents) -> None:
    if session.exists and not session.deleting:
        raise Refused("SESSION_EXISTS", f"There is a session {session.id!r} already. Fork to another id.")
    contents.session.created = tx.now
    await export.restore(tx, session, contents)


def _moved(batch: Batch, shift: int, previous: str | None, *, is_last: bool) -> Batch:
    lines = [
        line if (copied := _copied(event, previous, is_last=is_last)) is event else encode(copied) + b"\n"
        for line, event in zip(batch.lines.splitlines(keepends=True), batch.events(), strict=True)
    ]
    return replace(batch, first_seq=batch.first_seq + shift, last_seq=batch.last_seq + shift, lines=b"".join(lines))


def _copied(event: Event, previous: str | None, *, is_last: bool) -> Event:
    """The event without what stays the source's: receipts, spending, a CLI's conversation, and work that is owed."""
    match event:
        case TurnStart():
            return replace(event, previous=previous, request_id=None, replaces=None)
        case Steered():
            return replace(event, request_id=None)
        case AttemptUpdate() | AttemptEnd():
            return replace(event, conversation=None)
        case TurnEnd():
            end = replace(event, usage=None, cost_usd=None, known_cost_usd=None, conversation=None)
            return replace(end, waiting=None, continues=False) if is_last else end
    return event


def _without_conversation(history: History) -> list[Message]:
    """The history, no longer ending on a CLI's conversation: that stays the source's, and is deleted with it."""
    messages = list(history)
    for place, message in reversed(list(enumerate(messages))):
        if "conversation" in message:
            messages[place] = cast(Message, {key: value for key, value in message.items() if key != "conversation"})
        if message["role"] == "assistant":
            break
    return messages
