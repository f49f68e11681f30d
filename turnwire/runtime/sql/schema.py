"""The tables, in SQL that every supported database reads. `rows.py` says what each column means.

Their prefix lets them share a database with an application, which may well have `sessions` of its own.
"""

from turnwire.runtime.database import Unusable
from turnwire.runtime.refused import Refused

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
    # Format 2 logs attempts and answers. It has the same tables, but a reader of format 1 would fail on those events.
    [],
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
    """For a passive reader, which cannot migrate."""
    if version == 0:
        raise Unusable(f"There is no Turnwire store in {place}.")
    if any(MIGRATIONS[version:]):
        raise Unusable(f"The store in {place} has an older format. Start a runtime on it to migrate it.")
