"""Delivering after-turn hooks: at least once, and never in the caller's way."""

import asyncio
import contextvars
import inspect
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from turnwire.classification.redaction import redact_text
from turnwire.runtime.database import logger
from turnwire.runtime.live.run import Work
from turnwire.runtime.refused import Refused, draining
from turnwire.runtime.rows import TurnRow, WorkerRow
from turnwire.runtime.sql import running, upkeep
from turnwire.runtime.views import TurnRecord

MAX_CALLS = 100
MAX_THREADS = 32
MAX_TAKEN = 1000
MAX_TAKEN_BYTES = 32 * 2**20


class _HookLimits:
    """What one hook's calls may take up. Each hook has its own, so that one that hangs holds up no other."""

    def __init__(self) -> None:
        self.taken: set[tuple[str, str]] = set()
        """The session and turn of each call that is in flight or next in line. The rest wait in the store."""
        self.bytes = 0
        """The size of those turns, as they are stored."""
        self.calls = asyncio.Semaphore(MAX_CALLS)
        # Not the event loop's own pool, in which a turn would queue behind slow hooks to look up its provider's name.
        self.threads = ThreadPoolExecutor(MAX_THREADS, "turnwire-hook")


class Hooks:
    def __init__(self, work: Work) -> None:
        self._database = work.database
        self._work = work
        self._hooks = work.callbacks.hooks
        self._limits: defaultdict[str, _HookLimits] = defaultdict(_HookLimits)
        self._reported: set[str] = set()

    def deliver(self, turn: TurnRow) -> None:
        """Start a settled turn's hooks."""
        for name in self._hooks:
            self._take(name, turn.session, turn.id, len(turn.messages) + len(turn.context))

    async def deliver_owed(self) -> None:
        """Start the calls that wait in the store. Those of a hook that is not registered here stay there."""
        for name, count in (await self._database.read(upkeep.owed)).items():
            if name in self._hooks:
                for row in await self._database.read(partial(upkeep.due, name=name, limit=MAX_TAKEN)):
                    self._take(name, *row)
            elif name not in self._reported:
                self._reported.add(name)
                logger.warning(
                    "The store owes %d calls to a hook named %r, and this runtime has none of that name. Their sessions"
                    " cannot expire. If the hook was renamed or removed, register one with after_turn(hook, name=%r).",
                    *(count, name, name),
                )

    def close(self) -> None:
        """Call this once nothing is being delivered."""
        for limits in self._limits.values():
            limits.threads.shutdown(wait=False)

    def _take(self, name: str, session: str, turn: str, size: int) -> None:
        limits = self._limits[name]
        has_room = len(limits.taken) < MAX_TAKEN and limits.bytes < MAX_TAKEN_BYTES
        if has_room and (session, turn) not in limits.taken and not self._work.overdue.is_set():
            limits.taken.add((session, turn))
            limits.bytes += size
            self._work.spawn(self._deliver(name, session, turn, size))

    async def _deliver(self, name: str, session: str, turn: str, size: int) -> None:
        write, limits = partial(self._database.write, session), self._limits[name]
        try:
            async with limits.calls:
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
            limits.taken.remove((session, turn))
            limits.bytes -= size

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

        return asyncio.wrap_future(self._limits[name].threads.submit(contextvars.copy_context().run, call))
