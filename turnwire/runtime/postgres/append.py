"""The batched append: a turn's commit as one statement, and many sessions' statements in one round trip.

An ordinary transaction takes four round trips. Here the work runs first, on the session's row as this host last left
it, and its statements are collected. One statement then takes the session's lock, and makes those writes only if the
row is unchanged and the work's reads find nothing. Otherwise nothing has happened, and the work runs in an ordinary
transaction. So does any work with a statement that does not fit: none is ever left out.
"""

import asyncio
import re
from collections.abc import Collection, Sequence
from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import astuple

from turnwire.runtime.database import AmbiguousCommit, StorageError, Unreachable
from turnwire.runtime.log import ADVANCE
from turnwire.runtime.postgres.connections import Connection, ConnectionPool, translated
from turnwire.runtime.postgres.transaction import CLOCK, VALID_SECONDS, combined, table_written
from turnwire.runtime.rows import SessionRow, upsert

MAX_CONNECTIONS = 4
"""How many of the pool's connections it may use at once."""
MAX_GROUP = 64
"""Each member takes a lock, and by default the server allows for 64 in a transaction."""

_COLUMNS = SessionRow.__struct_encode_fields__
_SAVE = upsert(SessionRow)
_INSERT = (
    f"INSERT INTO {SessionRow.table} ({', '.join(_COLUMNS)}) SELECT {', '.join('?' * len(_COLUMNS))}"
    " WHERE {} ON CONFLICT DO NOTHING"
)
_LOCKED_IN_TIME = (
    "CASE WHEN set_config('application_name', ?, true) <> '' AND pg_try_advisory_xact_lock(?)"
    f" THEN abs({CLOCK} - ?) < {VALID_SECONDS} END"
)
_ONE_ROW = re.compile(r"VALUES \(([?, ]+)\)(?=$| ON CONFLICT)")


class NeedsTransaction(Exception):
    """The work does not fit in one statement."""


class Statement:
    """Collects a work's reads and writes, to make one statement of them."""

    def __init__(self, known: SessionRow, owner: str | None, now: float) -> None:
        self.owner = owner
        self.now = now
        self.row = copy(known)
        """The session's row as the work's writes leave it."""
        self._known = known
        self._reads: list[str] = []
        self._read_args: list[Any] = []
        self._writes: list[str] = []
        self._write_args: list[Any] = []
        self._has_written = False

    async def execute(self, sql: str, *args: Any) -> None:
        self._has_written = True
        if sql == ADVANCE and args[2] == self.row.id and self.row.exists:
            self.row.last_seq, self.row.updated, _ = args
        elif sql == _SAVE and args[0] == self.row.id:
            self.row = SessionRow(*args)
        else:
            self._writes.append(sql)
            self._write_args += args

    async def fetch(self, sql: str, *args: Any) -> Sequence[Sequence[Any]]:
        if self._has_written:
            raise NeedsTransaction
        self._reads.append(sql)
        self._read_args += args
        return []

    async def living_owners(self) -> Collection[str]:
        raise NeedsTransaction

    async def failed_over_since(self, time: float) -> bool:
        raise NeedsTransaction

    def build(self, lock: int) -> tuple[str, list[Any]]:
        """The statement and its arguments. It gives the session's id only if it made the writes."""
        before, after = astuple(self._known), astuple(self.row)
        if self._known.exists:
            changed = tuple(n for n, old in enumerate(before) if old != after[n]) or (0,)
            store, args = _update(changed), [*(after[n] for n in changed), *before]
        elif self.row.exists:
            store, args = _INSERT, list(after)
        else:
            raise NeedsTransaction
        sql = _combine(store, tuple(self._reads), tuple(self._writes))
        return sql, [*args, self.owner, lock, self.now, *self._read_args, *self._write_args]


class _Pending(NamedTuple):
    session: str
    args: list[Any]
    stored: asyncio.Future[bool]


class Batcher:
    """Statements of the same shape, from any sessions, share a round trip and a commit."""

    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool
        self._waiting: dict[str, list[_Pending]] = {}  # By statement, oldest first.
        self._tasks: set[asyncio.Task[None]] = set()

    async def send(self, session: str, sql: str, args: list[Any]) -> bool:
        """Say whether the statement made its writes, which are then committed."""
        pending = _Pending(session, args, asyncio.get_running_loop().create_future())
        self._waiting.setdefault(sql, []).append(pending)
        self._tasks = {task for task in self._tasks if not task.done()}
        if len(self._tasks) < MAX_CONNECTIONS:
            self._tasks.add(asyncio.create_task(self._serve()))
        return await pending.stored

    async def _serve(self) -> None:
        while self._waiting:
            sql = next(iter(self._waiting))
            group = self._waiting.pop(sql)
            if rest := group[MAX_GROUP:]:
                self._waiting[sql], group = rest, group[:MAX_GROUP]
            try:
                async with self._pool.connection() as connection:
                    stored = await _commit(connection, sql, group)
            except Exception as error:
                for pending in _awaited(group):
                    pending.stored.set_exception(error)
            else:
                for pending in _awaited(group):
                    pending.stored.set_result(pending.session in stored)


def _awaited(group: list[_Pending]) -> list[_Pending]:
    return [pending for pending in group if not pending.stored.cancelled()]


async def _commit(connection: Connection, sql: str, group: list[_Pending]) -> set[str]:
    """Give the sessions whose writes are committed."""
    try:
        with translated():
            return {session for (session,) in await connection.fetchmany(sql, [pending.args for pending in group])}
    except Unreachable as error:
        connection.terminate()
        await asyncio.sleep(VALID_SECONDS)  # It may still be on its way, and must not land after the next read.
        raise AmbiguousCommit(f"{error.message} The commit may have happened.") from error
    except StorageError:  # Each is tried alone, so that only the one at fault is told.
        return set()


@lru_cache(256)
def _update(changed: tuple[int, ...]) -> str:
    assignments = ", ".join(f"{_COLUMNS[n]} = ?" for n in changed)
    unchanged = " AND ".join(f"{column} IS NOT DISTINCT FROM ?" for column in _COLUMNS[1:])
    return f"UPDATE {SessionRow.table} SET {assignments} WHERE id = ? AND {unchanged} AND {{}}"


@lru_cache(256)
def _combine(store: str, reads: tuple[str, ...], writes: tuple[str, ...]) -> str:
    tables = [table_written(sql) for sql in writes]
    for sql, table in zip(writes, tables, strict=True):
        # Writes that share a table might depend on their order, unless all are plain inserts.
        plain_insert = sql.startswith("INSERT") and "ON CONFLICT" not in sql
        if table in (None, SessionRow.table) or (tables.count(table) > 1 and not plain_insert):
            raise NeedsTransaction
    checks = " AND ".join([_LOCKED_IN_TIME, *(f"NOT EXISTS ({sql})" for sql in reads)])
    return combined(f"{store.format(checks)} RETURNING id", *map(_conditional, writes), "SELECT id FROM part0")


def _conditional(sql: str) -> str:
    """The write, made only if the session's row was."""
    change, _, where = sql.partition(" WHERE ")
    if where and not sql.startswith("INSERT"):
        return f"{change} WHERE ({where}) AND EXISTS (SELECT FROM part0)"
    if _ONE_ROW.search(sql):
        return _ONE_ROW.sub(r"SELECT \1 FROM part0", sql)
    raise NeedsTransaction
