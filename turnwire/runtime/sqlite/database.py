"""The `Database` that a SQLite file, or `:memory:`, gives."""

import asyncio
import os
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from contextvars import copy_context
from pathlib import Path

from turnwire.runtime.database import Database, Reading, T, Transaction, Unusable, Writing, take_store
from turnwire.runtime.refused import Refused, store_closed
from turnwire.runtime.rows import SessionRow
from turnwire.runtime.sql.schema import MIGRATIONS, held_by_older, require_current
from turnwire.runtime.sql.tables import find
from turnwire.runtime.sqlite import files, locks
from turnwire.runtime.sqlite.writer import SqliteTransaction, SqliteWriter, storage_error

POLL_SECONDS = 0.05
SWEEP_SECONDS = 1


class SqliteDatabase(Database):
    one_machine = True
    trusts_rereads = False  # After a failed fsync, what is read may differ from what is on the disk.
    patience = 1

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        self._path = None if path == ":memory:" else Path(os.path.realpath(path))
        self._opened = ExitStack()
        self._opened.callback(locks.close_spares)
        self._reading: sqlite3.Connection | None = None
        self._index: int | None = None
        self._writer: SqliteWriter | None = None
        # Opening, reading and closing take turns on one thread, so a cancelled open still precedes the close.
        self._thread = ThreadPoolExecutor(1, "turnwire-reader")
        self._closed = False

    async def open_passively(self) -> None:
        self.poll = POLL_SECONDS
        await self._open(self._connect_passively)

    async def open(self, *, wait: bool) -> None:
        elected = await take_store(lambda: self._open(self._connect), wait=wait, every=POLL_SECONDS)
        self._writer = SqliteWriter(*elected, self._path, self._index)

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        if self._writer:
            await self._writer.stop()
        await asyncio.wrap_future(self._thread.submit(self._opened.close))
        self._thread.shutdown(wait=False)

    async def read(self, work: Reading[T]) -> T:
        self._check_open()
        if not self._reading:  # No second connection can see a database in memory.
            return await self._submit(work)
        return await asyncio.wrap_future(self._thread.submit(copy_context().run, self._read, self._reading, work))

    async def write(self, session: str, work: Writing[T], *, pure: bool = False) -> T:
        async def locked(tx: Transaction) -> T:
            return await work(tx, await find(tx, SessionRow, session) or SessionRow(session))

        self._check_open()
        return await self._submit(locked, pure=pure)

    async def back_up(self, destination: str | os.PathLike[str]) -> None:
        if not self._path:
            raise Refused("INVALID_INPUT", "A store in memory has no file to back up. Export its sessions instead.")
        await asyncio.to_thread(files.back_up, self._path, destination)

    async def until_sweep(self) -> None:
        await asyncio.sleep(SWEEP_SECONDS)

    def _check_open(self) -> None:
        if self._closed:
            raise store_closed()

    def _submit(self, work: Reading[T], *, pure: bool = False) -> asyncio.Future[T]:
        assert self._writer, "The store is not open for writing."
        return self._writer.submit(work, pure=pure)

    async def _open(self, connect: Callable[[], T]) -> T:
        self._check_open()
        try:
            return await asyncio.wrap_future(self._thread.submit(connect))
        except (sqlite3.Error, OSError) as error:
            raise Unusable(f"Cannot open {self._path} as a Turnwire store: {error}.") from error

    def _connect_passively(self) -> None:
        version = files.inspect(self._path) if self._path else 0
        require_current(version, str(self._path or ":memory:"))
        self._connect_reader()

    def _connect(self) -> tuple[sqlite3.Connection, int]:
        if self._path:
            version = files.inspect(self._path)
            if not files.elect(self._path, self._opened):
                if 0 < version < len(MIGRATIONS):
                    raise held_by_older(version, str(self._path), "a runtime of an earlier Turnwire has it")
                raise Refused("EXECUTOR_ACTIVE", f"Another runtime is running {self._path}. Stop it first.")
        # The writing connection folds the WAL into the file if it closes last, and the election must outlast both.
        writing, epoch = files.begin_epoch(self._path)
        self._opened.callback(writing.close)
        self._connect_reader()
        return writing, epoch

    def _connect_reader(self) -> None:
        if self._path:
            self._reading = self._opened.enter_context(closing(files.connect(self._path, "mode=ro")))
            self._index = files.mark_in_use(self._reading, self._path, self._opened)

    def _read(self, connection: sqlite3.Connection, work: Reading[T]) -> T:
        try:
            connection.execute("BEGIN")
            try:
                return SqliteTransaction(connection, self._writer.owner if self._writer else None).run(work)
            finally:
                connection.rollback()
        except sqlite3.Error as error:
            raise storage_error(error) from error
