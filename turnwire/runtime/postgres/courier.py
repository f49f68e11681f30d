"""Group commit: guesses of the same shape, from any sessions, share a round trip and a commit."""

import asyncio
from typing import Any, NamedTuple

from turnwire.runtime.database import AmbiguousCommit, StorageError, Unreachable
from turnwire.runtime.postgres.connections import Connection, Pool, discard, translated
from turnwire.runtime.postgres.guess import VALID_SECONDS

LANES = 4
"""How many of the pool's connections it may use at once."""
MAX_GROUP = 64
"""Each member takes a lock, and by default the server allows for 64 in a transaction."""


class _Parcel(NamedTuple):
    session: str
    args: list[Any]
    stored: asyncio.Future[bool]


class Courier:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._waiting: dict[str, list[_Parcel]] = {}  # By statement, oldest first.
        self._lanes: set[asyncio.Task[None]] = set()

    async def send(self, session: str, sql: str, args: list[Any]) -> bool:
        """Say whether the guess was right, and so is committed."""
        parcel = _Parcel(session, args, asyncio.get_running_loop().create_future())
        self._waiting.setdefault(sql, []).append(parcel)
        self._lanes = {lane for lane in self._lanes if not lane.done()}
        if len(self._lanes) < LANES:
            self._lanes.add(asyncio.create_task(self._serve()))
        return await parcel.stored

    async def _serve(self) -> None:
        while self._waiting:
            sql = next(iter(self._waiting))
            group = self._waiting.pop(sql)
            if rest := group[MAX_GROUP:]:
                self._waiting[sql], group = rest, group[:MAX_GROUP]
            try:
                async with self._pool.connection() as connection:
                    stored = await _deliver(connection, sql, group)
            except Exception as error:
                for parcel in _awaited(group):
                    parcel.stored.set_exception(error)
            else:
                for parcel in _awaited(group):
                    parcel.stored.set_result(parcel.session in stored)


def _awaited(group: list[_Parcel]) -> list[_Parcel]:
    return [parcel for parcel in group if not parcel.stored.cancelled()]


async def _deliver(connection: Connection, sql: str, group: list[_Parcel]) -> set[str]:
    """Give the sessions whose writes are committed."""
    try:
        with translated():
            return {session for (session,) in await connection.fetchmany(sql, [parcel.args for parcel in group])}
    except Unreachable as error:
        discard(connection)
        await asyncio.sleep(VALID_SECONDS)  # It may still be on its way, and must not land after the next read.
        raise AmbiguousCommit(f"{error.message} The commit may have happened.") from error
    except StorageError:  # Each is tried alone, so that only the one at fault is told.
        return set()
