"""A turn that this process owns, from its admission until its last worker has stopped."""

import asyncio
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from msgspec.json import decode

from turnwire.blocks.events import Event, TurnEnd, Waiting
from turnwire.blocks.fold import fold
from turnwire.blocks.messages import Message
from turnwire.classification.failure import Failure, aborted, interrupted
from turnwire.loop.agent import Agent
from turnwire.loop.execution import Execution
from turnwire.loop.outcome import Outcome
from turnwire.loop.turn import Turn
from turnwire.runtime.codec import encode
from turnwire.runtime.database import AmbiguousCommit, Database, StorageError, Writing
from turnwire.runtime.entries import Batch
from turnwire.runtime.histories import Histories, Known
from turnwire.runtime.hooks import Hooks
from turnwire.runtime.journal import Journal
from turnwire.runtime.refused import Refused
from turnwire.runtime.rows import WorkerRow
from turnwire.runtime.transactions import ending, history, reading, recovery, running
from turnwire.runtime.transactions.admission import Admitted
from turnwire.runtime.transactions.callbacks import Callbacks
from turnwire.runtime.transactions.ending import Settled
from turnwire.runtime.transactions.log import Append
from turnwire.runtime.work import Work, logger


@dataclass(frozen=True)
class Services:
    """What the turns of one runtime share."""

    database: Database
    work: Work
    callbacks: Callbacks
    hooks: Hooks
    histories: Histories
    batches: Callable[..., AsyncGenerator[Batch]]


class _Ended(NamedTuple):
    earlier: Known
    events: list[Event]


class DurableTurn(Turn):
    """Its events and its outcome are given only once they are committed."""

    def __init__(self, services: Services, admitted: Admitted, agent: Agent, answers: Mapping[str, Any] | None) -> None:
        self.id = admitted.turn.id
        self.session = admitted.turn.session
        self.first_seq = admitted.turn.first_seq
        self.claim = admitted.claim
        self.live = True
        """An abort can still change its outcome."""
        self.refusal: Refused | None = None
        """Why there is no outcome, for now or for good."""
        self._services = services
        self._admitted = admitted
        self._agent = agent
        self._answers = answers
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._journal = Journal(self.claim, self.first_seq, self._commit)
        self._worker = WorkerRow(self.session, self.id, "run")
        self._execution: Execution | None = None
        self._stopping: Failure | None = None
        self._outcome: Outcome | None = None
        self._decided = asyncio.Event()

    async def __aiter__(self) -> AsyncIterator[Event]:
        async with aclosing(self._services.batches(self.session, turn=self.id, follow=True)) as batches:
            async for batch in batches:
                for event in batch.events():
                    yield event

    def abort(self) -> None:
        if threading.get_ident() == self._thread:
            self.stop(aborted())
        elif self.live:
            self._loop.call_soon_threadsafe(self.stop, aborted())

    async def outcome(self) -> Outcome:
        """Wait for the ending's commit. After `FINALIZATION_PENDING`, ask again later."""
        while not self._outcome:
            if self.refusal:
                raise self.refusal.again()
            await self._decided.wait()
        return self._outcome

    def stop(self, failure: Failure) -> None:
        self._stopping = self._stopping or failure
        if self._execution:
            self._execution.abort(failure)

    async def run(self) -> None:
        """The runtime's side: execute, stage, settle, and wait for the tools that are left."""
        released = False
        try:
            stage, ended = await self._finish()
            stopped = await self._tools_have_stopped()
            release = [partial(running.end_worker, worker=self._worker)] if stopped else []
            staging = await self._journal.close(stage, *release)
            settled = await self._end_at_once(staging) or await self._end_in_steps(staging)
            released = stopped
            await self._publish(settled, ended)
        except Refused as refusal:
            self._refuse(refusal)
        if self._execution:
            await self._execution.stopped()
        if not released:
            await self._services.work.end_worker(self._worker)

    async def _finish(self) -> tuple[Writing[None], _Ended | None]:
        """Execute the turn, and give the step that stages its outcome."""
        try:
            earlier = await self._history()
            end = await self._execute(earlier.messages)
            events = [self._admitted.start, *self._journal.outline, end]
            stage = partial(ending.stage, ending=encode(end), messages=encode(fold(events)))
            return stage, _Ended(earlier, events)
        except Exception as error:
            if not isinstance(error, Refused):
                logger.exception("Turn %s broke down.", self.id)
            failure = interrupted(f"The turn broke down with {type(error).__name__}.")
            return partial(recovery.interrupt, id=self.id, failure=failure), None
        finally:
            self.live = False

    async def _history(self) -> Known:
        row, known = self._admitted.turn, self._services.histories.take(self.session)
        if row.history_seq == row.first_seq:
            return Known(row.previous, decode(row.supplied), len(row.supplied))
        if known and known.through == row.previous:
            return known
        messages = await self._services.database.read(partial(history.before, turn=row))
        return Known(row.previous, messages, len(encode(messages)))

    async def _execute(self, earlier: list[Message]) -> TurnEnd:
        admitted, row = self._admitted, self._admitted.turn
        if admitted.stash and not self._stopping:
            await self._journal.record(partial(running.consume_stash, version=admitted.stash))
        self._execution = Execution(
            self._agent,
            self._journal,
            history=earlier,
            input=admitted.start.input,
            context=decode(row.context),
            session=self.session,
            waiting=decode(row.pending, type=list[Waiting]),
            answers=self._answers,
        )
        if self._stopping:
            self._execution.abort(self._stopping)
        return await self._execution.run()

    async def _tools_have_stopped(self) -> bool:
        if not self._execution:
            return True
        stopped = self._services.work.spawn(self._execution.stopped())
        await asyncio.sleep(0)
        return stopped.done()

    async def _commit(self, append: Append) -> None:
        database = self._services.database
        try:
            batch = await self._services.work.persist(self.session, append.commit, self._append_failed)
        except Refused as refusal:
            self.stop(interrupted(refusal.message))
            raise
        if append.lines:
            database.feed.announce(self.session, batch)

    async def _end_at_once(self, staging: Append) -> Settled | None:
        """With no callback that could fail or hang between them, staging and settling can share a commit."""
        database, callbacks = self._services.database, self._services.callbacks
        if callbacks.settle:
            return None
        try:
            both = partial(ending.stage_and_settle, staging=staging, callbacks=callbacks)
            batch, settled = await database.write(self.session, both)
        except StorageError:
            return None
        if batch:
            database.feed.announce(self.session, batch)
        return settled

    async def _end_in_steps(self, staging: Append) -> Settled:
        try:
            await self._commit(staging)
        except Refused as refusal:
            if refusal.code != "OWNERSHIP_LOST":  # It may have been settled already, which settling finds out.
                raise
        settle = partial(ending.settle, claim=self.claim, callbacks=self._services.callbacks)
        return await self._services.work.persist(self.session, settle, self._settle_failed)

    async def _publish(self, settled: Settled, ended: _Ended | None) -> None:
        services, (row, batch) = self._services, settled
        self.refusal = None
        self._decided.clear()
        services.database.feed.announce(self.session, batch)
        services.hooks.deliver(self.session, self.id)
        if ended and batch:
            earlier, events = ended.earlier.messages, ended.events
            size = ended.earlier.size + len(row.messages)
            services.histories.put(self.session, Known(self.id, earlier + decode(row.messages), size))
        else:  # Only the log knows what was published.
            earlier, events = await services.database.read(partial(reading.replay, turn=row))
        self._outcome = Outcome.of(earlier, events, self._agent.output)
        self._decided.set()

    def _append_failed(self, error: Exception, waited: float) -> None:
        if waited >= self._services.database.patience:
            self.stop(interrupted(f"The turn could not be recorded. {_cause(error)}"))
            self._stall(error)

    def _settle_failed(self, error: Exception, waited: float) -> None:
        # A commit that may have happened deserves another look before anyone is told that it has not.
        if not isinstance(error, AmbiguousCommit) or waited >= self._services.database.patience:
            self._stall(error)

    def _stall(self, error: Exception) -> None:
        message = f"The ending of turn {self.id} is not committed yet, and will be tried again. {_cause(error)}"
        self._refuse(Refused("FINALIZATION_PENDING", message, self.id))

    def _refuse(self, refusal: Refused) -> None:
        if not (self.refusal and isinstance(refusal, StorageError)):  # The next owner will still settle it.
            self.refusal = refusal
        self._decided.set()
        self._services.database.feed.announce(self.session)


def _cause(error: Exception) -> str:
    """An application's exception may hold anything, and this text reaches clients. The log has the rest."""
    return error.message if isinstance(error, Refused) else f"A callback raised {type(error).__name__}."
