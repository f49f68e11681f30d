"""Delivering after-turn hooks: at least once, and never in the caller's way."""

import asyncio
import inspect
from functools import partial

from turnwire.runtime.database import Database
from turnwire.runtime.refused import Refused
from turnwire.runtime.rows import WorkerRow
from turnwire.runtime.transactions import deliveries, running
from turnwire.runtime.transactions.callbacks import Hook
from turnwire.runtime.views import TurnRecord
from turnwire.runtime.work import Work, logger


class Hooks:
    def __init__(self, database: Database, work: Work, hooks: dict[str, Hook]) -> None:
        self._database = database
        self._work = work
        self._hooks = hooks
        self._delivering: set[tuple[str, str, str]] = set()
        self._awaited: set[asyncio.Future[object]] = set()

    def deliver(self, session: str, turn: str, name: str | None = None) -> None:
        """Start one of a settled turn's hooks, or all. One that is not registered here stays in the queue."""
        for key in [(session, turn, known) for known in self._hooks if name in (None, known)]:
            if key not in self._delivering and not self._work.overdue.is_set():
                self._delivering.add(key)
                self._work.spawn(self._deliver(*key))

    def cancel(self) -> None:
        """A hook in a thread cannot be cancelled, and so runs to its end."""
        for awaited in self._awaited:
            awaited.cancel()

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
            result = hook(record) if inspect.iscoroutinefunction(hook) else await asyncio.to_thread(hook, record)
            if inspect.isawaitable(result):
                await self._finish(asyncio.ensure_future(result))
        except asyncio.CancelledError:
            return "It was cancelled."
        except Exception as error:
            logger.exception("Hook %s failed for turn %s, and will be called again.", name, record.id)
            return f"{type(error).__name__}: {error}"
        return None

    async def _finish(self, awaited: asyncio.Future[object]) -> None:
        self._awaited.add(awaited)
        awaited.add_done_callback(self._awaited.discard)
        if self._work.overdue.is_set():
            awaited.cancel()
        await awaited
