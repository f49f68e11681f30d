"""The work that a process has under way, for which a drain waits, and what its turns share."""

import asyncio
import contextvars
import inspect
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from turnwire.classification.redaction import redact_text
from turnwire.runtime.database import Database, StorageError, T, Writing
from turnwire.runtime.live.histories import Histories
from turnwire.runtime.refused import Refused, draining
from turnwire.runtime.rows import WorkerRow
from turnwire.runtime.sql import running, upkeep
from turnwire.runtime.sql.callbacks import Callbacks, Hook
from turnwire.runtime.views import TurnRecord

# The work that a process has under way, for which a drain waits.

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


# Delivering after-turn hooks: at least once, and never in the caller's way.

MAX_CALLS = 100
MAX_THREADS = 32
MAX_TAKEN = 1000


class _Lane:
    """One hook's deliveries. Each hook has its own limits, so that one that hangs holds up no other."""

    def __init__(self) -> None:
        self.taken: set[tuple[str, str]] = set()
        """The session and turn of each call that is in flight or next in line. The rest wait in the store."""
        self.calls = asyncio.Semaphore(MAX_CALLS)
        # Not the event loop's own pool, in which a turn would queue behind slow hooks to look up its provider's name.
        self.threads = ThreadPoolExecutor(MAX_THREADS, "turnwire-hook")


class Hooks:
    def __init__(self, database: Database, work: Work, hooks: dict[str, Hook]) -> None:
        self._database = database
        self._work = work
        self._hooks = hooks
        self._lanes: defaultdict[str, _Lane] = defaultdict(_Lane)
        self._reported: set[str] = set()

    def deliver(self, session: str, turn: str) -> None:
        """Start a settled turn's hooks."""
        for name in self._hooks:
            self._take(session, turn, name)

    async def deliver_owed(self) -> None:
        """Start the calls that wait in the store. Those of a hook that is not registered here stay there."""
        for name, count in (await self._database.read(upkeep.owed)).items():
            if name in self._hooks:
                for row in await self._database.read(partial(upkeep.due, name=name, limit=MAX_TAKEN)):
                    self._take(row.session, row.turn, name)
            elif name not in self._reported:
                self._reported.add(name)
                logger.warning(
                    "The store owes %d calls to a hook named %r, and this runtime has none of that name. Their sessions"
                    " cannot expire. If the hook was renamed or removed, register one with after_turn(hook, name=%r).",
                    *(count, name, name),
                )

    def close(self) -> None:
        """Call this once nothing is being delivered."""
        for lane in self._lanes.values():
            lane.threads.shutdown(wait=False)

    def _take(self, session: str, turn: str, name: str) -> None:
        taken = self._lanes[name].taken
        if (session, turn) not in taken and len(taken) < MAX_TAKEN and not self._work.overdue.is_set():
            taken.add((session, turn))
            self._work.spawn(self._deliver(session, turn, name))

    async def _deliver(self, session: str, turn: str, name: str) -> None:
        write, lane = partial(self._database.write, session), self._lanes[name]
        try:
            async with lane.calls:
                if self._work.overdue.is_set():
                    return
                record = await write(partial(upkeep.claim, turn=turn, name=name))
                if not record:
                    return
                if error := await self._call(name, record):
                    await write(partial(upkeep.postpone, turn=turn, name=name, error=error))
                else:
                    await write(partial(running.end_worker, worker=WorkerRow(session, turn, "hook", name)))
        except Refused as refusal:
            logger.warning("Hook %s stays queued for turn %s: %s", name, turn, refusal)
        finally:
            lane.taken.remove((session, turn))

    async def _call(self, name: str, record: TurnRecord) -> str | None:
        """Give the error, if the hook did not finish."""
        hook = self._hooks[name]
        try:
            result = hook(record) if inspect.iscoroutinefunction(hook) else await self._in_thread(name, record)
            if inspect.isawaitable(result):
                async with self._work.unless_overdue():
                    await result
        except asyncio.CancelledError:
            return "It was cancelled."
        except (Exception, SystemExit) as error:
            if not (isinstance(error, Refused) and error.code == "DRAINING"):
                logger.exception("Hook %s failed for turn %s, and will be called again.", name, record.id)
            return redact_text(f"{type(error).__name__}: {error}")
        return None

    def _in_thread(self, name: str, record: TurnRecord) -> asyncio.Future[object]:
        """A thread cannot be cancelled, so a hook that has begun runs to its end."""

        def call() -> object:
            if self._work.overdue.is_set():
                raise draining()
            try:
                return self._hooks[name](record)
            except StopIteration as error:  # A future cannot hold it, and would never finish.
                raise RuntimeError("The hook raised StopIteration.") from error

        return asyncio.wrap_future(self._lanes[name].threads.submit(contextvars.copy_context().run, call))


# What the turns and the sweeper of one runtime share.


@dataclass(frozen=True)
class Services:
    database: Database
    work: Work
    callbacks: Callbacks
    hooks: Hooks
    histories: Histories
