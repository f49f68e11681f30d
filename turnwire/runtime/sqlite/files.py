"""The database file and its control file: creating, checking, migrating, copying, and the election."""

import os
import sqlite3
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from turnwire.runtime.database import StorageError, Unusable
from turnwire.runtime.refused import Refused
from turnwire.runtime.sql.schema import MIGRATIONS, require_known
from turnwire.runtime.sqlite import locks

APPLICATION_ID = int.from_bytes(b"Twre")
BUSY_SECONDS = 5
SUFFIXES = ("", "-wal", "-shm", "-executor")


def connect(path: Path | None, options: str = "mode=rw") -> sqlite3.Connection:
    """With no path, a private database in memory."""
    uri = f"{path.as_uri()}?{options}" if path else ":memory:"
    return sqlite3.connect(uri, uri=True, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)


def inspect(path: Path) -> int:
    """The file's version, which is 0 if it is missing or empty. A newer or foreign file is refused untouched."""
    if not path.exists():
        return 0
    # Even a read-only connection would leave -wal and -shm files beside a database that is at rest.
    options = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    with closing(connect(path, options)) as connection:
        return _version(connection, path)


def elect(path: Path, until: ExitStack) -> bool:
    """Hold the election until the stack closes, unless another holds it."""
    control = Path(f"{path}-executor")
    _create(control)
    with ExitStack() as attempt:
        if elected := locks.elect(control, attempt):
            until.push(attempt.pop_all())
    return elected


def back_up(path: Path, destination: str | os.PathLike[str]) -> None:
    """Copy one consistent view of the store to a private file, which appears only once it is whole."""
    target = Path(os.path.realpath(destination))
    if reason := why_not_replace(target, path):
        raise Refused("INVALID_INPUT", f"Cannot write {target}: {reason}.")
    try:
        if not inspect(path):
            raise Unusable(f"There is no Turnwire store in {path}.")
        with tempfile.TemporaryDirectory(dir=target.parent) as folder, ExitStack() as opened:
            _create(draft := Path(folder, "backup"))
            opened.callback(locks.close_spares)
            source = opened.enter_context(closing(connect(path, "mode=ro")))
            mark_in_use(source, path, opened)
            with closing(connect(draft)) as copy:
                copy.execute("PRAGMA fullfsync = ON")
                source.backup(copy)
                copy.execute("PRAGMA journal_mode = DELETE")  # So it stays one file, whoever reads it.
            os.replace(draft, target)
    except (sqlite3.Error, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise StorageError(f"Cannot back up {path} to {target}: {cause}.") from error


def why_not_replace(target: Path, store: Path) -> str | None:
    """Why a new file must not take the place of `target`, if so. Both paths are real ones."""
    if str(target) in [f"{store}{suffix}" for suffix in SUFFIXES]:
        return "it is the store itself"
    if os.path.exists(target) and not os.path.isfile(target):
        return "it is not a plain file"
    if os.path.exists(f"{target}-wal"):
        return "it is a database with a -wal file, so it may be in use"
    return None


def mark_in_use(connection: sqlite3.Connection, path: Path, until: ExitStack) -> int | None:
    _version(connection, path)  # SQLite opens the WAL and its index at the first read.
    return locks.mark_in_use(path, until)


def identity(path: Path | None) -> list[int] | None:
    """What changes when the database or its WAL is deleted or replaced."""
    try:
        return [os.stat(f"{path}{suffix}").st_ino for suffix in ("", "-wal")] if path else []
    except OSError:
        return None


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
