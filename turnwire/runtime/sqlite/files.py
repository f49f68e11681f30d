"""A store's files: creating, checking, migrating, copying and locking them.

SQLite uses POSIX locks, and a process loses all of those on a file when it closes any descriptor of that file, as a
tool does that merely reads it. The locks here belong to one descriptor. On Windows, SQLite's own already do.
"""

import errno
import os
import sqlite3
import struct
import sys
import tempfile
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from turnwire.runtime.database import StorageError, Unusable
from turnwire.runtime.refused import Refused
from turnwire.runtime.sql.schema import MIGRATIONS, require_known

APPLICATION_ID = int.from_bytes(b"Twre")
BUSY_SECONDS = 5
WORKING_PAGES = 4000
SUFFIXES = ("", "-wal", "-shm", "-executor")

# Where a connection in WAL mode keeps a read lock for as long as it is open: https://sqlite.org/walformat.html.
# A client that finds no other lock there resets the index when it opens, and deletes the WAL when it closes.
_IN_USE = {"": (0x40000002, 510), "-shm": (128, 1)}
_WRITE_LOCK = (120, 1)
_HEADER_BYTES = 96
"""The start of the index, which every commit changes."""
_FLOCK = struct.Struct("hhqqi4x")
_OFD_GETLK, _OFD_SETLK = 36, 37
"""Linux's own numbers. `fcntl` lacks the names in a Python that was built for old systems, as conda's are."""

_guard = threading.Lock()
_held: set[int] = set()
_spare: set[int] = set()
"""Unlocked descriptors. To close one while its file is in use would drop other connections' locks."""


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
        if elected := _lock_control(control, attempt):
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
            opened.callback(close_spares)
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
    return _double_locks(path, until)


def identity(path: str | None) -> tuple[int, ...] | None:
    """What changes when the database or its WAL is deleted or replaced."""
    try:
        return (os.stat(path).st_ino, os.stat(f"{path}-wal").st_ino) if path else ()
    except OSError:
        return None


def begin_epoch(path: Path | None) -> tuple[sqlite3.Connection, int]:
    """Bring the store up to date. Give its one writing connection, and the epoch that this election starts."""
    if path:
        _create(path)
    connection = connect(path)
    try:
        version = _version(connection, path)
        if not version:  # Later it would take a VACUUM, which may renumber the rows of an application's own tables.
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")  # On macOS a plain fsync stops at the drive's cache.
        connection.execute("PRAGMA secure_delete = ON")  # Some builds would leave a deleted session's text in the file.
        connection.execute("PRAGMA temp_store = MEMORY")  # Savepoints would spill into a file.
        # A commit changes a page of the log's index for each live turn. The defaults suit about a hundred of them.
        connection.execute(f"PRAGMA cache_size = {WORKING_PAGES}")
        connection.execute(f"PRAGMA wal_autocheckpoint = {WORKING_PAGES}")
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


def _lock_control(control: Path, until: ExitStack) -> bool:
    """Take the election, unless another holds it. It lasts until the stack closes or the process dies."""
    if sys.platform == "win32":
        connection = until.enter_context(closing(sqlite3.connect(control, timeout=0, check_same_thread=False)))
        try:
            connection.execute("PRAGMA journal_mode = MEMORY")
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            return False
        return True
    import fcntl

    descriptor = os.open(control, os.O_RDWR)
    _held.add(descriptor)
    until.callback(_close, descriptor)
    try:
        # Either one also conflicts with the POSIX lock of a Turnwire 0.1 that has the store.
        if not _lock(descriptor, fcntl.F_WRLCK):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _double_locks(path: Path, until: ExitStack) -> int | None:
    """Double the locks of a connection that has read `path`. Close the stack just before that connection.

    Gives the descriptor of the WAL's index, where such locks can be had.
    """
    if sys.platform != "linux" or not os.path.exists(f"{path}-shm"):
        return None
    import fcntl

    for suffix, span in _IN_USE.items():
        with _guard:
            file = os.stat(f"{path}{suffix}")
            spare = [descriptor for descriptor in _spare if os.path.samestat(os.fstat(descriptor), file)]
            descriptor = spare[0] if spare else os.open(f"{path}{suffix}", os.O_RDONLY)
            _spare.discard(descriptor)
            _held.add(descriptor)
        until.callback(_release, descriptor)
        if not _lock(descriptor, fcntl.F_RDLCK, *span):
            return None
    return descriptor


def begin_writing(connection: sqlite3.Connection, index: int | None) -> bool:
    """Begin a transaction that keeps other writers out until `end_writing`. If one got in first, say False."""
    if sys.platform != "linux" or index is None:
        connection.execute("BEGIN IMMEDIATE")
        return True
    import fcntl

    header = os.pread(index, _HEADER_BYTES, 0)
    connection.execute("BEGIN IMMEDIATE")
    with suppress(BlockingIOError, PermissionError):
        # As a read lock, SQLite's lock still stops any writer, and leaves room for ours beside it.
        fcntl.lockf(index, fcntl.LOCK_SH | fcntl.LOCK_NB, _WRITE_LOCK[1], _WRITE_LOCK[0])
        _lock(index, fcntl.F_RDLCK, *_WRITE_LOCK)
        if os.pread(index, _HEADER_BYTES, 0) == header:
            return True
    connection.rollback()
    end_writing(index)
    return False


def end_writing(index: int | None) -> None:
    if sys.platform == "linux" and index is not None:
        import fcntl

        _lock(index, fcntl.F_UNLCK, *_WRITE_LOCK)


def close_spares() -> None:
    """Close the descriptors of files on which nobody has a lock any more."""
    if sys.platform != "linux":
        return
    import fcntl

    with _guard:
        for descriptor in list(_spare):
            with suppress(OSError):
                found = fcntl.fcntl(descriptor, _OFD_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
                if _FLOCK.unpack(found)[0] == fcntl.F_UNLCK:
                    _spare.remove(descriptor)
                    os.close(descriptor)


def _lock(descriptor: int, kind: int, start: int = 0, length: int = 0) -> bool:
    """Set an open file description lock, by default on the whole file. False where the system has none."""
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        fcntl.fcntl(descriptor, _OFD_SETLK, _FLOCK.pack(kind, os.SEEK_SET, start, length, 0))
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return False
    return True


def _release(descriptor: int) -> None:
    assert sys.platform == "linux"
    import fcntl

    with _guard:
        if descriptor in _held:
            _lock(descriptor, fcntl.F_UNLCK)
            _held.remove(descriptor)
            _spare.add(descriptor)


def _close(descriptor: int) -> None:
    if descriptor in _held:
        _held.remove(descriptor)
        os.close(descriptor)


def _leave_to_parent() -> None:
    """A forked child shares the descriptors, and would keep the election after its parent's death."""
    global _guard
    _guard = threading.Lock()
    for descriptors in (_held, _spare):
        while descriptors:
            os.close(descriptors.pop())


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_leave_to_parent)
