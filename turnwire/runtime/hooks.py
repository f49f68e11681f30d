"""Delivering after-turn hooks: at least once, and never in the caller's way."""

import asyncio
import contextvars
import inspect
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from turnwire.runtime.database import Database
from turnwire.runtime.refused import Refused, draining
from turnwire.runtime.rows import WorkerRow
from turnwire.runtime.transactions import deliveries, running
from turnwire.runtime.transactions.callbacks import Hook
from turnwire.runtime.views import TurnRecord
from turnwire.runtime.work import Work, logger

MAX_THREADS = 32


class Hooks:
    def __init__(self, database: Database, work: Work, hooks: dict[str, Hook]) -> None:
        self._database = database
        self._work = work
        self._hooks = hooks
        self._delivering: set[tuple[str, str, str]] = set()
        # Not the event loop's own pool, in which a turn would queue behind slow hooks to look up its provider's name.
        self._threads = ThreadPoolExecutor(MAX_THREADS, "turnwire-hook")

    def deliver(self, session: str, turn: str, name: str | None = None) -> None:
        """Start one of a settled turn's hooks, or all. One that is not registered here stays in the queue."""
        for key in [(session, turn, known) for known in self._hooks if name in (None, known)]:
            if key not in self._delivering and not self._work.overdue.is_set():
                self._delivering.add(key)
                self._work.spawn(self._deliver(*key))

    def close(self) -> None:
        """Call this once nothing is being delivered."""
        self._threads.shutdown(wait=False)

    async def _deliver(self, session: str, turn: str, name: str) -> None:
        write = partial(self._database.write, session)
        try:
            record = await write(partial(deliveries.claim, turn=turn, name=name))
            if not record:
                return
            if error := await self._call(name, record):
                await write(partial(deliveries.postpone, turn=turn, name=name, error=error))
            else:
                await write(partial(running.end_worker, worker=WorkerRow(session, turn, "hook", name)))
        except Refused as refusal:
            logger.warning("Hook %s stays queued for turn %s: %s", name, turn, refusal)
        finally:
            self._delivering.remove((session, turn, name))

    async def _call(self, name: str, record: TurnRecord) -> str | None:
        """Give the error, if the hook did not finish."""
        hook = self._hooks[name]
        try:
            result = hook(record) if inspect.iscoroutinefunction(hook) else await self._in_thread(hook, record)
            if inspect.isawaitable(result):
                async with self._work.unless_overdue():
                    await result
        except asyncio.CancelledError:
            return "It was cancelled."
        except (Exception, SystemExit) as error:
            if not (isinstance(error, Refused) and error.code == "DRAINING"):
                logger.exception("Hook %s failed for turn %s, and will be called again.", name, record.id)
            return f"{type(error).__name__}: {error}"
        return None

    def _in_thread(self, hook: Hook, record: TurnRecord) -> asyncio.Future[object]:
        """A thread cannot be cancelled, so a hook that has begun runs to its end."""

        def call() -> object:
            if self._work.overdue.is_set():
                raise draining()
            try:
                return hook(record)
            except StopIteration as error:  # A future cannot hold it, and would never finish.
                raise RuntimeError("The hook raised StopIteration.") from error

        return asyncio.wrap_future(self._threads.submit(contextvars.copy_context().run, call))
