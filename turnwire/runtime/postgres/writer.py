"""Writing under a session's lock."""

import asyncio
import hashlib
import time
from collections import OrderedDict
from copy import copy
from weakref import WeakValueDictionary

from turnwire.runtime.database import T, Writing, logger
from turnwire.runtime.postgres.append import Batcher, Statement
from turnwire.runtime.postgres.connections import ConnectionPool
from turnwire.runtime.postgres.lease import HostLease
from turnwire.runtime.postgres.transaction import transaction
from turnwire.runtime.postgres.wakeups import Wakeups
from turnwire.runtime.rows import SessionRow, Transaction

MAX_REMEMBERED = 20_000

_PHASES = ("running", "staged", "settled")


class PostgresWriter:
    def __init__(self, pool: ConnectionPool, store: int, lease: HostLease, wakeups: Wakeups) -> None:
        self._pool = pool
        self._batcher = Batcher(pool)
        self._store = store
        self._lease = lease
        self._wakeups = wakeups
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._remembered: OrderedDict[str, SessionRow] = OrderedDict()
        self._clock_offset: float | None = None

    async def write(self, session: str, work: Writing[T], *, pure: bool) -> T:
        # Writers queue here, so that one locked session cannot tie up the whole pool.
        async with self._queues.setdefault(session, asyncio.Lock()):
            owner = await self._lease.held()
            known = self._remembered.get(session) or SessionRow(session)
            done = await self._by_append(owner, known, work) if pure else None
            while not done:
                done = await self._by_transaction(owner, known, work)
            row, result = done
            self._remember(row)
        self._wakeups.changed(session)
        if row.aborting and row.phase == "running" and row.owner and row.owner != owner:
            self._wakeups.call(row.owner)
        return result

    async def check_turns(self, rows: list[SessionRow]) -> None:
        """Give up those of these sessions' turns that have lost commits, also if they had ended here."""
        for row in rows:
            if _went_back(row, self._remembered.get(row.id, row)):
                await self.write(row.id, _nothing, pure=False)

    async def _by_transaction(self, owner: str, known: SessionRow, work: Writing[T]) -> tuple[SessionRow, T] | None:
        """Give None if it had to give up the session's turn first, in a commit that no refusal of `work` undoes."""
        async with transaction(self._pool, owner) as tx:
            row = await tx.begin_writing(known.id, self._lock_of(known.id))
            self._clock_offset = tx.now - time.monotonic()
            if not (row.owner and (row.owner == owner or row.head == known.head) and _went_back(row, known)):
                result = await work(tx, row)
                return copy(row), result
            await _give_up(tx, row)
        logger.error("The database has lost commits of turn %s in session %r, as in a failover.", row.head, row.id)
        return None

    async def _by_append(self, owner: str, known: SessionRow, work: Writing[T]) -> tuple[SessionRow, T] | None:
        # A shared connection gets its settings only inside a transaction.
        if self._clock_offset is None or self._pool.connector.shared:
            return None
        statement = Statement(known, owner, max(known.updated, time.monotonic() + self._clock_offset))
        try:
            result = await work(statement, copy(known))
            sql, args = statement.build(self._lock_of(known.id))
        except Exception:  # It does not fit, or it failed on a row or a read that only a transaction can confirm.
            return None
        return (statement.row, result) if await self._batcher.send(known.id, sql, args) else None

    def _lock_of(self, session: str) -> int:
        """The key of an advisory lock, which stands in for the row's lock while there is no row."""
        digest = hashlib.blake2b(f"{self._store} {session}".encode(), digest_size=8).digest()
        return int.from_bytes(digest) >> 1

    def _remember(self, row: SessionRow) -> None:
        self._remembered[row.id] = row
        self._remembered.move_to_end(row.id)
        if len(self._remembered) > MAX_REMEMBERED:  # A live turn's row stays, since it shows a loss.
            self._remembered.pop(next((id for id, old in self._remembered.items() if old.phase == "settled"), ""), None)


def _went_back(stored: SessionRow, known: SessionRow) -> bool:
    """Whether an unsettled session is behind where this host left it."""
    now, before = ((row.last_seq, _PHASES.index(row.phase), row.updated) for row in (stored, known))
    return stored.phase != "settled" and stored.root == known.root and now < before


async def _give_up(tx: Transaction, row: SessionRow) -> None:
    """Fence this host off, and leave the turn and its workers to recovery, as a dead host's are."""
    await tx.execute("UPDATE turnwire_sessions SET owner = NULL, fence = fence + 1 WHERE id = ?", row.id)
    await tx.execute("UPDATE turnwire_workers SET owner = '' WHERE session = ? AND turn = ?", row.id, row.head)


async def _nothing(tx: Transaction, row: SessionRow) -> None:
    pass
