"""LISTEN and NOTIFY, which only say where to look. Any notification may be lost.

They are sent after their commits, and together. Inside a transaction, NOTIFY takes a lock on the whole server until the
commit is on the disk, so commits could no longer share a flush.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from turnwire.runtime.database import Feed, StorageError
from turnwire.runtime.postgres.connections import Connection, ConnectionPool, translated

GATHER_SECONDS = 0.01
"""The least time between two sendings."""
CHECK_SECONDS = 1
"""How soon a lost connection is noticed, and how often a new one is tried."""

_NOTIFY = "SELECT pg_notify(channel, payload) FROM unnest($1::text[], $2::text[]) AS pending (channel, payload)"


class Wakeups:
    """A payload is one id, so it stays far below the limit of 8000 bytes."""

    def __init__(self, pool: ConnectionPool, store: int, feed: Feed, on_call: Callable[[str], None]) -> None:
        self._pool = pool
        self._changes, self._calls = f"turnwire_{store}_changes", f"turnwire_{store}_calls"
        self._feed = feed
        self._on_call = on_call
        self._pending: set[tuple[str, str]] = set()
        self._news = asyncio.Event()
        self._closing = False
        self._own_pid = 0
        self._task = asyncio.create_task(self._stay_connected())

    def changed(self, session: str) -> None:
        """Wake the session's readers in other processes."""
        self._queue(self._changes, session)

    def call(self, owner: str) -> None:
        """Ask an owner to sweep now."""
        self._queue(self._calls, owner)

    async def close(self) -> None:
        """Send what is left, if that can be done at once."""
        self._closing = True
        self._news.set()
        await asyncio.wait([self._task], timeout=CHECK_SECONDS)
        self._task.cancel()
        await asyncio.wait([self._task])
        await self._pool.close()

    def _queue(self, channel: str, payload: str) -> None:
        self._pending.add((channel, payload))
        self._news.set()

    async def _stay_connected(self) -> None:
        while self._pending or not self._closing:
            try:
                async with self._pool.connection() as connection:
                    await self._serve(connection)
            except StorageError:
                await asyncio.sleep(CHECK_SECONDS)

    async def _serve(self, connection: Connection) -> None:
        try:
            with translated():
                self._own_pid = connection.get_server_pid()
                for channel in () if self._pool.connector.shared else (self._changes, self._calls):
                    await connection.add_listener(channel, self._hear)
            self._feed.announce_all()  # Nobody was listening until now.
            while self._pending or not self._closing:
                await self._send(connection)
                await self._until_news()
        finally:
            connection.terminate()

    async def _send(self, connection: Connection) -> None:
        """With nothing to send, this still shows that the connection lives."""
        sending, self._pending = list(self._pending), set()
        self._news.clear()
        with translated():
            await connection.execute(_NOTIFY, [channel for channel, _ in sending], [payload for _, payload in sending])

    async def _until_news(self) -> None:
        if self._closing:
            return
        await asyncio.sleep(GATHER_SECONDS)
        with suppress(TimeoutError):
            async with asyncio.timeout(CHECK_SECONDS):
                await self._news.wait()

    def _hear(self, connection: object, pid: int, channel: str, payload: object) -> None:
        if channel == self._calls:
            self._on_call(str(payload))
        elif pid != self._own_pid:
            self._feed.announce(str(payload))
