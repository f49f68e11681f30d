"""A store on PostgreSQL: finding and migrating it, and the `Database` that a `postgresql://` URL gives."""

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
    take_store,
)
from turnwire.runtime.postgres.connections import ConnectionPool, Connector
from turnwire.runtime.postgres.lease import EVICT, HostLease, of_older_format
from turnwire.runtime.postgres.transaction import PostgresTransaction, transaction
from turnwire.runtime.postgres.url import parse_url
from turnwire.runtime.postgres.wakeups import Wakeups
from turnwire.runtime.postgres.writer import PostgresWriter
from turnwire.runtime.refused import store_closed
from turnwire.runtime.rows import SessionRow, select
from turnwire.runtime.sql.schema import MIGRATIONS, held_by_older, require_current, require_known

PLACE = "this PostgreSQL database"
MIGRATION_LOCK = int.from_bytes(b"turnwire")
SWEEP_SECONDS = 1
POLL_SECONDS = 0.25
"""How often to look again: at the log where a pooler lets nobody listen, and at older hosts' leases."""
EVERY_OWNER = "*"
REREAD_DELAYS = (0, 0, 0.05, 0.2)

_OWN_TURNS = "owner = ? AND id IN (SELECT session FROM turnwire_turns WHERE phase <> 'settled')"
_REFUSE = """
    CREATE OR REPLACE FUNCTION turnwire_refuse() RETURNS trigger LANGUAGE plpgsql
    AS $$ BEGIN RAISE 'the store has been migrated to a later format, so upgrade this Turnwire'; END $$
"""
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
    if found.version:
        await _shut_out_older_hosts(tx, found.version)
    for migration in ([] if found.version else [_FOUNDATION]) + MIGRATIONS[found.version :]:
        for statement in migration:
            # Ids sort by their bytes, as on SQLite, whatever the database's locale.
            await tx.execute(statement.replace(" TEXT", ' TEXT COLLATE "C"'))
    await tx.execute("UPDATE turnwire_format SET version = ?", len(MIGRATIONS))
    return await _find(tx)


async def _shut_out_older_hosts(tx: PostgresTransaction, version: int) -> None:
    """Refuse while one of them has a lease. Otherwise see that none ever writes again.

    A host checks the format only on opening. One that was paused would take a new lease, or finish a write that it had
    begun under the old one, so the server itself has to refuse both.
    """
    await tx.execute("LOCK TABLE turnwire_leases IN EXCLUSIVE MODE")
    await tx.execute(EVICT)
    if hosts := await tx.fetch("SELECT name FROM turnwire_leases ORDER BY name"):
        names = ", ".join(name for (name,) in hosts)
        raise held_by_older(version, PLACE, f"hosts of an earlier Turnwire hold leases on it ({names})")
    await tx.execute(_REFUSE)
    # After the statement, since a batched append sets its name as it runs.
    writer = of_older_format("current_setting('application_name')")
    write = f"AFTER INSERT OR UPDATE OR DELETE ON {{}} FOR EACH STATEMENT WHEN ({writer})"
    events = {f"turnwire_{name}": write for name in ("sessions", "turns", "batches", "calls", "workers")}
    events["turnwire_leases"] = f"BEFORE INSERT ON {{}} FOR EACH ROW WHEN ({of_older_format('NEW.name')})"
    for table, event in events.items():
        await tx.execute(f"DROP TRIGGER IF EXISTS older_hosts ON {table}")
        await tx.execute(f"CREATE TRIGGER older_hosts {event.replace('{}', table)} EXECUTE FUNCTION turnwire_refuse()")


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


class PostgresDatabase(Database):
    one_machine = False
    trusts_rereads = True  # A commit holds the session's lock until it has either happened or failed.

    _pool: ConnectionPool
    _wakeups: Wakeups
    _store: int
    _writer: PostgresWriter

    def __init__(self, url: str, lease: float) -> None:
        super().__init__()
        self.patience = lease
        self.poll = lease / 2
        self._address = parse_url(url)
        self._changed = False
        self._lease_seconds = lease
        self._lease: HostLease | None = None
        self._opened = AsyncExitStack()
        self._closed = False
        self._transactions: set[asyncio.Task[Any]] = set()
        self._called = asyncio.Event()

    @property
    def away(self) -> bool:
        return bool(self._lease and self._lease.failing)

    async def open_passively(self) -> None:
        await self._see_through(self._connect(writable=False))
        await self._see_through(self._open(find_current))

    async def open(self, *, wait: bool) -> None:
        await self._see_through(self._connect(writable=True))
        await take_store(lambda: self._see_through(self._open(migrate)), wait=wait, every=POLL_SECONDS)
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

    def call_owners(self) -> None:
        self._wakeups.call(EVERY_OWNER)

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

    async def _connect(self, *, writable: bool) -> None:
        connector = Connector(self._address, self._lease_seconds, self._hear_change, writable=writable)
        # The wake-ups and the lease have a connection each besides.
        self._pool = ConnectionPool(connector, max(1, self._address.connections - 2))
        self._opened.push_async_callback(self._pool.close)
        with _opening():
            await connector.probe()
        if connector.shared:
            self.poll = POLL_SECONDS

    async def _open(self, find: Callable[[PostgresTransaction], Awaitable[Found]]) -> None:
        with _opening():
            async with transaction(self._pool) as tx:
                self._store, version = await find(tx)
        self.format_query = "SELECT version FROM turnwire_format" if version == 1 else None
        self._wakeups = Wakeups(ConnectionPool(self._pool.connector, 1), self._store, self.feed, self._hear_call)
        self._opened.push_async_callback(self._wakeups.close)

    async def _take_lease(self) -> None:
        self._lease = HostLease(self._pool.connector, self._lease_seconds, self.report_lapse)
        self._opened.push_async_callback(self._lease.give_up)
        with _opening():
            await self._lease.take()
        self._writer = PostgresWriter(self._pool, self._store, self._lease, self._wakeups)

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
                await tx.begin_reading()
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
        if self._lease and owner in (self._lease.owner, EVERY_OWNER):
            self._called.set()


@contextmanager
def _opening() -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        raise Unusable(f"Cannot open the store. {error.message}") from error
