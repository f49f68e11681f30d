"""The work that a process has under way, for which a drain waits."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any

from turnwire.runtime.database import Database, StorageError, T, Writing
from turnwire.runtime.refused import Refused, draining
from turnwire.runtime.rows import WorkerRow
from turnwire.runtime.transactions import running

logger = logging.getLogger("turnwire.runtime")

FIRST_DELAY = 0.01
MAX_DELAY = 1


class Work:
    def __init__(self, database: Database) -> None:
        self.overdue = asyncio.Event()
        """Set once a drain's deadline has passed. Nothing is retried after that."""
        self._database = database
        self._under_way: set[object] = set()
        self._idle = asyncio.Event()
        self._deadlines: set[asyncio.Timeout] = set()

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(coroutine)
        self._under_way.add(task)
        task.add_done_callback(self._finish)
        return task

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Count a caller's own task as work, for the length of a block."""
        token = object()
        self._under_way.add(token)
        try:
            yield
        finally:
            self._finish(token)

    @asynccontextmanager
    async def unless_overdue(self) -> AsyncIterator[None]:
        """Cancel the block at a drain's deadline, and refuse with `DRAINING`. It is for an application's own code."""
        deadline = asyncio.timeout(0 if self.overdue.is_set() else None)
        self._deadlines.add(deadline)
        try:
            async with deadline:
                yield
        except TimeoutError:
            if deadline.expired():
                raise draining() from None
            raise
        finally:
            self._deadlines.remove(deadline)

    def reach_deadline(self) -> None:
        self.overdue.set()
        for deadline in self._deadlines:
            if deadline.when() is None:
                deadline.reschedule(0)

    async def until_idle(self) -> None:
        while self._under_way:
            self._idle.clear()
            await self._idle.wait()

    async def persist(
        self,
        session: str,
        work: Writing[T],
        on_failure: Callable[[Exception, float], None] | None = None,
        *,
        pure: bool = False,
    ) -> T:
        """Repeat an idempotent write until it succeeds, the store refuses it, or the work is overdue.

        `on_failure` gets each error, with the seconds spent waiting so far.
        """
        delay, waited = FIRST_DELAY, 0.0
        while True:
            try:
                return await self._database.write(session, work, pure=pure)
            except Exception as error:
                if isinstance(error, Refused) and error.code in ("SESSION_DELETED", "OWNERSHIP_LOST", "DRAINING"):
                    raise
                if not waited:
                    logger.warning("A write failed: %s", error, exc_info=not isinstance(error, StorageError))
                if on_failure:
                    on_failure(error, waited)
                if self.overdue.is_set():
                    raise StorageError(f"The runtime stopped before a write had succeeded: {error}") from error
            with suppress(TimeoutError):
                await asyncio.wait_for(self.overdue.wait(), delay)
            delay, waited = min(2 * delay, MAX_DELAY), waited + delay

    async def end_worker(self, worker: WorkerRow) -> None:
        with suppress(Refused):  # Then it is the next owner's to retire.
            await self.persist(worker.session, partial(running.end_worker, worker=worker))

    def _finish(self, token: object) -> None:
        self._under_way.discard(token)
        if not self._under_way:
            self._idle.set()
