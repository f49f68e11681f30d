"""The line: the turns that stand in a session's history, and taking turns off its end for one that replaces them.

A replaced turn keeps its row and its entries. Its row says from when on the history leaves it out.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from msgspec.json import decode

from turnwire.blocks.events import TurnEnd, TurnStart
from turnwire.blocks.messages import History, is_users
from turnwire.runtime import log
from turnwire.runtime.log import count, encode
from turnwire.runtime.refused import Refused
from turnwire.runtime.rows import SessionRow, Transaction, TurnRow, get_session, get_turn, select
from turnwire.runtime.views import StandingTurn


class Rewind(NamedTuple):
    """How a turn changes the history that it finds, before it adds to it."""

    found: History
    left: History
    """It shares with `found` the messages that are unchanged."""
    pending: bytes = b"[]"
    """The waiting calls that it inherits."""


async def standing(tx: Transaction, id: str) -> list[StandingTurn]:
    session = await get_session(tx, id)
    rows = await tx.fetch(
        "SELECT id, message_id, request_id, has_input, CASE WHEN has_input IS NULL THEN messages END, position,"
        " supplied, CASE WHEN phase = 'settled' THEN ending END FROM turnwire_turns"
        " WHERE session = ? AND first_seq >= ? AND replaced IS NULL ORDER BY first_seq",
        *(id, session.history_seq),
    )
    return [
        StandingTurn(
            id=turn,
            message_id=message_id,
            request_id=request_id,
            has_input=_has_input(has_input, messages),
            end=decode(ending, type=TurnEnd) if ending else None,
            first_message=position + count(supplied),
        )
        for turn, message_id, request_id, has_input, messages, position, supplied, ending in rows
    ]


async def to_replace(tx: Transaction, session: str, id: str) -> TurnRow:
    """The first turn that a request to replace this one takes off the line."""
    turn = await _with_input(tx, session, id)
    if turn.replaced is not None:
        by = await _replacement(tx, turn)
        raise Refused("STALE_TURN", f"Turn {id} has been replaced already, by turn {by.id}.", by.id)
    return turn


async def in_place_of(tx: Transaction, session: str, id: str) -> TurnRow | None:
    """`to_replace` for an edit that has waited. None if an edit of an earlier turn has taken this one with it."""
    turn = await _with_input(tx, session, id)
    while turn.replaced is not None:
        by = await _replacement(tx, turn)
        if cast(TurnStart, (await log.of_turn(tx, by))[0].events()[0]).replaces != turn.id:
            return None
        turn = by
    return turn


async def _with_input(tx: Transaction, session: str, id: str) -> TurnRow:
    """The turn that this one goes on from. Cut between the two, a history would say that calls which ran never did."""
    turn = await get_turn(tx, session, id)
    while turn.previous and not _has_input(turn.has_input, turn.messages):
        turn = await get_turn(tx, session, turn.previous)
    return turn


async def _replacement(tx: Transaction, turn: TurnRow) -> TurnRow:
    [by] = await select(tx, TurnRow, "session = ? AND first_seq = ?", turn.session, turn.replaced)
    return by


def _has_input(column: object, messages: bytes) -> bool:
    """Format 1 did not fill in the column."""
    return any(map(is_users, decode(messages))) if column is None else bool(column)


async def take_off(tx: Transaction, session: SessionRow, first: TurnRow) -> Rewind:
    """Take this turn and all after it off the line, for the turn that is about to open."""
    rewind = back_to(session, first, await log.rows_before(tx, first))
    sql = "UPDATE turnwire_turns SET replaced = ? WHERE session = ? AND first_seq >= ? AND replaced IS NULL"
    await tx.execute(sql, session.last_seq + 1, session.id, first.first_seq)
    return rewind


def back_to(session: SessionRow, first: TurnRow, earlier: Sequence[Sequence[Any]]) -> Rewind:
    """Return to the history that `first` found, out of the `earlier` rows, or to the one that it was supplied."""
    if first.history_seq == first.first_seq:
        session.history_seq = session.last_seq + 1
        return Rewind([], decode(first.supplied))
    session.history_seq = first.history_seq
    return Rewind(history := log.joined(earlier), history)


def held_by_row(session: SessionRow, rewind: Rewind) -> bytes:
    """The history from the first message that changes, at which the session's then ends."""
    pairs = enumerate(zip(rewind.left, rewind.found, strict=False))
    unchanged = min(len(rewind.left), len(rewind.found))
    session.message_count = next((place for place, (new, old) in pairs if new is not old), unchanged)
    return encode(rewind.left[session.message_count :])
