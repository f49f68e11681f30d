"""Transactions whose statements never suspend, so that a thread can run one with no event loop."""

import sqlite3
import time
from collections.abc import Collection, Sequence
from typing import Any

from turnwire.runtime.database import Reading, StorageError, T


class SqliteTransaction:
    def __init__(self, connection: sqlite3.Connection, owner: str | None) -> None:
        self._connection = connection
        self.owner = owner
        self.now = time.time()

    async def execute(self, sql: str, *args: Any) -> None:
        self._connection.execute(sql, args)

    async def fetch(self, sql: str, *args: Any) -> Sequence[Sequence[Any]]:
        return self._connection.execute(sql, args).fetchall()

    async def living_owners(self) -> Collection[str]:
        # The election proves every earlier owner dead. A passive reader can prove nothing.
        return (self.owner,) if self.owner else ()

    async def failed_over_since(self, time: float) -> bool:
        return False

    def run(self, work: Reading[T]) -> T:
        steps = work(self).__await__()
        try:
            next(steps)
        except StopIteration as finished:
            result: T = finished.value
            return result
        except sqlite3.Error as error:
            raise storage_error(error) from error
        steps.close()
        raise RuntimeError("A transaction's callback may await only the transaction.")


def storage_error(error: sqlite3.Error | OSError) -> StorageError:
    return StorageError(f"SQLite failed: {error}.")
