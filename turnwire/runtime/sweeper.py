"""The round that every owner makes, when it starts and from then on: all that no caller is waiting to do."""

import asyncio
import time
from collections.abc import Awaitable, Collection, Iterable
from functools import partial

from msgspec.json import decode

from turnwire.classification.failure import aborted, interrupted
from turnwire.runtime import deletion, processes
from turnwire.runtime.refused import Refused
from turnwire.runtime.rows import WorkerRow
from turnwire.runtime.run import Run
from turnwire.runtime.services import Services
from turnwire.runtime.transactions import deliveries, ending, recovery, running, upkeep
from turnwire.runtime.work import logger

MAX_EXPIRY_INTERVAL = 60


class Sweeper:
    def __init__(self, services: Services, runs: Collection[Run], expire_after: float | None) -> None:
        self._services = services
        self._database = services.database
        self._runs = runs
        self._expire_after = expire_after
        self._next_expiry = 0.0
        self._errors: set[str] = set()
        self._last_errors: set[str] = set()

    async def keep_sweeping(self) -> None:
        while True:
            await self._database.until_sweep()
            await self.sweep()

    async def sweep(self) -> None:
        """One session's trouble stops no other's chores, and is tried again on the next round."""
        self._last_errors, self._errors = self._errors, set()
        for chore in (self._check_claims, self._retire_workers, self._recover_turns, self._deliver_hooks, self._clear):
            await self._try(chore())

    async def _check_claims(self) -> None:
        """Another process may have asked for an abort, or taken a turn away."""
        runs = [run for run in self._runs if run.live]
        claims = await self._database.read(running.claims) if runs else {}
        for run in runs:
            if run.claim not in claims:
                run.stop(interrupted("Another process took the turn over."))
            elif claims[run.claim]:
                run.stop(aborted())

    async def _retire_workers(self) -> None:
        await self._try_all(map(self._retire, await self._database.read(recovery.orphaned_workers)))

    async def _recover_turns(self) -> None:
        await self._try_all(self._recover(*turn) for turn in await self._database.read(recovery.orphaned_turns))

    async def _deliver_hooks(self) -> None:
        for hook in await self._database.read(deliveries.due):
            self._services.hooks.deliver(hook.session, hook.turn, hook.name)

    async def _clear(self) -> None:
        finish = partial(deletion.finish, self._database, self._services.callbacks)
        await self._try_all(map(finish, await self._database.read(upkeep.half_deleted)))
        if self._expire_after is not None and time.monotonic() >= self._next_expiry:
            self._next_expiry = time.monotonic() + min(self._expire_after / 2, MAX_EXPIRY_INTERVAL)
            for id in await self._database.read(partial(upkeep.idle, seconds=self._expire_after)):
                await self._try(self._expire(id))

    async def _retire(self, worker: WorkerRow) -> None:
        doubt = None
        if worker.kind == "process":
            process = decode(worker.detail, type=processes.Process)
            doubt = await processes.end(process, one_machine=self._database.one_machine)
        await self._database.write(worker.session, partial(recovery.retire, orphan=worker, doubt=doubt))

    async def _recover(self, session: str, turn: str) -> None:
        write = partial(self._database.write, session)
        try:
            if claim := await write(partial(recovery.take_over, id=turn)):
                await write(partial(ending.settle, claim=claim, callbacks=self._services.callbacks))
        finally:
            self._database.feed.announce(session)

    async def _expire(self, session: str) -> None:
        try:
            await deletion.delete(self._database, self._services.callbacks, session, self._expire_after)
        except Refused as refusal:
            if refusal.code != "SESSION_BUSY":
                raise

    async def _try_all(self, chores: Iterable[Awaitable[None]]) -> None:
        await asyncio.gather(*map(self._try, chores))

    async def _try(self, chore: Awaitable[None]) -> None:
        try:
            await chore
        except Exception as error:
            is_news = repr(error) not in self._errors | self._last_errors
            self._errors.add(repr(error))
            if is_news:
                logger.error(
                    "Upkeep failed, and will be tried again: %s", error, exc_info=not isinstance(error, Refused)
                )
