"""A store in a SQLite file, or in `:memory:`: one thread writes it, and another reads it."""

import asyncio
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from contextvars import Context, copy_context
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from turnwire.runtime.database import AmbiguousCommit, Database, Reading, StorageError, T, Unusable, Writing, take_store
from turnwire.runtime.log import Append
from turnwire.runtime.refused import Refused, draining, store_closed
from turnwire.runtime.rows import SessionRow, Transaction, find
from turnwire.runtime.sql.schema import MIGRATIONS, held_by_older, require_current
from turnwire.runtime.sqlite import files

POLL_SECONDS = 0.05
SWEEP_SECONDS = 1
SCRUB_MILLISECONDS = 50
"""How long writes may be held up for the readers that keep the WAL from being emptied."""
SHRINK_PAGES = 256
"""How many free pages one commit gives back, so that turns are not kept waiting."""
MAX_GROUP = 1000
MAX_APPENDS = 128
"""In one statement. SQLite before 3.32 takes 999 arguments."""
# After these a commit has certainly not happened. After an I/O error it may be on the disk all the same.
_CLEAN_FAILURES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CONSTRAINT)


class SqliteTransaction:
    """Its statements never suspend, so a thread can run it with no event loop."""

    def __init__(self, connection: sqlite3.Connection, owner: str | None) -> None:
        self._connection = connection
        self.owner = owner
        self.now = time.time()

    async def execute(self, sql: str, *args: Any) -> None:
        self._connection.execute(sql, args)

    async def fetch(self, sql: str, *args: Any) -> Sequence[Sequence[Any]]:
        return self._connection.execute(sql, args).fetchall()

    async def living_owners(self) -> Collection[str]:
        # The election proves every earlier owner dead. A passive reader can prove nothing.
        return (self.owner,) if self.owner else ()

    async def failed_over_since(self, time: float) -> bool:
        return False

    def run(self, work: Reading[T]) -> T:
        steps = work(self).__await__()
        try:
            next(steps)
        except StopIteration as finished:
            result: T = finished.value
            return result
        except sqlite3.Error as error:
            raise storage_error(error) from error
        steps.close()
        raise RuntimeError("A transaction's callback may await only the transaction.")


def storage_error(error: sqlite3.Error | OSError) -> StorageError:
    return StorageError(f"SQLite failed: {error}.")


@dataclass(slots=True)
class _Job:
    work: Reading[Any]
    future: asyncio.Future[Any]
    pure: bool
    context: Context
    result: Any = None
    error: BaseException | None = None


class SqliteWriter:
    """The one thread that writes. All the transactions that are waiting share a commit, and fail apart."""

    def __init__(self, connection: sqlite3.Connection, epoch: int, path: Path | None, index: int | None) -> None:
        self.owner = f"epoch-{epoch}"
        self._connection = connection
        self._epoch = epoch
        self._path = str(path) if path else None
        self._index = index
        self._identity = files.identity(self._path)
        self._lost: str | None = None
        self._scrub_asked = False
        self.scrub_failed = False
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._stopped: Future[None] = Future()
        self._stopped.set_running_or_notify_cancel()
        threading.Thread(target=self._serve, name="turnwire-writer", daemon=True).start()

    def submit(self, work: Reading[T], *, pure: bool = False) -> asyncio.Future[T]:
        job = _Job(work, asyncio.get_running_loop().create_future(), pure, copy_context())
        self._jobs.put(job)
        return job.future

    async def scrub(self) -> None:
        """Give free pages back, and empty the WAL, whose older pages still hold what has been deleted."""

        async def shrink(tx: Transaction) -> bool:
            sql = "SELECT freelist_count * (auto_vacuum > 0) FROM pragma_freelist_count, pragma_auto_vacuum"
            [(free,)] = await tx.fetch(sql)
            for _ in range(min(free, SHRINK_PAGES)):  # Python steps a statement with no columns once, which is a page.
                await tx.execute("PRAGMA incremental_vacuum(1)")
            is_done: bool = free <= SHRINK_PAGES
            self._scrub_asked |= is_done
            return is_done

        with suppress(Refused):
            while not await self.submit(shrink, pure=True):
                pass

    async def stop(self) -> None:
        """Finish what has been submitted. Submit nothing afterwards."""
        self._jobs.put(None)
        await asyncio.wrap_future(self._stopped)

    def _serve(self) -> None:
        while self._serve_group():
            pass
        self._stopped.set_result(None)

    def _serve_group(self) -> bool:
        """Commit what is waiting, and say whether to go on."""
        waiting = [self._jobs.get()]
        while len(waiting) < MAX_GROUP and not self._jobs.empty():
            waiting.append(self._jobs.get())
        if group := [job for job in waiting if job]:
            self._transact(group)
        if self._scrub_asked:
            self._scrub_asked = False
            self.scrub_failed = not (self._lost or self._empty_wal())
        for loop in {job.future.get_loop() for job in group}:
            with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
                loop.call_soon_threadsafe(_answer, [job for job in group if job.future.get_loop() is loop])
        return waiting[-1] is not None

    def _transact(self, group: list[_Job]) -> None:
        try:
            if not (all(job.pure for job in group) and self._run_together(group)):
                self._begin()
                for job in group:
                    self._run(job)
            self._commit()
        except (sqlite3.Error, OSError, Refused) as error:
            with suppress(sqlite3.Error):
                self._connection.rollback()
            # Even a refusal may rest on an earlier job's writes, which are now gone.
            for job in group:
                job.error = error if isinstance(error, Refused) else storage_error(error)
        finally:
            files.end_writing(self._index)

    def _empty_wal(self) -> bool:
        self._connection.execute(f"PRAGMA busy_timeout = {SCRUB_MILLISECONDS}")
        try:
            return not self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        except sqlite3.Error:
            return False
        finally:
            self._connection.execute(f"PRAGMA busy_timeout = {files.BUSY_SECONDS * 1000}")

    def _begin(self) -> None:
        if self._lost:
            raise Refused("OWNERSHIP_LOST", self._lost)
        deadline = time.monotonic() + files.BUSY_SECONDS
        while not files.begin_writing(self._connection, self._index):
            if time.monotonic() > deadline:
                raise StorageError("SQLite failed: another process keeps writing to the store.")
        if files.current_epoch(self._connection) != self._epoch:
            raise Refused("OWNERSHIP_LOST", "Another process has been elected to run this store.")

    def _run_together(self, group: list[_Job]) -> bool:
        """Try with no savepoints, since each statement hands the GIL over and waits to get it back."""
        self._begin()
        tx = SqliteTransaction(self._connection, self.owner)
        try:
            for job in group:
                job.result = job.context.run(tx.run, job.work)
        except BaseException:
            self._connection.rollback()
            files.end_writing(self._index)
            return False
        return True

    def _run(self, job: _Job) -> None:
        self._connection.execute("SAVEPOINT job")
        try:
            job.result = job.context.run(SqliteTransaction(self._connection, self.owner).run, job.work)
        except BaseException as error:
            job.error = error
            if not self._connection.in_transaction:  # SQLite answers some errors by rolling back everything.
                raise StorageError(error.message if isinstance(error, Refused) else repr(error)) from error
            self._connection.execute("ROLLBACK TO job")
        self._connection.execute("RELEASE job")

    def _commit(self) -> None:
        try:
            self._connection.execute("COMMIT")
        except sqlite3.Error as error:
            if error.sqlite_errorcode & 0xFF in _CLEAN_FAILURES:
                raise
            raise AmbiguousCommit(f"SQLite failed while committing: {error}.") from error
        if files.identity(self._path) != self._identity:  # SQLite would go on writing where no later process can read.
            self._lost = "The store's file or its -wal file was deleted or replaced while in use. Restart the runtime."
            raise AmbiguousCommit(self._lost)


def _answer(group: list[_Job]) -> None:
    for job in group:
        if job.future.cancelled():
            continue
        if job.error:
            job.future.set_exception(job.error)
        else:
            job.future.set_result(job.result)


async def _append_all(tx: Transaction, appends: Sequence[Append]) -> float:
    """Store many turns' events, and give their time. Raises unless each turn has its claim and leaves no gap.

    A statement hands the GIL to the event loop and waits to get it back, which costs more than a row does.
    """
    for start in range(0, len(appends), MAX_APPENDS):
        rows = [(*each.claim, each.after, each.last_seq, each.lines) for each in appends[start : start + MAX_APPENDS]]
        size = 1 << (len(rows) - 1).bit_length()  # With few sizes, the statements stay prepared.
        padded = [*rows, *[(None,) * 6] * (size - len(rows))]
        insert, advance = _append_statements(size)
        await tx.execute(insert, *[value for row in padded for value in row], tx.now)
        if await tx.fetch("SELECT changes()") != [(len(rows),)]:
            raise Refused("OWNERSHIP_LOST", "A turn has lost its claim, or its log has moved.")
        await tx.execute(advance, tx.now, *[row[0] for row in padded])
    return tx.now


@cache
def _append_statements(size: int) -> tuple[str, str]:
    insert = (
        f"WITH new (id, head, fence, last_seq, next_seq, lines) AS (VALUES {', '.join(['(?, ?, ?, ?, ?, ?)'] * size)})"
        " INSERT INTO turnwire_batches (session, turn, first_seq, last_seq, time, lines)"
        " SELECT id, head, last_seq + 1, next_seq, ?, lines"
        " FROM new CROSS JOIN turnwire_sessions USING (id, head, fence, last_seq) WHERE NOT deleting"
    )
    advance = (
        "UPDATE turnwire_sessions SET last_seq ="
        " (SELECT max(last_seq) FROM turnwire_batches WHERE session = turnwire_sessions.id), updated = ?"
        f" WHERE id IN ({', '.join('?' * size)})"
    )
    return insert, advance


class SqliteDatabase(Database):
    one_machine = True
    trusts_rereads = False  # After a failed fsync, what is read may differ from what is on the disk.
    patience = 1

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        self._path = None if path == ":memory:" else Path(os.path.realpath(path))
        self._opened = ExitStack()
        self._opened.callback(files.close_spares)
        self._election = self._opened.enter_context(ExitStack())
        self.outlives_process = self._path is not None
        self._reading: sqlite3.Connection | None = None
        self._index: int | None = None
        self._writer: SqliteWriter | None = None
        # Opening, reading and closing take turns on one thread, so a cancelled open still precedes the close.
        self._thread = ThreadPoolExecutor(1, "turnwire-reader")
        self._resigning: asyncio.Task[None] | None = None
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
        if self._resigning:
            await self._resigning
        if self._writer:
            await self._writer.stop()
        await asyncio.wrap_future(self._thread.submit(self._opened.close))
        self._thread.shutdown(wait=False)

    async def resign(self) -> None:
        if self._writer and self._reading and not self._closed:
            writer, self._writer = self._writer, None
            self._resigning = asyncio.create_task(self._give_up_election(writer))
            await asyncio.shield(self._resigning)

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

    def append_all(self, appends: Sequence[Append]) -> asyncio.Future[float] | None:
        """Begin to commit many turns' streamed events at once, and give their time.

        This is only for speed: after None or any failure, each can go through `write`. It skips their steps, so none
        may record anything.
        """
        if self._closed or not self._writer:
            return None
        return self._writer.submit(partial(_append_all, appends=appends), pure=True)

    async def back_up(self, destination: str | os.PathLike[str]) -> None:
        if not self._path:
            raise Refused("INVALID_INPUT", "A store in memory has no file to back up. Export its sessions instead.")
        await asyncio.to_thread(files.back_up, self._path, destination)

    async def scrub(self) -> None:
        if self._writer and not self._closed:
            await self._writer.scrub()

    async def until_sweep(self) -> None:
        await asyncio.sleep(SWEEP_SECONDS)
        if self._writer and self._writer.scrub_failed:
            await self.scrub()

    def _check_open(self) -> None:
        if self._closed:
            raise store_closed()

    async def _give_up_election(self, writer: SqliteWriter) -> None:
        await writer.stop()
        await asyncio.wrap_future(self._thread.submit(self._election.close))

    def _submit(self, work: Reading[T], *, pure: bool = False) -> asyncio.Future[T]:
        if self._resigning:
            raise draining()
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
        self.format_query = "PRAGMA user_version" if version == 1 else None
        self._connect_reader()

    def _connect(self) -> tuple[sqlite3.Connection, int]:
        if self._path:
            version = files.inspect(self._path)
            if not files.elect(self._path, self._election):
                if 0 < version < len(MIGRATIONS):
                    raise held_by_older(version, str(self._path), "a runtime of an earlier Turnwire has it")
                raise Refused("EXECUTOR_ACTIVE", f"Another runtime is running {self._path}, and only one can.")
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
