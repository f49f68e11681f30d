"""The seam, for a `postgresql://` URL."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import Any

from turnwire.runtime.database import (
    AmbiguousCommit,
    Database,
    Reading,
    StorageError,
    T,
    Unreachable,
    Unusable,
    Writing,
)
from turnwire.runtime.postgres import catalog
from turnwire.runtime.postgres.connections import Pool, checked_url
from turnwire.runtime.postgres.lease import Lease
from turnwire.runtime.postgres.statements import CLOCK
from turnwire.runtime.postgres.transaction import PostgresTransaction
from turnwire.runtime.postgres.wakeups import Wakeups
from turnwire.runtime.postgres.writer import Writer
from turnwire.runtime.refused import store_closed

POOL_SIZE = 8
SWEEP_SECONDS = 1


class PostgresDatabase(Database):
    one_machine = False
    trusts_rereads = True  # A commit holds the session's lock until it has either happened or failed.

    _pool: Pool
    _wakeups: Wakeups
    _store: int
    _writer: Writer

    def __init__(self, url: str, lease: float) -> None:
        super().__init__()
        self.patience = lease
        self.feed.poll = lease / 2
        self._url = checked_url(url)
        self._lease_seconds = lease
        self._lease: Lease | None = None
        self._opened = AsyncExitStack()
        self._closed = False
        self._transactions: set[asyncio.Task[Any]] = set()
        self._called = asyncio.Event()

    async def open_passively(self) -> None:
        await self._see_through(self._open(catalog.find_current))

    async def open(self, *, wait: bool) -> None:
        await self._see_through(self._open(catalog.migrate))
        await self._see_through(self._take_lease())

    async def close(self) -> None:
        self._closed = True
        if self._transactions:
            await asyncio.wait(self._transactions)
        await self._opened.aclose()

    async def read(self, work: Reading[T]) -> T:
        return await self._see_through(self._read(work))

    async def write(self, session: str, work: Writing[T], *, pure: bool = False) -> T:
        return await self._see_through(self._writer.write(session, work, pure=pure))

    async def until_sweep(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(min(SWEEP_SECONDS, self._lease_seconds / 4)):
                await self._called.wait()
        self._called.clear()

    def _see_through(self, transaction: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """A caller that is cancelled leaves its transaction to finish, and costs the pool no connection."""
        if self._closed:
            transaction.close()
            raise store_closed()
        task = asyncio.create_task(transaction)
        self._transactions.add(task)
        task.add_done_callback(self._forget)
        return asyncio.shield(task)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._transactions.remove(task)
        if not task.cancelled():
            task.exception()  # Its caller may have gone, and asyncio would log an error that nobody had looked at.

    async def _open(self, find: Callable[[PostgresTransaction], Awaitable[catalog.Found]]) -> None:
        self._pool = Pool(self._url, POOL_SIZE, self._lease_seconds)
        self._opened.push_async_callback(self._pool.close)
        with _opening():
            async with self._pool.connection() as connection, PostgresTransaction(connection, None) as tx:
                self._store = (await find(tx)).id
        self._wakeups = Wakeups(Pool(self._url, 1, self._lease_seconds), self._store, self.feed, self._hear_call)
        self._opened.push_async_callback(self._wakeups.close)

    async def _take_lease(self) -> None:
        self._lease = Lease(self._url, self._lease_seconds, self.on_lapse)
        self._opened.push_async_callback(self._lease.give_up)
        with _opening():
            await self._lease.take()
        self._writer = Writer(self._pool, self._store, self._lease, self._wakeups)

    async def _read(self, work: Reading[T]) -> T:
        owner = self._lease.owner if self._lease else None
        try:
            async with self._pool.connection() as connection, PostgresTransaction(connection, owner) as tx:
                await tx.begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
                [(tx.now,)] = await tx.fetch(f"SELECT {CLOCK}")
                return await work(tx)
        except AmbiguousCommit as error:  # There was nothing to commit.
            raise Unreachable("The connection to PostgreSQL was lost.") from error

    def _hear_call(self, owner: str) -> None:
        if self._lease and self._lease.owner == owner:
            self._called.set()


@contextmanager
def _opening() -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        raise Unusable(f"Cannot open the store. {error.message}") from error
