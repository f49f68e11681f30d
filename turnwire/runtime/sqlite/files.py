"""The database file and its control file: creating, checking, migrating, and the election."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from turnwire.runtime.database import Unusable
from turnwire.runtime.schema import MIGRATIONS, require_known

APPLICATION_ID = int.from_bytes(b"Twre")
BUSY_SECONDS = 5


def connect(path: Path | None, options: str = "mode=rw", *, timeout: float = BUSY_SECONDS) -> sqlite3.Connection:
    """With no path, a private database in memory."""
    uri = f"{path.as_uri()}?{options}" if path else ":memory:"
    return sqlite3.connect(uri, uri=True, timeout=timeout, isolation_level=None, check_same_thread=False)


def inspect(path: Path) -> int:
    """The file's version, which is 0 if it is missing or empty. A newer or foreign file is refused untouched."""
    if not path.exists():
        return 0
    # Even a read-only connection would leave -wal and -shm files beside a database that is at rest.
    options = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    with closing(connect(path, options)) as connection:
        return _version(connection, path)


def elect(path: Path) -> sqlite3.Connection | None:
    """A connection that holds the election until it closes or its process dies. None if another holds it."""
    control = Path(f"{path}-executor")
    _create(control)
    connection = connect(control, timeout=0)
    try:
        connection.execute("PRAGMA journal_mode = MEMORY")
        connection.execute("BEGIN IMMEDIATE")
    except sqlite3.Error as error:
        connection.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return None
    return connection


def begin_epoch(path: Path | None) -> tuple[sqlite3.Connection, int]:
    """Bring the store up to date. Give its one writing connection, and the epoch that this election starts."""
    if path:
        _create(path)
    connection = connect(path)
    try:
        version = _version(connection, path)
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")  # On macOS a plain fsync stops at the drive's cache.
        connection.execute("PRAGMA secure_delete = ON")  # Some builds would leave a deleted session's text in the file.
        connection.execute("PRAGMA temp_store = MEMORY")  # Savepoints would spill into a file.
        connection.execute("BEGIN IMMEDIATE")
        if not version:
            connection.execute("CREATE TABLE turnwire_elections AS SELECT 0 AS epoch")
        for migration in MIGRATIONS[version:]:
            for statement in migration:
                connection.execute(statement)
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
        connection.execute("UPDATE turnwire_elections SET epoch = epoch + 1")
        epoch = current_epoch(connection)
        connection.execute("COMMIT")
    except BaseException:
        connection.close()
        raise
    return connection, epoch


def current_epoch(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT epoch FROM turnwire_elections").fetchone()[0])


def _version(connection: sqlite3.Connection, path: Path | None) -> int:
    application, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application != APPLICATION_ID and (application or version or tables):
        raise Unusable(f"{path} is another program's database. Give Turnwire a file of its own.")
    require_known(version, str(path))
    return int(version)


def _create(path: Path) -> None:
    """Make the file private. Never open one that exists: to close it would drop this process's locks on it."""
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
