"""A write in one round trip, where a transaction takes four.

The work runs here, on the session's row as this host last left it, and as if each of its reads found nothing. One
statement then takes the session's lock, checks those guesses, and makes the writes only if all were right. After a
wrong guess nothing has happened, and the work runs again in an ordinary transaction.
"""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

from msgspec.structs import astuple

from turnwire.runtime.postgres.statements import CLOCK, combined, table_written
from turnwire.runtime.rows import SessionRow

VALID_SECONDS = 1
"""How far a guess of the database's clock may be out. A statement that arrives any later does nothing."""

_COLUMNS = SessionRow.__struct_fields__
_LOCKED_IN_TIME = (
    "CASE WHEN set_config('application_name', ?, true) <> '' AND pg_try_advisory_xact_lock(?)"
    f" THEN abs({CLOCK} - ?) < {VALID_SECONDS} END"
)
_VALUES = re.compile(r"VALUES \(([?, ]+)\)")


class CannotGuess(Exception):
    """The work needs the database's answer before it can go on."""


class Guess:
    """A transaction that only takes notes."""

    def __init__(self, row: SessionRow, owner: str | None, now: float) -> None:
        self.owner = owner
        self.now = now
        self._row = row
        self._before = astuple(row) if row.exists else None
        self._reads: list[str] = []
        self._read_args: list[Any] = []
        self._writes: list[str] = []
        self._write_args: list[Any] = []

    async def execute(self, sql: str, *args: Any) -> None:
        if table_written(sql) != SessionRow.table:  # That row is stored once, as the work leaves it.
            self._writes.append(sql)
            self._write_args += args

    async def fetch(self, sql: str, *args: Any) -> Sequence[Sequence[Any]]:
        if self._writes:
            raise CannotGuess
        self._reads.append(sql)
        self._read_args += args
        return []

    async def living_owners(self) -> Collection[str]:
        raise CannotGuess

    async def failed_over_since(self, time: float) -> bool:
        raise CannotGuess

    def statement(self, lock: int) -> tuple[str, list[Any]]:
        """The statement and its arguments. It gives the session's id only if the guesses were right."""
        after = astuple(self._row)
        if self._before:
            changed = tuple(n for n, old in enumerate(self._before) if old != after[n]) or (0,)
            store, args = _update(changed), [*(after[n] for n in changed), *self._before]
        elif self._row.exists:
            store, args = _INSERT, list(after)
        else:
            raise CannotGuess
        sql = _statement(store, tuple(self._reads), tuple(self._writes))
        return sql, [*args, self.owner, lock, self.now, *self._read_args, *self._write_args]


_INSERT = (
    f"INSERT INTO {SessionRow.table} ({', '.join(_COLUMNS)}) SELECT {', '.join('?' * len(_COLUMNS))}"
    " WHERE {} ON CONFLICT DO NOTHING"
)


@lru_cache(256)
def _update(changed: tuple[int, ...]) -> str:
    assignments = ", ".join(f"{_COLUMNS[n]} = ?" for n in changed)
    unchanged = " AND ".join(f"{column} IS NOT DISTINCT FROM ?" for column in _COLUMNS[1:])
    return f"UPDATE {SessionRow.table} SET {assignments} WHERE id = ? AND {unchanged} AND {{}}"


@lru_cache(256)
def _statement(store: str, reads: tuple[str, ...], writes: tuple[str, ...]) -> str:
    _require_independent(writes)
    guesses = " AND ".join([_LOCKED_IN_TIME, *(f"NOT EXISTS ({sql})" for sql in reads)])
    return combined(f"{store.format(guesses)} RETURNING id", *map(_if_right, writes), "SELECT id FROM part0")


def _require_independent(writes: Sequence[str]) -> None:
    """Writes that share a table might depend on their order, unless all are plain inserts."""
    tables = [table_written(sql) for sql in writes]
    for sql, table in zip(writes, tables, strict=True):
        plain_insert = sql.startswith("INSERT") and "ON CONFLICT" not in sql
        if not table or (tables.count(table) > 1 and not plain_insert):
            raise CannotGuess


def _if_right(sql: str) -> str:
    if sql.startswith("INSERT"):
        return _VALUES.sub(r"SELECT \1 FROM part0", sql)
    change, _, where = sql.partition(" WHERE ")
    return f"{change} WHERE ({where}) AND EXISTS (SELECT FROM part0)"
