"""The history projection: each turn's row holds the messages that it added."""

from msgspec.json import decode

from turnwire.blocks.messages import Message
from turnwire.runtime.database import Transaction
from turnwire.runtime.rows import SessionRow, TurnRow


async def before(tx: Transaction, turn: TurnRow) -> list[Message]:
    """The history with which the turn began."""
    rows = await tx.fetch(
        "SELECT supplied, messages FROM turnwire_turns WHERE session = ? AND first_seq >= ? AND first_seq < ?"
        " ORDER BY first_seq",
        turn.session,
        turn.history_seq,
        turn.first_seq,
    )
    return [message for row in [*rows, [turn.supplied]] for part in row for message in decode(part)]


async def between(tx: Transaction, session: SessionRow, start: int, stop: int) -> list[Message]:
    """`history[start:stop]` of the settled history. The cost grows only with the distance from its end."""
    if start >= stop:
        return []
    first = (
        "(SELECT first_seq FROM turnwire_turns WHERE session = ? AND first_seq >= ? AND position <= ?"
        " ORDER BY first_seq DESC LIMIT 1)"
    )
    rows = await tx.fetch(
        "SELECT position, supplied, CASE WHEN phase = 'settled' THEN messages END FROM turnwire_turns"
        f" WHERE session = ? AND first_seq >= {first} AND position < ? ORDER BY first_seq",
        session.id,
        session.id,
        session.history_seq,
        start,
        stop,
    )
    messages = [message for _, *parts in rows for part in parts if part for message in decode(part)]
    return messages[start - rows[0][0] : stop - rows[0][0]]
