"""Background maintenance: requested aborts, recovery, successors, hook retries and expiry."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import TypeVarTuple

from msgspec.json import decode

from turnwire.classification.failure import interrupted
from turnwire.runtime.database import logger
from turnwire.runtime.live import processes
from turnwire.runtime.live.hooks import Hooks
from turnwire.runtime.live.run import Work
from turnwire.runtime.live.successors import Successors
from turnwire.runtime.refused import Refused
from turnwire.runtime.rows import WorkerRow
from turnwire.runtime.sql import ending, recovery, running, upkeep
from turnwire.runtime.sql.callbacks import declare

Args = TypeVarTuple("Args")

MAX_EXPIRY_INTERVAL = 60
QUIET_SECONDS = 60
"""An error is logged again only after it has stayed away for so long."""


class Sweeper:
    def __init__(self, work: Work, hooks: Hooks, successors: Successors, expire_after: float | None) -> None:
        self._database = work.database
        self._callbacks = work.callbacks
        self._runs = work.runs.values()
        self._work = work
        self._hooks = hooks
        self._successors = successors
        self._expire_after = expire_after
        self._next_expiry = 0.0
        self._errors: dict[str, float] = {}
        self._declared: set[str] = set()
        self._reported = False

    async def declare_callbacks(self) -> None:
        if kinds := self._callbacks.kinds - self._declared:
            await self._database.write("", partial(declare, kinds=kinds))
            self._declared |= kinds

    async def recover(self) -> None:
        """One session's trouble stops no other's recovery, and is tried again on the next round."""
        for job in (self.declare_callbacks, self._retire_workers, self._recover_turns, self._hooks.deliver_owed):
            await self._try(job)
        self._work.may_take_up.set()

    async def keep_sweeping(self) -> None:
        """Each round starts the jobs that are not still running, so that a slow one holds up no other."""
        tasks: dict[Callable[[], Awaitable[None]], asyncio.Task[None]] = {}
        jobs: Iterable[Callable[[], Awaitable[None]]] = [self._clear]
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_taking_up())
            while True:
                for job in jobs:
                    if job not in tasks or tasks[job].done():
                        tasks[job] = group.create_task(self._try(job))
                await self._database.until_sweep()
                jobs = self._check_claims, self.recover, self._clear
                recent = time.monotonic() - QUIET_SECONDS
                self._errors = {error: last for error, last in self._errors.items() if last > recent}

    async def _keep_taking_up(self) -> None:
        while await self._work.may_take_up.wait():
            self._work.may_take_up.clear()
            await self._try(self._successors.take_up)

    async def _check_claims(self) -> None:
        """Another process may have asked for an abort, or taken a turn away."""
        runs = [run for run in self._runs if run.live]
        claims = await self._database.read(running.claims) if runs else {}
        for run in runs:
            if run.claim not in claims:
                run.stop(interrupted("Another process took the turn over."))
            elif claims[run.claim]:
                run.abort()

    async def _retire_workers(self) -> None:
        orphans = await self._database.read(recovery.orphaned_workers)
        await asyncio.gather(*(self._try(self._retire, worker) for worker in orphans))

    async def _recover_turns(self) -> None:
        orphans = await self._database.read(recovery.orphaned_turns)
        # Asked afterwards, since an application declares its callbacks before it admits a turn.
        if not (orphans and await self._lacks("on_settle", "after_turn")):
            await asyncio.gather(*(self._try(self._recover, *turn) for turn in orphans))

    async def _clear(self) -> None:
        """Delete one session at a time, so that live turns never queue behind more than one deletion."""
        begun = await self._database.read(upkeep.half_deleted)
        if begun and not await self._lacks("on_delete"):
            for id in begun:
                await self._try(upkeep.finish, self._database, self._callbacks, id)
            await self._database.scrub()
        if self._expire_after is not None and time.monotonic() >= self._next_expiry:
            self._next_expiry = time.monotonic() + min(self._expire_after / 2, MAX_EXPIRY_INTERVAL)
            id = ""
            while page := await self._database.read(partial(upkeep.idle, seconds=self._expire_after, after=id)):
                for id in page:
                    await self._try(self._expire, id)
                await self._database.scrub()

    async def _lacks(self, *kinds: str) -> bool:
        lacking = await self._database.read(lambda tx: self._callbacks.lacking(tx, *kinds))
        if lacking and not self._reported:
            self._reported = True
            logger.warning(
                "The store has unfinished work, which is left for its application because that has callbacks (%s)."
                " If it no longer has any, run `turnwire sessions forget-callbacks`.",
                lacking,
            )
        return bool(lacking)

    async def _retire(self, worker: WorkerRow) -> None:
        doubt = None
        if worker.kind == "process":
            process = decode(worker.detail, type=processes.GroupLeader)
            doubt = await processes.end(process, one_machine=self._database.one_machine)
        await self._database.write(worker.session, partial(recovery.retire, orphan=worker, doubt=doubt))

    async def _recover(self, session: str, turn: str) -> None:
        write = partial(self._database.write, session)
        try:
            take_over = partial(recovery.take_over, id=turn, continue_interrupted=self._work.continue_interrupted)
            if claim := await write(take_over):
                row = (await write(partial(ending.settle, claim=claim, callbacks=self._callbacks))).turn
                self._work.pack(row, commits=(row.last_seq or 0) - row.first_seq)
        finally:
            self._database.feed.announce(session)

    async def _expire(self, session: str) -> None:
        try:
            await upkeep.delete(self._database, self._callbacks, session, self._expire_after)
        except Refused as refusal:
            if refusal.code != "SESSION_BUSY":
                raise

    async def _try(self, job: Callable[[*Args], Awaitable[None]], *args: *Args) -> None:
        try:
            await job(*args)
        except Exception as error:
            is_news = repr(error) not in self._errors
            self._errors[repr(error)] = time.monotonic()
            if is_news:
                logger.error(
                    "Upkeep failed, and will be tried again: %s", error, exc_info=not isinstance(error, Refused)
                )
