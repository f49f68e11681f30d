"""Getting one turn's writes committed, through whatever failures, and telling readers of each."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from turnwire.classification.failure import Failure
from turnwire.runtime.database import AmbiguousCommit, Reading, StorageError, T, Unreachable, Writing
from turnwire.runtime.refused import Refused
from turnwire.runtime.rows import Claim, TurnRow
from turnwire.runtime.services import Services
from turnwire.runtime.transactions import ending, recovery
from turnwire.runtime.transactions.ending import Settled
from turnwire.runtime.transactions.log import Append

REREAD_SECONDS = 0.1


class Committer:
    """`on_trouble` is told when the turn cannot go on, or its callers should wait no longer."""

    def __init__(self, services: Services, claim: Claim, on_trouble: Callable[[Refused], None]) -> None:
        self._database = services.database
        self._work = services.work
        self._callbacks = services.callbacks
        self._claim = claim
        self._on_trouble = on_trouble
        self._announce = partial(self._database.feed.announce, claim.session)

    async def read(self, work: Reading[T]) -> T:
        """Read for the turn, through as long an outage as its writes would ride out."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + self._database.patience
        while clock() < deadline and not self._work.overdue.is_set():
            with suppress(Unreachable):
                return await self._database.read(work)
            await asyncio.sleep(REREAD_SECONDS)
        return await self._database.read(work)

    async def append(self, append: Append) -> None:
        try:
            await self._append(append)
        except Refused as refusal:
            self._on_trouble(refusal)
            raise

    async def end(self, last: Append, turn: TurnRow) -> Settled:
        """Make the last commit, and stage and settle the outcome that `turn` holds."""
        stage = partial(ending.stage, ending=turn.ending, messages=turn.messages)
        return await self._end_at_once(last, turn) or await self._end_in_steps(last, stage)

    async def interrupt(self, last: Append, failure: Failure) -> Settled:
        """End a turn that has no outcome, from what the log shows of it."""
        return await self._end_in_steps(last, partial(recovery.interrupt, id=self._claim.turn, failure=failure))

    async def _append(self, append: Append) -> None:
        batch = await self._work.persist(self._claim.session, append.commit, self._append_failed, pure=True)
        if append.lines:
            self._announce(batch)

    async def _end_at_once(self, last: Append, turn: TurnRow) -> Settled | None:
        """With no callback that could fail or hang between them, the two steps can share a commit."""
        if self._callbacks.settle:
            return None
        both = partial(ending.stage_and_settle, last=last, turn=turn, callbacks=self._callbacks)
        try:
            batch, settled = await self._database.write(self._claim.session, both, pure=True)
        except StorageError:
            return None
        if batch:
            self._announce(batch)
        self._announce(settled.batch)
        return settled

    async def _end_in_steps(self, last: Append, stage: Writing[None]) -> Settled:
        try:
            await self._append(last._replace(steps=[*last.steps, stage]))
        except Refused as refusal:
            if refusal.code != "OWNERSHIP_LOST":  # It may have been settled already, which settling finds out.
                raise
        settle = partial(ending.settle, claim=self._claim, callbacks=self._callbacks)
        settled = await self._work.persist(self._claim.session, settle, self._settle_failed)
        self._announce(settled.batch)
        return settled

    def _append_failed(self, error: Exception, waited: float) -> None:
        if waited >= self._database.patience:
            self._stall(error)

    def _settle_failed(self, error: Exception, waited: float) -> None:
        # A commit that may have happened deserves another look before anyone is told that it has not.
        if not isinstance(error, AmbiguousCommit) or waited >= self._database.patience:
            self._stall(error)

    def _stall(self, error: Exception) -> None:
        # An application's exception may hold anything, and this text reaches clients. The log has the rest.
        cause = error.message if isinstance(error, Refused) else f"A callback raised {type(error).__name__}."
        message = f"The turn could not be committed, and that is being tried again. {cause}"
        self._on_trouble(Refused("FINALIZATION_PENDING", message, self._claim.turn))
