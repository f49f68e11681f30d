"""File locks that the rest of this process cannot drop.

SQLite uses POSIX locks, and a process loses all of those on a file when it closes any descriptor of that file, as a
tool does that merely reads it. The locks here belong to one descriptor. On Windows, SQLite's own already do.
"""

import errno
import os
import sqlite3
import struct
import sys
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path

# Where a connection in WAL mode keeps a read lock for as long as it is open: https://sqlite.org/walformat.html.
# A client that finds no other lock there resets the index when it opens, and deletes the WAL when it closes.
_IN_USE = {"": (0x40000002, 510), "-shm": (128, 1)}
_WRITE_LOCK = (120, 1)
_HEADER_BYTES = 96
"""The start of the index, which every commit changes."""
_FLOCK = struct.Struct("hhqqi4x")

_guard = threading.Lock()
_held: set[int] = set()
_spare: set[int] = set()
"""Unlocked descriptors. To close one while its file is in use would drop other connections' locks."""


def elect(control: Path, until: ExitStack) -> bool:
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


def mark_in_use(path: Path, until: ExitStack) -> int | None:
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
                found = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
                if _FLOCK.unpack(found)[0] == fcntl.F_UNLCK:
                    _spare.remove(descriptor)
                    os.close(descriptor)


def _lock(descriptor: int, kind: int, start: int = 0, length: int = 0) -> bool:
    """Set an open file description lock, by default on the whole file. False where the system has none."""
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, os.SEEK_SET, start, length, 0))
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
