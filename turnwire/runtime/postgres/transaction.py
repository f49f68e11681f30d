"""Transactions that take few round trips: writes to different tables travel as one statement."""

import itertools
import re
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from typing import Any

from turnwire.runtime.database import AmbiguousCommit, StorageError, Unreachable
from turnwire.runtime.postgres.connections import Connection, ConnectionPool, translated
from turnwire.runtime.rows import SessionRow, query

CLOCK = "date_part('epoch', clock_timestamp())"
"""Not `now()`, which stands still while a transaction waits for its lock."""
VALID_SECONDS = 1
"""How far a host's estimate of that clock may be out. A batched append that arrives any later does nothing."""

_LOCK_ROW = (
    f"SELECT {CLOCK}, locked.* FROM (SELECT) AS always"
    f" LEFT JOIN ({query(SessionRow, 'id = ? FOR UPDATE')}) AS locked ON true"
)
_OWN_WRITE = re.compile(r"(?:INSERT INTO|UPDATE|DELETE FROM) (turnwire_\w+) (?!.*SELECT)", re.DOTALL)
_MARK_OR_QUOTED = re.compile(r"""\?|'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|(\$\w*\$).*?\1""", re.DOTALL)


@lru_cache(1024)
def table_written(sql: str) -> str | None:
    """Our table, if the statement writes it and reads no other."""
    match = _OWN_WRITE.match(sql)
    return match[1] if match else None


@lru_cache(1024)
def combined(*statements: str) -> str:
    """One statement that does them all. None sees another's rows, but each can read `part0`, the first's result."""
    *others, last = statements
    parts = ", ".join(f"part{number} AS ({sql})" for number, sql in enumerate(others))
    return numbered(f"WITH {parts} {last}" if others else last)


@lru_cache(1024)
def numbered(sql: str) -> str:
    """Turn each `?` into `$1`, `$2` and so on, except in quotes and comments."""
    numbers = itertools.count(1)
    return _MARK_OR_QUOTED.sub(lambda match: f"${next(numbers)}" if match[0] == "?" else match[0], sql)


class PostgresTransaction:
    now: float

    def __init__(self, connection: Connection, owner: str | None, settings: str) -> None:
        self._settings = settings
        self.owner = owner
        self._connection = connection
        self._held: dict[str, str] = {}  # By table: the parts of one statement cannot see each other's rows.
        self._held_args: list[Any] = []

    async def begin(self, mode: str = "READ COMMITTED", then: str = "") -> None:
        """Run `BEGIN` and whatever can share its round trip."""
        with translated():
            await self._connection.execute(f"BEGIN ISOLATION LEVEL {mode}; {self._settings}; {then}")

    async def begin_reading(self) -> None:
        await self.begin("REPEATABLE READ READ ONLY")
        [(self.now,)] = await self.fetch(f"SELECT {CLOCK}")

    async def begin_writing(self, session: str, lock: int) -> SessionRow:
        """Take the session's advisory lock, and give its row, or a blank one."""
        # A host whose lease has lapsed is evicted by this name.
        await self.begin(then=f"SET LOCAL application_name = '{self.owner}'; SELECT pg_advisory_xact_lock({lock})")
        [(self.now, *values)] = await self.fetch(_LOCK_ROW, session)
        return SessionRow(session) if values[0] is None else SessionRow(*values)

    async def execute(self, sql: str, *args: Any) -> None:
        table = table_written(sql)
        if not table or table in self._held:
            await self._flush()
        if table:
            self._held[table] = sql
            self._held_args += args
            return
        with translated():
            await self._connection.execute(numbered(sql), *args)

    async def fetch(self, sql: str, *args: Any) -> Sequence[Sequence[Any]]:
        await self._flush()
        with translated():
            return [tuple(row) for row in await self._connection.fetch(numbered(sql), *args)]

    async def living_owners(self) -> Collection[str]:
        return {name for (name,) in await self.fetch("SELECT name FROM turnwire_leases WHERE expires > ?", self.now)}

    async def failed_over_since(self, time: float) -> bool:
        # A promoted standby remembers the last commit that it replayed. Aurora loses none, and refuses to be asked.
        [(replayed,)] = await self.fetch(
            "SELECT CASE WHEN to_regproc('aurora_version') IS NULL"
            " THEN date_part('epoch', pg_last_xact_replay_timestamp()) END"
        )
        return replayed is not None and bool(replayed > time - VALID_SECONDS)

    async def commit(self) -> None:
        await self._flush()
        try:
            with translated():
                status = await self._connection.execute("COMMIT")
        except Unreachable as error:
            raise AmbiguousCommit(f"{error.message} The commit may have happened.") from error
        if status != "COMMIT":
            raise StorageError("PostgreSQL rolled the transaction back, because one of its statements had failed.")

    async def _flush(self) -> None:
        if not self._held:
            return
        sql, args = combined(*self._held.values()), self._held_args
        self._held, self._held_args = {}, []
        with translated():
            await self._connection.execute(sql, *args)


@asynccontextmanager
async def transaction(pool: ConnectionPool, owner: str | None = None) -> AsyncIterator[PostgresTransaction]:
    """A transaction on one of the pool's connections. Call a `begin` first. Leaving the block commits or rolls back."""
    async with pool.connection() as connection:
        tx = PostgresTransaction(connection, owner, pool.connector.local_settings)
        try:
            yield tx
            await tx.commit()
        except BaseException as error:
            await _roll_back(connection, error)
            raise


async def _roll_back(connection: Connection, cause: BaseException) -> None:
    if isinstance(cause, Exception) and not isinstance(cause, Unreachable | AmbiguousCommit):
        with suppress(StorageError), translated():
            await connection.execute("ROLLBACK")
            return
    connection.terminate()
