"""The seam, for a `postgresql://` URL."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import Any, NamedTuple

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
from turnwire.runtime.postgres.connections import Pool, Server
from turnwire.runtime.postgres.lease import Lease
from turnwire.runtime.postgres.transaction import CLOCK, PostgresTransaction, transaction
from turnwire.runtime.postgres.url import parse_url
from turnwire.runtime.postgres.wakeups import Wakeups
from turnwire.runtime.postgres.writer import Writer
from turnwire.runtime.refused import store_closed
from turnwire.runtime.rows import SessionRow
from turnwire.runtime.sql.schema import MIGRATIONS, require_current, require_known
from turnwire.runtime.sql.tables import select

# Finding the store in a database, and bringing it up to date.

PLACE = "this PostgreSQL database"
MIGRATION_LOCK = int.from_bytes(b"turnwire")

_FOUNDATION = [
    "CREATE TABLE turnwire_format AS SELECT 0 AS version",
    "ALTER TABLE turnwire_format ADD PRIMARY KEY (version)",  # Logical replication refuses updates without one.
    "CREATE TABLE turnwire_leases (name TEXT PRIMARY KEY, expires DOUBLE PRECISION NOT NULL)",
]


class Found(NamedTuple):
    id: int
    """Tells it from the stores in other schemas, with which it shares advisory locks and channels."""
    version: int


async def find_current(tx: PostgresTransaction) -> Found:
    await tx.begin("READ COMMITTED READ ONLY")
    found = await _find(tx)
    require_current(found.version, PLACE)
    return found


async def migrate(tx: PostgresTransaction) -> Found:
    """Hosts that start together queue for the lock, and all but the first find nothing left to do."""
    await tx.begin(then=f"SELECT pg_advisory_xact_lock({MIGRATION_LOCK})")
    found = await _find(tx)
    if found.version == len(MIGRATIONS):
        return found
    statements = [statement for migration in MIGRATIONS[found.version :] for statement in migration]
    script = ";".join(statements if found.version else _FOUNDATION + statements)
    # Ids sort by their bytes, as on SQLite, whatever the database's locale.
    await tx.execute(script.replace(" TEXT", ' TEXT COLLATE "C"'))
    await tx.execute("UPDATE turnwire_format SET version = ?", len(MIGRATIONS))
    return await _find(tx)


async def _find(tx: PostgresTransaction) -> Found:
    # Not `to_regclass`, whose cache may not yet know of a table that another host has just made.
    tables = await tx.fetch(
        "SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
        " WHERE relname = 'turnwire_format' AND nspname = ANY (current_schemas(false))"
        " ORDER BY array_position(current_schemas(false), nspname)"
    )
    if not tables:
        return Found(0, 0)
    [(version,)] = await tx.fetch("SELECT version FROM turnwire_format")
    require_known(version, PLACE)
    return Found(tables[0][0], version)


POOL_SIZE = 8
SWEEP_SECONDS = 1
POLL_SECONDS = 0.25
"""How often a follower looks at the log where a pooler lets nobody listen."""
REREAD_DELAYS = (0, 0, 0.05, 0.2)

_OWN_TURNS = "owner = ? AND id IN (SELECT session FROM turnwire_turns WHERE phase <> 'settled')"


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
        self._address = parse_url(url)
        self._changed = False
        self._lease_seconds = lease
        self._lease: Lease | None = None
        self._opened = AsyncExitStack()
        self._closed = False
        self._transactions: set[asyncio.Task[Any]] = set()
        self._called = asyncio.Event()

    async def open_passively(self) -> None:
        await self._see_through(self._open(find_current, writable=False))

    async def open(self, *, wait: bool) -> None:
        await self._see_through(self._open(migrate, writable=True))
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
        if self._changed:
            await self._check_turns()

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

    async def _open(self, find: Callable[[PostgresTransaction], Awaitable[Found]], *, writable: bool) -> None:
        server = Server(self._address, self._lease_seconds, self._hear_change, writable=writable)
        self._pool = Pool(server, POOL_SIZE)
        self._opened.push_async_callback(self._pool.close)
        with _opening():
            await server.probe()
            async with transaction(self._pool) as tx:
                self._store = (await find(tx)).id
        if server.shared:
            self.feed.poll = POLL_SECONDS
        self._wakeups = Wakeups(Pool(server, 1), self._store, self.feed, self._hear_call)
        self._opened.push_async_callback(self._wakeups.close)

    async def _take_lease(self) -> None:
        self._lease = Lease(self, self._pool.server, self._lease_seconds)
        self._opened.push_async_callback(self._lease.give_up)
        with _opening():
            await self._lease.take()
        self._writer = Writer(self._pool, self._store, self._lease, self._wakeups)

    async def _read(self, work: Reading[T]) -> T:
        deadline = time.monotonic() + self.patience
        for delay in REREAD_DELAYS:
            try:
                return await self._read_once(work)
            except Unreachable:
                if self._closed or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(delay)
        return await self._read_once(work)

    async def _read_once(self, work: Reading[T]) -> T:
        try:
            async with transaction(self._pool, self._lease.owner if self._lease else None) as tx:
                await tx.begin("REPEATABLE READ READ ONLY")
                [(tx.now,)] = await tx.fetch(f"SELECT {CLOCK}")
                return await work(tx)
        except AmbiguousCommit as error:  # There was nothing to commit.
            raise Unreachable("The connection to PostgreSQL was lost.") from error

    async def _check_turns(self) -> None:
        """A turn whose ending was lost would otherwise stay live for good, with nobody running it."""
        self._changed = False
        try:
            rows = await self.read(lambda tx: select(tx, SessionRow, _OWN_TURNS, tx.owner))
            await self._see_through(self._writer.check_turns(rows))
        except StorageError:
            self._changed = True

    def _hear_change(self) -> None:
        self._changed = True
        self._called.set()
        self.feed.announce_all()

    def _hear_call(self, owner: str) -> None:
        if self._lease and self._lease.owner == owner:
            self._called.set()


@contextmanager
def _opening() -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        raise Unusable(f"Cannot open the store. {error.message}") from error
