"""The batched append: the streamed events of many turns, in a few statements.

Each statement hands the GIL to the event loop and waits to get it back, which costs more than the statement does.
"""

from collections.abc import Sequence
from functools import cache

from turnwire.runtime.database import StorageError
from turnwire.runtime.log import Append
from turnwire.runtime.rows import Transaction

MAX_ROWS = 128
"""SQLite before 3.32 takes 999 arguments in a statement."""

_BLANK = (None,) * 6


async def append_all(tx: Transaction, appends: Sequence[Append]) -> float:
    """Store the events of all, and give their time. Raises unless each still has its claim and follows its log."""
    for start in range(0, len(appends), MAX_ROWS):
        rows = [(*each.claim, each.after, each.last_seq, each.lines) for each in appends[start : start + MAX_ROWS]]
        size = 1 << (len(rows) - 1).bit_length()  # With few sizes, the statements stay prepared.
        padded = [*rows, *[_BLANK] * (size - len(rows))]
        insert, advance = _statements(size)
        await tx.execute(insert, *[value for row in padded for value in row], tx.now)
        if await tx.fetch("SELECT changes()") != [(len(rows),)]:
            raise StorageError("A turn has lost its claim, or its log has moved.")
        await tx.execute(advance, tx.now, *[row[0] for row in padded])
    return tx.now


@cache
def _statements(size: int) -> tuple[str, str]:
    insert = (
        f"WITH new (id, head, fence, last_seq, next_seq, lines) AS (VALUES {', '.join(['(?, ?, ?, ?, ?, ?)'] * size)})"
        " INSERT INTO turnwire_batches (session, turn, first_seq, last_seq, time, lines)"
        " SELECT id, head, last_seq + 1, next_seq, ?, lines"
        " FROM new CROSS JOIN turnwire_sessions USING (id, head, fence, last_seq) WHERE NOT deleting"
    )
    advance = (
        "UPDATE turnwire_sessions SET last_seq ="
        " (SELECT max(last_seq) FROM turnwire_batches WHERE session = turnwire_sessions.id), updated = ?"
        f" WHERE id IN ({', '.join('?' * size)})"
    )
    return insert, advance
