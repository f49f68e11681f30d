"""Connections to the server, and the one place where the driver's errors become ours."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import TYPE_CHECKING, TypeAlias
from urllib.parse import urlsplit

import asyncpg

from turnwire.runtime.database import StorageError, Unreachable, Unusable

if TYPE_CHECKING:
    from asyncpg.pool import PoolConnectionProxy

Connection: TypeAlias = "PoolConnectionProxy[asyncpg.Record]"

CONNECT_SECONDS = 10
STATEMENT_SECONDS = 30
"""A network that drops packets gives no error, so silence for this long counts as a lost connection."""

_LOST = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.TooManyConnectionsError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.InternalClientError,
)


class Pool:
    """It connects on demand, so it heals by itself after a restart of the server."""

    def __init__(self, url: str, size: int, lease: float) -> None:
        self._lease = lease
        self._pool = asyncpg.create_pool(
            url,
            min_size=0,
            max_size=size,
            init=self._configure,
            reset=_keep_settings,
            timeout=CONNECT_SECONDS,
            command_timeout=STATEMENT_SECONDS,
        )

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        connection = await self._acquire()
        try:
            yield connection
        except (Unreachable, asyncio.CancelledError):
            discard(connection)
            raise
        finally:
            with suppress(StorageError), translated():  # Whatever was committed on it stays so.
                await self._pool.release(connection)

    async def close(self) -> None:
        """Call this when no connection is in use. It waits for nothing, since the server may be silent."""
        await self._pool
        self._pool.terminate()

    async def _acquire(self) -> Connection:
        try:
            with translated():
                await self._pool
                async with asyncio.timeout(STATEMENT_SECONDS):
                    return await self._pool.acquire()
        except (ValueError, OverflowError, IndexError):
            raise _malformed() from None

    async def _configure(self, connection: "asyncpg.Connection[asyncpg.Record]") -> None:
        """A paused host must not keep its locks, and a commit must be on the disk before any reader is shown it."""
        await connection.execute(
            f"SET idle_in_transaction_session_timeout = {max(1, round(self._lease * 1000))};"
            " SET default_transaction_isolation = 'read committed';"
            " SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
        )


@contextmanager
def translated() -> Iterator[None]:
    """Wrap calls of the driver, and nothing else: an application's own `OSError` must pass."""
    try:
        yield
    except asyncpg.ClientConfigurationError:
        raise _malformed() from None
    except _LOST as error:
        raise Unreachable(f"PostgreSQL cannot be reached: {_cause(error)}.") from error
    except (asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        # The driver has no class of its own for the use of a connection that has gone.
        gone = isinstance(error, asyncpg.InterfaceError) and str(error).startswith(("connection", "cannot call"))
        raise (Unreachable if gone else StorageError)(f"PostgreSQL failed: {_cause(error)}.") from error


def discard(connection: Connection) -> None:
    """Drop a connection whose state is unknown. The server rolls back whatever it had not committed."""
    with suppress(asyncpg.InterfaceError):  # The pool has already taken back one that the server closed.
        connection.terminate()


def checked_url(url: str) -> str:
    """Refuse a URL in which part of a password would be taken for a host or a database, and be quoted in errors."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise _malformed() from None
    if "://" not in url or parts.netloc.count("@") > 1 or "@" in parts.path or parts.fragment:
        raise _malformed()
    return url


def _cause(error: Exception) -> str:
    """Only the first line, since the detail that follows it quotes rows. A timeout has no words of its own."""
    return str(error).partition("\n")[0] or "it did not answer in time"


def _malformed() -> Unusable:
    """The driver's own words are left out, since they quote the URL."""
    return Unusable(
        "The database's URL is malformed, or has an option that is not valid. Its form is"
        " postgresql://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=MODE, with any @ / ? # in the password percent-encoded."
    )


async def _keep_settings(connection: object) -> None:
    """By default the pool resets a connection after each use, at the cost of a round trip."""
