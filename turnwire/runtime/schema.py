"""The tables, in SQL that every supported database reads. `rows.py` says what each column means."""

MIGRATIONS: list[list[str]] = [
    [
        "CREATE TABLE elections (epoch BIGINT NOT NULL)",
        "INSERT INTO elections VALUES (0)",
        """CREATE TABLE sessions (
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
        "CREATE INDEX sessions_deleting ON sessions (id) WHERE deleting",
        """CREATE TABLE turns (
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
        "CREATE UNIQUE INDEX turns_in_order ON turns (session, first_seq)",
        "CREATE UNIQUE INDEX turns_by_request ON turns (session, request_id) WHERE request_id IS NOT NULL",
        "CREATE INDEX turns_unsettled ON turns (session) WHERE phase <> 'settled'",
        """CREATE TABLE batches (
            session TEXT NOT NULL,
            turn TEXT NOT NULL,
            first_seq BIGINT NOT NULL,
            last_seq BIGINT NOT NULL,
            time DOUBLE PRECISION NOT NULL,
            lines BYTEA NOT NULL,
            PRIMARY KEY (session, last_seq)
        )""",
        """CREATE TABLE calls (
            session TEXT NOT NULL,
            turn TEXT NOT NULL,
            block TEXT NOT NULL,
            started DOUBLE PRECISION NOT NULL,
            intent BYTEA NOT NULL,
            result BYTEA NOT NULL,
            PRIMARY KEY (session, turn, block)
        )""",
        """CREATE TABLE workers (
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
]
"""A store's version is the number of these that it has had. Only ever append."""
