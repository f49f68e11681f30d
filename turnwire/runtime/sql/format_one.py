"""Reading a store of format 1 without migrating it, as a passive reader must."""

from collections.abc import Collection, Sequence
from typing import Any

from turnwire.runtime.rows import QueueRow, Row, SessionRow, Transaction, TurnRow
from turnwire.runtime.sql.schema import ADDED_COLUMNS


def _migrated(kind: type[Row]) -> str:
    added = {name: f"CAST({value} AS {type})" for name, (type, value) in ADDED_COLUMNS[kind.table].items()}
    added["active"] = "updated"
    columns = ", ".join(f"{added.get(name, name)} AS {name}" for name in kind.__struct_encode_fields__)
    return f"migrated_{kind.table} AS NOT MATERIALIZED (SELECT {columns} FROM {kind.table})"


_TABLES = f"WITH {_migrated(SessionRow)}, {_migrated(TurnRow)} "


class FormatOne:
    """A transaction whose queries see the tables as the migration would leave them."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self.now, self.owner = tx.now, tx.owner

    async def execute(self, sql: str, *args: Any) -> None:
        await self._tx.execute(sql, *args)

    async def fetch(self, sql: str, *args: Any) -> Sequence[Sequence[Any]]:
        if QueueRow.table in sql:
            return []
        for table in ADDED_COLUMNS:
            sql = sql.replace(table, f"migrated_{table}")
        return await self._tx.fetch(_TABLES + sql, *args)

    async def living_owners(self) -> Collection[str]:
        return await self._tx.living_owners()

    async def failed_over_since(self, time: float) -> bool:
        return await self._tx.failed_over_since(time)
