"""A host's proof that it lives: one row, with an expiry on the database's clock.

A lease that has run out is never revived, since others may have acted on that. Its host goes on under a new name.
"""

import asyncio
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from turnwire.runtime.database import StorageError, Unreachable, logger
from turnwire.runtime.postgres.connections import STARTED, ConnectionPool, Connector, translated
from turnwire.runtime.postgres.transaction import CLOCK, numbered, transaction
from turnwire.runtime.sql.schema import MIGRATIONS

RENEWALS = 10
"""How many there are in a lease's length. The server may be away for nearly all of the rest, at no cost to a turn."""
MAX_RENEWAL_SECONDS = 1
"""A renewal also shows whether the server takes writes, so even a long lease is renewed often."""

_TAKE = f"INSERT INTO turnwire_leases VALUES (?, {CLOCK} + ?)"
_RENEW = f"UPDATE turnwire_leases SET expires = {CLOCK} + ? WHERE name = ? AND expires > {CLOCK} RETURNING {STARTED}"
# A host that stopped half-way through a message holds its locks, and no timeout of the server's covers that.
EVICT = f"""
    WITH lapsed AS (DELETE FROM turnwire_leases WHERE expires <= {CLOCK} RETURNING name)
    SELECT pg_terminate_backend(pid) FROM lapsed JOIN pg_stat_activity ON application_name = name
    WHERE usename = current_user
"""


def of_older_format(name: str) -> str:
    """SQL that says whether the expression `name` is an owner's, but does not end in this format's number."""
    return f"{name} NOT LIKE '%-v{len(MIGRATIONS)}' AND {name} ~ '^turnwire-[0-9]+-[0-9a-f]{{16}}'"


class HostLease:
    def __init__(self, connector: Connector, seconds: float, on_lapse: Callable[[], None]) -> None:
        self.owner: str | None = None
        self.failing = False
        """The last renewal failed."""
        self._pool = ConnectionPool(connector, 1)  # Its own, so that no load can keep a renewal waiting.
        self._seconds = seconds
        self._on_lapse = on_lapse
        self._loop = asyncio.get_running_loop()
        self._renewing = asyncio.Lock()
        self._deadline = 0.0
        self._alarm: asyncio.TimerHandle | None = None
        self._keeping: asyncio.Task[None] | None = None

    async def take(self) -> None:
        await self._renew()
        self._keeping = asyncio.create_task(self._keep())

    async def held(self) -> str:
        """The owner's name. After a pause or an outage, this first makes sure of a lease."""
        if self._loop.time() >= self._deadline:
            await self._renew(unless_held=True)
        assert self.owner
        return self.owner

    async def give_up(self) -> None:
        if self._keeping:
            self._keeping.cancel()
            await asyncio.wait([self._keeping])
        if self._alarm:
            self._alarm.cancel()
            with suppress(StorageError):  # Then it runs out.
                await self._query("DELETE FROM turnwire_leases WHERE name = ?", self.owner)
        await self._pool.close()

    async def _keep(self) -> None:
        while True:
            await asyncio.sleep(min(self._seconds / RENEWALS, MAX_RENEWAL_SECONDS))
            try:
                await self._renew()
                await self._query(EVICT)
                self.failing = False
            except StorageError as error:
                if not self.failing:
                    logger.warning("The lease could not be renewed: %s", error)
                self.failing = True

    async def _renew(self, *, unless_held: bool = False) -> None:
        async with self._renewing:
            began = self._loop.time()  # So this host's deadline comes before the database's.
            if unless_held and began < self._deadline:
                return
            if self.owner and (renewed := await self._query(_RENEW, self._seconds, self.owner)):
                self._pool.connector.note(renewed[0][0])  # A pooler may change servers and keep its clients.
            else:
                await self._start_afresh()
            self._deadline = began + self._seconds
            if self._alarm:
                self._alarm.cancel()
            self._alarm = self._loop.call_at(self._deadline, self._on_lapse)

    async def _start_afresh(self) -> None:
        self._deadline = 0
        self._on_lapse()
        owner = f"turnwire-{os.getpid()}-{secrets.token_hex(8)}-v{len(MIGRATIONS)}"
        await self._query(_TAKE, owner, self._seconds)
        self.owner = owner

    async def _query(self, sql: str, *args: Any) -> Any:
        """It gives up on a silent connection while there is still time to try another."""
        try:
            async with asyncio.timeout(max(self._seconds / 3, 2)):
                # With no transaction where it can be, since a host that is paused in one would hold up evictions.
                if not self._pool.connector.shared:
                    async with self._pool.connection() as connection:
                        with translated():
                            return await connection.fetch(numbered(sql), *args)
                async with transaction(self._pool) as tx:
                    await tx.begin()
                    return await tx.fetch(sql, *args)
        except TimeoutError:
            self._pool.connector.try_last()
            raise Unreachable("PostgreSQL did not answer in time.") from None
