"""Finding the store in a database, and bringing it up to date."""

from typing import NamedTuple

from turnwire.runtime.postgres.transaction import PostgresTransaction
from turnwire.runtime.schema import MIGRATIONS, require_current, require_known

PLACE = "this PostgreSQL database"
MIGRATION_LOCK = int.from_bytes(b"turnwire")

_FOUNDATION = [
    "CREATE TABLE turnwire_format AS SELECT 0 AS version",
    "ALTER TABLE turnwire_format ADD PRIMARY KEY (version)",  # Logical replication refuses updates without one.
    "CREATE TABLE turnwire_leases (name TEXT PRIMARY KEY, expires DOUBLE PRECISION NOT NULL)",
]


class Found(NamedTuple):
    id: int
    """Tells it from the stores in other schemas, with which it shares advisory locks and channels."""
    version: int


async def find_current(tx: PostgresTransaction) -> Found:
    await tx.begin("READ COMMITTED READ ONLY")
    found = await _find(tx)
    require_current(found.version, PLACE)
    return found


async def migrate(tx: PostgresTransaction) -> Found:
    """Hosts that start together queue for the lock, and all but the first find nothing left to do."""
    await tx.begin(then=f"SELECT pg_advisory_xact_lock({MIGRATION_LOCK})")
    found = await _find(tx)
    if found.version == len(MIGRATIONS):
        return found
    statements = [statement for migration in MIGRATIONS[found.version :] for statement in migration]
    script = ";".join(statements if found.version else _FOUNDATION + statements)
    # Ids sort by their bytes, as on SQLite, whatever the database's locale.
    await tx.execute(script.replace(" TEXT", ' TEXT COLLATE "C"'))
    await tx.execute("UPDATE turnwire_format SET version = ?", len(MIGRATIONS))
    return await _find(tx)


async def _find(tx: PostgresTransaction) -> Found:
    # Not `to_regclass`, whose cache may not yet know of a table that another host has just made.
    tables = await tx.fetch(
        "SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
        " WHERE relname = 'turnwire_format' AND nspname = ANY (current_schemas(false))"
        " ORDER BY array_position(current_schemas(false), nspname)"
    )
    if not tables:
        return Found(0, 0)
    [(version,)] = await tx.fetch("SELECT version FROM turnwire_format")
    require_known(version, PLACE)
    return Found(tables[0][0], version)
