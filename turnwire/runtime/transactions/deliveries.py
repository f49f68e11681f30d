"""The queue of after-turn hooks."""

from turnwire.runtime.codec import encode
from turnwire.runtime.database import Transaction
from turnwire.runtime.rows import SessionRow, WorkerRow
from turnwire.runtime.transactions.reading import record_of
from turnwire.runtime.transactions.tables import find, get_turn, save, select
from turnwire.runtime.views import TurnRecord

MAX_DELAY = 600

_DUE = "kind = 'hook' AND (owner IS NULL OR owner = ?) AND due <= ?"
"""The hooks that are this owner's or nobody's, and that need wait no longer."""


async def owed(tx: Transaction) -> dict[str, int]:
    """How many calls of each hook are due."""
    rows = await tx.fetch(f"SELECT name, count(*) FROM turnwire_workers WHERE {_DUE} GROUP BY name", tx.owner, tx.now)
    return {row[0]: row[1] for row in rows}


async def due(tx: Transaction, name: str, limit: int) -> list[WorkerRow]:
    return await select(tx, WorkerRow, f"{_DUE} AND name = ? ORDER BY due LIMIT ?", tx.owner, tx.now, name, limit)


async def claim(tx: Transaction, session: SessionRow, turn: str, name: str) -> TurnRecord | None:
    """Take a hook that is not another owner's, and give the turn to call it with."""
    worker = await find(tx, WorkerRow, session.id, turn, "hook", name)
    if session.deleting or not worker or worker.owner not in (None, tx.owner) or worker.due > tx.now:
        return None
    worker.owner = tx.owner
    await save(tx, worker)
    return record_of(await get_turn(tx, session.id, turn), owned=True)


async def postpone(tx: Transaction, session: SessionRow, turn: str, name: str, error: str) -> None:
    worker = await find(tx, WorkerRow, session.id, turn, "hook", name)
    if worker and worker.owner == tx.owner:
        worker.owner, worker.detail = None, encode(error)
        worker.due = tx.now + min(2**worker.attempts - 1, MAX_DELAY)
        worker.attempts += 1
        await save(tx, worker)
