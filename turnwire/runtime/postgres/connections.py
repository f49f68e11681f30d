"""Connections to the server, and the one place where the driver's errors become ours."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from typing import TypeAlias
from weakref import WeakSet

import asyncpg

from turnwire.runtime.database import StorageError, Unreachable
from turnwire.runtime.postgres.url import Address, malformed

Connection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"

STATEMENT_SECONDS = 30
"""A network that drops packets gives no error, so silence for this long counts as a lost connection."""
SPARE_SECONDS = 5
IDLE_SECONDS = 300
"""A pool soon gives up an unused connection, whose slot another host may need, but keeps its last for longer."""

_LOST = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.TooManyConnectionsError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.InternalClientError,
)


STARTED = "date_part('epoch', pg_postmaster_start_time())::numeric::text"
"""It tells one server from another, and from itself before a restart."""


class ReadOnly(StorageError):
    """A write was refused because the connection takes none."""


class Connector:
    """Makes a process's connections: to whichever of the URL's hosts will do, through any pooler.

    `on_change` is called when they lead to another server than before, which may lack what that one had.
    """

    def __init__(self, address: Address, lease: float, on_change: Callable[[], None], *, writable: bool) -> None:
        self.shared = address.pooled
        """A pooler lends a connection for one transaction at a time, so nothing may be left on it."""
        self.local_settings = ""
        """What each transaction must then begin with."""
        self._urls = list(address.urls)
        self._current = self._urls[0]
        self._timeout = address.timeout
        self._on_change = on_change
        self._writable = writable
        self._started: str | None = None
        self._connections: WeakSet[Connection] = WeakSet()
        self._settings = address.settings | {
            # Or a paused host keeps its locks.
            "idle_in_transaction_session_timeout": str(max(1, round(lease * 1000))),
            "default_transaction_isolation": "read committed",
        }

    async def probe(self) -> None:
        """Find out whether connections are shared. Call this before the first is made."""
        self.shared = self.shared or await self._shares_connections()
        if self.shared:
            self.local_settings = self._apply_settings(local=True)

    async def connect(self) -> Connection:
        connection, started = await self._reach(cache=not self.shared)
        try:
            if not self.shared:
                await connection.execute(self._apply_settings(local=False))
        except BaseException:
            connection.terminate()
            raise
        self.note(started)
        self._connections.add(connection)
        return connection

    def note(self, started: str) -> None:
        """Take note of which server has answered."""
        before, self._started = self._started, started
        if before in (None, started):
            return
        if self._writable:  # The last one may have gone silent, or still take writes.
            for connection in list(self._connections):
                connection.terminate()
        self._on_change()

    def try_last(self, url: str | None = None) -> None:
        """Put a host, by default the one in use, behind the others, so that its silence holds up no more tries."""
        self._urls.sort(key=lambda each: each == (url or self._current))

    async def _shares_connections(self) -> bool:
        """Behind a pooler in transaction mode, two clients meet on one backend, or move between several."""
        with _connecting(), ExitStack() as stack:
            first, _ = await self._reach(cache=False)
            stack.callback(first.terminate)
            if await first.fetchval("SELECT pg_backend_pid()") == first.get_server_pid():  # A pooler invents the pid.
                return False
            second, _ = await self._reach(cache=False)
            stack.callback(second.terminate)
            pids = [await each.fetchval("SELECT pg_backend_pid()") for each in (first, second, second, first) * 2]
            return pids[0] == pids[1] or pids != [pids[0], pids[1], pids[1], pids[0]] * 2

    async def _reach(self, *, cache: bool) -> tuple[Connection, str]:
        *others, last = self._urls
        for url in others:
            with suppress(*_LOST, Unreachable):
                return await self._try(url, cache=cache)
        return await self._try(last, cache=cache)

    async def _try(self, url: str, *, cache: bool) -> tuple[Connection, str]:
        connection = None
        try:
            async with asyncio.timeout(self._timeout):
                connection = await asyncpg.connect(
                    url, timeout=self._timeout, command_timeout=STATEMENT_SECONDS, statement_cache_size=100 * cache
                )
                # Asked, since a pooler greets each client with what the server once said.
                [(started, read_only)] = await connection.fetch(
                    f"SELECT {STARTED}, current_setting('transaction_read_only')::boolean"
                )
            if self._writable and read_only:
                raise Unreachable("PostgreSQL is read-only: it is a standby, or has been told to take no writes.")
            self._current = url
            return connection, started
        except BaseException:
            self.try_last(url)
            if connection:
                connection.terminate()
            raise

    def _apply_settings(self, *, local: bool) -> str:
        calls = (f"set_config({_quoted(name)}, {_quoted(value)}, {local})" for name, value in self._settings.items())
        # A commit must be on the disk before any reader is shown it.
        durable = f"set_config('synchronous_commit', 'on', {local}) WHERE current_setting('synchronous_commit') = 'off'"
        return f"SELECT {', '.join(calls)}; SELECT {durable}"


class ConnectionPool:
    """It connects on demand, so it heals by itself after a restart or a failover.

    A caller gets whichever comes first, a new connection or one that another has finished with, since a pooler with no
    slot left keeps a new one waiting. The driver's own pool would have the caller wait for the new one.
    """

    def __init__(self, connector: Connector, size: int) -> None:
        self.connector = connector
        self._size = size
        self._lent = 0
        self._idle: dict[Connection, asyncio.TimerHandle] = {}  # Each with the timer that closes it.
        self._waiters: deque[asyncio.Future[Connection]] = deque()
        self._connecting: set[asyncio.Task[Connection]] = set()

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        connection = await self._acquire()
        try:
            yield connection
        except (Unreachable, ReadOnly, asyncio.CancelledError):
            connection.terminate()
            raise
        finally:
            self._lent -= 1
            self._offer(connection)

    async def close(self) -> None:
        """Call this when no connection is in use. It asks nothing of the server, which may be silent."""
        for task in self._connecting:
            task.cancel()
        if self._connecting:
            await asyncio.wait(self._connecting)
        for connection in list(self._idle):
            self._drop(connection)

    async def _acquire(self) -> Connection:
        while self._idle:
            connection, timer = self._idle.popitem()
            timer.cancel()
            if not connection.is_closed():
                self._lent += 1
                return connection
        waiter: asyncio.Future[Connection] = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._grow()
        try:
            with _connecting():
                async with asyncio.timeout(STATEMENT_SECONDS):
                    return await waiter
        except BaseException:
            self._give_up(waiter)
            raise

    def _give_up(self, waiter: asyncio.Future[Connection]) -> None:
        if waiter in self._waiters:
            self._waiters.remove(waiter)
        if not waiter.cancelled() and not waiter.exception():
            self._lent -= 1
            self._offer(waiter.result())
        elif waiter.cancelled() and not self._waiters:  # The next caller starts afresh, perhaps with another host.
            for task in self._connecting:
                task.cancel()

    def _next_waiter(self) -> asyncio.Future[Connection] | None:
        while self._waiters:
            if not (waiter := self._waiters.popleft()).cancelled():
                return waiter
        return None

    def _grow(self) -> None:
        while len(self._connecting) < min(len(self._waiters), self._size - self._lent):
            self._connecting.add(task := asyncio.create_task(self.connector.connect()))
            task.add_done_callback(self._connected)

    def _connected(self, task: asyncio.Task[Connection]) -> None:
        self._connecting.remove(task)
        if task.cancelled():
            self._grow()
        elif not (error := task.exception()):
            self._offer(task.result())
        elif not self._lent and (waiter := self._next_waiter()):  # Otherwise they get a connection as it frees.
            waiter.set_exception(error)
            self._grow()

    def _offer(self, connection: Connection) -> None:
        if connection.is_closed() or connection.is_in_transaction():
            connection.terminate()
            self._grow()
        elif waiter := self._next_waiter():
            self._lent += 1
            waiter.set_result(connection)
        else:
            seconds = SPARE_SECONDS if self._lent or self._idle else IDLE_SECONDS
            self._idle[connection] = asyncio.get_running_loop().call_later(seconds, self._drop, connection)

    def _drop(self, connection: Connection) -> None:
        self._idle.pop(connection).cancel()
        connection.terminate()


@contextmanager
def translated() -> Iterator[None]:
    """Wrap calls of the driver, and nothing else: an application's own `OSError` must pass."""
    try:
        yield
    except asyncpg.ClientConfigurationError:
        raise malformed() from None
    except asyncpg.ReadOnlySQLTransactionError as error:
        raise ReadOnly(f"PostgreSQL failed: {_cause(error)}.") from error
    except _LOST as error:
        raise Unreachable(f"PostgreSQL cannot be reached: {_cause(error)}.") from error
    except (asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        # The driver has no class of its own for the use of a connection that has gone.
        gone = isinstance(error, asyncpg.InterfaceError) and str(error).startswith(("connection", "cannot call"))
        raise (Unreachable if gone else StorageError)(f"PostgreSQL failed: {_cause(error)}.") from error


@contextmanager
def _connecting() -> Iterator[None]:
    try:
        with translated():
            yield
    except (ValueError, OverflowError, IndexError):
        raise malformed() from None


def _quoted(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def _cause(error: Exception) -> str:
    """Only the first line, since the detail that follows it quotes rows. A timeout has no words of its own."""
    return str(error).partition("\n")[0] or "it did not answer in time"
