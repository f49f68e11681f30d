"""A host's proof that it lives: one row, with an expiry on the database's clock.

A lease that has run out is never revived, since others may have acted on that. Its host goes on under a new name.
"""

import asyncio
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from turnwire.runtime.database import StorageError, Unreachable
from turnwire.runtime.postgres.connections import Pool, translated
from turnwire.runtime.postgres.statements import CLOCK
from turnwire.runtime.work import logger

RENEWALS = 10
"""How many there are in a lease's length. The server may be away for nearly all of the rest, at no cost to a turn."""

_TAKE = f"INSERT INTO turnwire_leases VALUES ($1, {CLOCK} + $2)"
_RENEW = f"UPDATE turnwire_leases SET expires = {CLOCK} + $2 WHERE name = $1 AND expires > {CLOCK} RETURNING true"
# A host that stopped half-way through a message holds its locks, and no timeout of the server's covers that.
_EVICT = f"""
    WITH lapsed AS (DELETE FROM turnwire_leases WHERE expires <= {CLOCK} RETURNING name)
    SELECT pg_terminate_backend(pid) FROM lapsed JOIN pg_stat_activity ON application_name = name
    WHERE usename = current_user
"""


class Lease:
    def __init__(self, url: str, seconds: float, on_lapse: Callable[[], None]) -> None:
        self.owner: str | None = None
        self._pool = Pool(url, 1, seconds)  # Its own, so that no load can keep a renewal waiting.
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
                await self._query("DELETE FROM turnwire_leases WHERE name = $1", self.owner)
        await self._pool.close()

    async def _keep(self) -> None:
        failing = False
        while True:
            await asyncio.sleep(self._seconds / RENEWALS)
            try:
                await self._renew()
                await self._query(_EVICT)
                failing = False
            except StorageError as error:
                if not failing:
                    logger.warning("The lease could not be renewed: %s", error)
                failing = True

    async def _renew(self, *, unless_held: bool = False) -> None:
        async with self._renewing:
            began = self._loop.time()  # So this host's deadline comes before the database's.
            if unless_held and began < self._deadline:
                return
            if not (self.owner and await self._query(_RENEW, self.owner, self._seconds)):
                await self._start_afresh()
            self._deadline = began + self._seconds
            if self._alarm:
                self._alarm.cancel()
            self._alarm = self._loop.call_at(self._deadline, self._on_lapse)

    async def _start_afresh(self) -> None:
        self._deadline = 0
        self._on_lapse()
        owner = f"turnwire-{os.getpid()}-{secrets.token_hex(8)}"
        await self._query(_TAKE, owner, self._seconds)
        self.owner = owner

    async def _query(self, sql: str, *args: Any) -> Any:
        """It gives up on a silent connection while there is still time to try another."""
        try:
            async with asyncio.timeout(max(self._seconds / 3, 2)), self._pool.connection() as connection:
                with translated():
                    return await connection.fetchval(sql, *args)
        except TimeoutError:
            raise Unreachable("PostgreSQL did not answer in time.") from None
