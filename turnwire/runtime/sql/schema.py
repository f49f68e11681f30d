"""The tables, in SQL that every supported database reads. `rows.py` says what each column means.

Their prefix lets them share a database with an application, which may well have `sessions` of its own.
"""

from turnwire.runtime.database import Unusable
from turnwire.runtime.refused import Refused

ADDED_COLUMNS = {
    "turnwire_sessions": {
        "belongs_to": ("TEXT", "NULL"),
        "metadata": ("BYTEA", "NULL"),
        "active": ("DOUBLE PRECISION", "0"),
        "queued": ("BIGINT", "0"),
        "imported": ("DOUBLE PRECISION", "0"),
    },
    "turnwire_turns": {
        "message_id": ("TEXT", "NULL"),
        "has_input": ("BOOLEAN", "NULL"),
        "replaced": ("BIGINT", "NULL"),
    },
}
"""What format 2 adds to the tables of format 1: each column's type, and its value in the rows that were there."""

MIGRATIONS: list[list[str]] = [
    [
        """CREATE TABLE turnwire_sessions (
            id TEXT PRIMARY KEY,
            root TEXT,
            head TEXT,
            phase TEXT NOT NULL,
            owner TEXT,
            fence BIGINT NOT NULL,
            aborting BOOLEAN NOT NULL,
            deleting BOOLEAN NOT NULL,
            last_seq BIGINT NOT NULL,
            history_seq BIGINT NOT NULL,
            message_count BIGINT NOT NULL,
            stash TEXT,
            quarantine TEXT,
            created DOUBLE PRECISION NOT NULL,
            updated DOUBLE PRECISION NOT NULL,
            cost_usd DOUBLE PRECISION,
            usage BYTEA NOT NULL,
            failure BYTEA NOT NULL,
            waiting BYTEA NOT NULL,
            releases BYTEA NOT NULL
        )""",
        "CREATE INDEX turnwire_sessions_deleting ON turnwire_sessions (id) WHERE deleting",
        """CREATE TABLE turnwire_turns (
            session TEXT NOT NULL,
            first_seq BIGINT NOT NULL,
            id TEXT NOT NULL,
            previous TEXT,
            request_id TEXT,
            digest TEXT NOT NULL,
            phase TEXT NOT NULL,
            last_seq BIGINT,
            history_seq BIGINT NOT NULL,
            position BIGINT NOT NULL,
            started DOUBLE PRECISION NOT NULL,
            ended DOUBLE PRECISION,
            context BYTEA NOT NULL,
            pending BYTEA NOT NULL,
            ending BYTEA NOT NULL,
            supplied BYTEA NOT NULL,
            messages BYTEA NOT NULL,
            PRIMARY KEY (session, id)
        )""",
        "CREATE UNIQUE INDEX turnwire_turns_in_order ON turnwire_turns (session, first_seq)",
        """CREATE UNIQUE INDEX turnwire_turns_by_request ON turnwire_turns (session, request_id)
            WHERE request_id IS NOT NULL""",
        "CREATE INDEX turnwire_turns_unsettled ON turnwire_turns (session) WHERE phase <> 'settled'",
        """CREATE TABLE turnwire_batches (
            session TEXT NOT NULL,
            turn TEXT NOT NULL,
            first_seq BIGINT NOT NULL,
            last_seq BIGINT NOT NULL,
            time DOUBLE PRECISION NOT NULL,
            lines BYTEA NOT NULL,
            PRIMARY KEY (session, last_seq)
        )""",
        """CREATE TABLE turnwire_calls (
            session TEXT NOT NULL,
            turn TEXT NOT NULL,
            block TEXT NOT NULL,
            started DOUBLE PRECISION NOT NULL,
            intent BYTEA NOT NULL,
            result BYTEA NOT NULL,
            PRIMARY KEY (session, turn, block)
        )""",
        """CREATE TABLE turnwire_workers (
            session TEXT NOT NULL,
            turn TEXT NOT NULL,
            kind TEXT NOT NULL,
            name TEXT NOT NULL,
            owner TEXT,
            attempts BIGINT NOT NULL,
            due DOUBLE PRECISION NOT NULL,
            detail BYTEA NOT NULL,
            PRIMARY KEY (session, turn, kind, name)
        )""",
    ],
    [
        *(
            f"ALTER TABLE {table} ADD COLUMN {name} {kind} DEFAULT {default}"
            for table, columns in ADDED_COLUMNS.items()
            for name, (kind, default) in columns.items()
        ),
        "UPDATE turnwire_sessions SET active = updated",
        "CREATE INDEX turnwire_sessions_owned ON turnwire_sessions (belongs_to, id) WHERE belongs_to IS NOT NULL",
        """CREATE INDEX turnwire_sessions_recent ON turnwire_sessions (belongs_to, active, id)
            WHERE belongs_to IS NOT NULL""",
        "CREATE INDEX turnwire_sessions_queued ON turnwire_sessions (id) WHERE queued > 0",
        """CREATE TABLE turnwire_queue (
            session TEXT NOT NULL,
            id TEXT NOT NULL,
            place BIGINT NOT NULL,
            if_busy TEXT NOT NULL,
            request_id TEXT,
            digest TEXT NOT NULL,
            time DOUBLE PRECISION NOT NULL,
            context BYTEA NOT NULL,
            start BYTEA NOT NULL,
            supplied BYTEA,
            state TEXT NOT NULL,
            carrier TEXT,
            denies BOOLEAN NOT NULL,
            PRIMARY KEY (session, id)
        )""",
        """CREATE UNIQUE INDEX turnwire_queue_by_request ON turnwire_queue (session, request_id)
            WHERE request_id IS NOT NULL""",
        "CREATE INDEX turnwire_queue_in_order ON turnwire_queue (session, place) WHERE state = 'queued'",
        """CREATE TABLE turnwire_conversations (
            session TEXT NOT NULL,
            id TEXT NOT NULL,
            place BYTEA NOT NULL,
            PRIMARY KEY (session, id)
        )""",
        "CREATE INDEX turnwire_conversations_by_id ON turnwire_conversations (id)",
    ],
]
"""A store's version is the number of these that it has had. Only ever append."""


def require_known(version: int, place: str) -> None:
    if version > len(MIGRATIONS):
        raise Unusable(
            f"The store in {place} has format {version}, and this Turnwire reads up to {len(MIGRATIONS)}."
            " Upgrade Turnwire."
        )


def held_by_older(version: int, place: str, holder: str) -> Refused:
    return Refused(
        "EXECUTOR_ACTIVE",
        f"The store in {place} cannot be migrated from format {version} to {len(MIGRATIONS)} while {holder}, which"
        " could not read the new format. Stop every such process first.",
    )


def require_current(version: int, place: str) -> None:
    """For a passive reader, which cannot migrate. It reads format 1 through `format_one.py`."""
    if version == 0:
        raise Unusable(f"There is no Turnwire store in {place}.")
    if any(MIGRATIONS[max(version, 2) :]):
        raise Unusable(f"The store in {place} has an older format. Start a runtime on it to migrate it.")
