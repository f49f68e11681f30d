"""The one thread that writes. All the transactions that are waiting share a commit, and fail apart."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, copy_context
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from turnwire.runtime.database import AmbiguousCommit, Reading, StorageError, T
from turnwire.runtime.refused import Refused
from turnwire.runtime.sqlite import locks
from turnwire.runtime.sqlite.files import BUSY_SECONDS, current_epoch, identity

# Transactions whose statements never suspend, so that a thread can run one with no event loop.


class SqliteTransaction:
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


MAX_GROUP = 1000
# After these a commit has certainly not happened. After an I/O error it may be on the disk all the same.
_CLEAN_FAILURES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CONSTRAINT)


@dataclass(slots=True)
class _Job:
    work: Reading[Any]
    future: asyncio.Future[Any]
    pure: bool
    context: Context
    result: Any = None
    error: BaseException | None = None


class SqliteWriter:
    def __init__(self, connection: sqlite3.Connection, epoch: int, path: Path | None, index: int | None) -> None:
        self.owner = f"epoch-{epoch}"
        self._connection = connection
        self._epoch = epoch
        self._path = path
        self._index = index
        self._identity = identity(path)
        self._lost: str | None = None
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._stopped: Future[None] = Future()
        self._stopped.set_running_or_notify_cancel()
        threading.Thread(target=self._serve, name="turnwire-writer", daemon=True).start()

    def submit(self, work: Reading[T], *, pure: bool = False) -> asyncio.Future[T]:
        job = _Job(work, asyncio.get_running_loop().create_future(), pure, copy_context())
        self._jobs.put(job)
        return job.future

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
            locks.end_writing(self._index)

    def _begin(self) -> None:
        if self._lost:
            raise Refused("OWNERSHIP_LOST", self._lost)
        deadline = time.monotonic() + BUSY_SECONDS
        while not locks.begin_writing(self._connection, self._index):
            if time.monotonic() > deadline:
                raise StorageError("SQLite failed: another process keeps writing to the store.")
        if current_epoch(self._connection) != self._epoch:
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
            locks.end_writing(self._index)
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
        if identity(self._path) != self._identity:  # SQLite would go on writing where no later process can read.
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
