"""Writing under a session's lock."""

import asyncio
import hashlib
import time
from collections import OrderedDict
from copy import copy
from weakref import WeakValueDictionary

from turnwire.runtime.database import T, Writing
from turnwire.runtime.postgres.connections import Pool
from turnwire.runtime.postgres.courier import Courier
from turnwire.runtime.postgres.guess import CannotGuess, Guess
from turnwire.runtime.postgres.lease import Lease
from turnwire.runtime.postgres.statements import CLOCK
from turnwire.runtime.postgres.transaction import PostgresTransaction
from turnwire.runtime.postgres.wakeups import Wakeups
from turnwire.runtime.refused import Refused
from turnwire.runtime.rows import SessionRow

MAX_REMEMBERED = 20_000

_LOCK_ROW = (
    f"SELECT {CLOCK}, locked.* FROM (SELECT) AS always LEFT JOIN"
    f" (SELECT {', '.join(SessionRow.__struct_fields__)} FROM turnwire_sessions WHERE id = ? FOR UPDATE) AS locked"
    " ON true"
)


class Writer:
    def __init__(self, pool: Pool, store: int, lease: Lease, wakeups: Wakeups) -> None:
        self._pool = pool
        self._courier = Courier(pool)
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
            known = self._remembered.pop(session, None) or SessionRow(session)
            guessed = await self._by_guess(owner, known, work) if pure else None
            row, result = guessed or await self._by_transaction(owner, session, work)
            self._remember(row)
        self._wakeups.changed(session)
        if row.aborting and row.phase == "running" and row.owner and row.owner != owner:
            self._wakeups.call(row.owner)
        return result

    async def _by_transaction(self, owner: str, session: str, work: Writing[T]) -> tuple[SessionRow, T]:
        async with self._pool.connection() as connection, PostgresTransaction(connection, owner) as tx:
            await tx.begin(
                f"BEGIN; SET LOCAL application_name = '{owner}';"  # A lapsed host is evicted by this name.
                f" SELECT pg_advisory_xact_lock({self._lock_of(session)})"
            )
            [(tx.now, *values)] = await tx.fetch(_LOCK_ROW, session)
            self._clock_offset = tx.now - time.monotonic()
            row = SessionRow(session) if values[0] is None else SessionRow(*values)
            return row, await work(tx, row)

    async def _by_guess(self, owner: str, row: SessionRow, work: Writing[T]) -> tuple[SessionRow, T] | None:
        if self._clock_offset is None:
            return None
        guess = Guess(row, owner, max(row.updated, time.monotonic() + self._clock_offset))
        try:
            result = await work(guess, row)
            sql, args = guess.statement(self._lock_of(row.id))
        except (CannotGuess, Refused):  # A refusal may rest on a wrong guess.
            return None
        return (row, result) if await self._courier.send(row.id, sql, args) else None

    def _lock_of(self, session: str) -> int:
        """The key of an advisory lock, which stands in for the row's lock while there is no row."""
        digest = hashlib.blake2b(f"{self._store} {session}".encode(), digest_size=8).digest()
        return int.from_bytes(digest) >> 1

    def _remember(self, row: SessionRow) -> None:
        self._remembered[row.id] = copy(row)
        if len(self._remembered) > MAX_REMEMBERED:
            self._remembered.popitem(last=False)
