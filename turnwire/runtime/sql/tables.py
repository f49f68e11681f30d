"""Rows to and from SQL."""

from collections.abc import Sequence
from functools import cache
from typing import Any, TypeVar

from msgspec.structs import astuple

from turnwire.runtime.database import Transaction
from turnwire.runtime.refused import Refused, session_not_found
from turnwire.runtime.rows import Row, SessionRow, TurnRow

R = TypeVar("R", bound=Row)


async def select(tx: Transaction, kind: type[R], where: str, *args: Any) -> list[R]:
    return [kind(*values) for values in await tx.fetch(query(kind, where), *args)]


async def find(tx: Transaction, kind: type[R], *key: str) -> R | None:
    rows = await select(tx, kind, _match(kind.key), *key)
    return rows[0] if rows else None


async def save(tx: Transaction, row: Row) -> None:
    """Insert the row, or replace the one with its key."""
    await tx.execute(upsert(type(row)), *astuple(row))


async def remove(tx: Transaction, row: Row) -> None:
    await tx.execute(f"DELETE FROM {row.table} WHERE {_match(row.key)}", *(getattr(row, name) for name in row.key))


async def get_session(tx: Transaction, id: str) -> SessionRow:
    session = await find(tx, SessionRow, id)
    if not session or session.deleting:
        raise session_not_found(id)
    return session


async def get_turn(tx: Transaction, session: str, id: str) -> TurnRow:
    if turn := await find(tx, TurnRow, session, id):
        return turn
    raise Refused("TURN_NOT_FOUND", f"Session {session!r} has no turn {id!r}.")


@cache
def _match(columns: Sequence[str]) -> str:
    return " AND ".join(f"{column} = ?" for column in columns)


@cache
def query(kind: type[Row], where: str) -> str:
    return f"SELECT {', '.join(kind.__struct_encode_fields__)} FROM {kind.table} WHERE {where}"


@cache
def upsert(kind: type[Row]) -> str:
    columns = kind.__struct_encode_fields__
    updates = ", ".join(f"{column} = excluded.{column}" for column in columns if column not in kind.key)
    return (
        f"INSERT INTO {kind.table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
        f" ON CONFLICT ({', '.join(kind.key)}) DO UPDATE SET {updates}"
    )
