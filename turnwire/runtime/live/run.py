"""A turn that this process owns, from its admission until its last worker has stopped."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from weakref import WeakMethod

from msgspec.json import decode
from msgspec.structs import replace

from turnwire.blocks.events import Event, ToolCallEnd, ToolResult, Waiting, from_lines
from turnwire.blocks.messages import Message
from turnwire.blocks.state import TurnState
from turnwire.classification.failure import Failure, interrupted
from turnwire.loop.agent import Agent
from turnwire.loop.engine import Engine
from turnwire.loop.executor import RunningTools
from turnwire.loop.hooks import Recorder
from turnwire.loop.limits import Halt
from turnwire.loop.outcome import Outcome
from turnwire.runtime.database import AmbiguousCommit, Reading, StorageError, T, Unreachable, Writing
from turnwire.runtime.entries import encode, encode_events
from turnwire.runtime.live import processes
from turnwire.runtime.live.histories import Known
from turnwire.runtime.live.work import Services, logger
from turnwire.runtime.refused import Refused
from turnwire.runtime.rows import Claim, TurnRow, WorkerRow
from turnwire.runtime.sql import ending, log, reading, recovery, running
from turnwire.runtime.sql.admission import Admitted
from turnwire.runtime.sql.ending import Settled
from turnwire.runtime.sql.log import Append

# A live turn's way into the log. One commit is in flight at a time, and all that arrives meanwhile joins the next.

TICK = 0.02
"""Seconds between commits of streamed events. All turns keep the same beat, so that they share a commit and a wake-up.

A call's intent, a result and the ending do not wait for it.
"""
MAX_BACKLOG = 2000
MAX_BACKLOG_BYTES = 2**20
"""The provider's stream is held back while so many events, or bytes, wait."""


class Journal(Recorder):
    def __init__(self, claim: Claim, last_seq: int, commit: Callable[[Append], Awaitable[None]]) -> None:
        self._claim = claim
        self._last_seq = last_seq
        self._commit = commit
        self._loop = asyncio.get_running_loop()
        self._lines: list[bytes] = []
        self._backlog = 0
        self._bytes = 0
        self._steps: list[Writing[None]] = []
        self._waiters: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._flushing: asyncio.Task[None] | None = None
        self._error: Exception | None = None

    def append(self, events: Sequence[Event]) -> None:
        self._lines.append(encode_events(events))
        self._backlog += len(events)
        self._bytes += len(self._lines[-1])
        self._flush_on_the_tick()

    async def pace(self) -> None:
        if self._backlog >= MAX_BACKLOG or self._bytes >= MAX_BACKLOG_BYTES:
            await self.record()

    async def call_started(self, call: ToolCallEnd) -> None:
        await self.record(partial(running.start_call, turn=self._claim.turn, block=call.block, intent=encode(call)))

    async def call_finished(self, result: ToolResult) -> None:
        turn, block = self._claim.turn, result.block or ""
        await self.record(partial(running.finish_call, turn=turn, block=block, result=encode(result)))

    async def process_started(self, pid: int) -> None:
        await self.record(partial(running.start_worker, worker=self._process(pid, processes.identify(pid))))

    async def process_ended(self, pid: int) -> None:
        await self.record(partial(running.end_worker, worker=self._process(pid)))

    async def record(self, *steps: Writing[None]) -> None:
        """Commit these steps after the events so far, and wait. To cancel the wait does not take them back."""
        self._steps += steps
        self._waiters.append(waiter := self._loop.create_future())
        self._flush()
        await waiter

    async def close(self, *steps: Writing[None]) -> Append:
        """Give the last commit, with these steps, to a caller that will make it."""
        if self._flushing:
            await self._flushing
        self._cancel_timer()
        if self._error:
            raise self._error
        self._steps += steps
        return self._take()

    def _process(self, pid: int, identity: processes.Process | None = None) -> WorkerRow:
        return WorkerRow(self._claim.session, self._claim.turn, "process", str(pid), detail=encode(identity))

    def _flush_on_the_tick(self) -> None:
        if self._backlog and not (self._flushing or self._timer):
            self._timer = self._loop.call_at((self._loop.time() // TICK + 1) * TICK, self._flush)

    def _flush(self) -> None:
        self._cancel_timer()
        self._flushing = self._flushing or self._loop.create_task(self._commit_all())

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    async def _commit_all(self) -> None:
        while self._flushing:
            append, waiters = self._take(), self._waiters
            self._waiters = []
            if not self._error:  # Nothing may follow a gap.
                try:
                    await self._commit(append)
                except Exception as error:
                    self._error = error
            for waiter in waiters:
                self._answer(waiter)
            if not self._waiters:
                self._flushing = None
        self._flush_on_the_tick()

    def _take(self) -> Append:
        after, self._last_seq = self._last_seq, self._last_seq + self._backlog
        append = Append(self._claim, after, self._last_seq, b"".join(self._lines), self._steps)
        self._backlog, self._bytes, self._lines, self._steps = 0, 0, [], []
        return append

    def _answer(self, waiter: asyncio.Future[None]) -> None:
        if waiter.cancelled():
            return
        if self._error:
            waiter.set_exception(self._error)
        else:
            waiter.set_result(None)


# Getting one turn's writes committed, through whatever failures, and telling readers of each.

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


class _Ended(NamedTuple):
    earlier: Known
    state: TurnState
    turn: TurnRow
    """With its outcome."""


class Run:
    def __init__(self, services: Services, admitted: Admitted, agent: Agent) -> None:
        self.claim = admitted.claim
        self.first_seq = admitted.turn.first_seq
        self.live = True
        """An abort can still change its outcome."""
        self.refusal: Refused | None = None
        """Why there is no outcome, for now or for good."""
        self._services = services
        self._admitted = admitted
        self._agent = agent
        # Weakly, or the run and its outcome's history would wait for a full collection, which may be far off.
        self._committer = Committer(services, self.claim, partial(_tell, WeakMethod(self._refuse)))
        self._journal = Journal(self.claim, self.first_seq, self._committer.append)
        self._halt = Halt()
        self._tools: RunningTools | None = None
        self._outcome: Outcome | None = None
        self._decided = asyncio.Event()

    async def outcome(self) -> Outcome:
        while not self._outcome:
            if self.refusal:
                raise self.refusal.again()
            self._decided.clear()
            await self._decided.wait()
        return self._outcome

    def stop(self, failure: Failure) -> None:
        self._halt.stop(failure)

    def leave(self) -> None:
        """Its task has ended. If that was cancelled, as by a program that cancels every task, nobody may wait on."""
        if not (self._outcome or self.refusal):
            message = f"The task that ran turn {self.claim.turn} was stopped. The next runtime will end the turn."
            self._refuse(Refused("OWNERSHIP_LOST", message, self.claim.turn))
        self._services.histories.collect()

    async def complete(self) -> None:
        """Execute, stage, settle, and wait for the tools that are left."""
        worker, released = WorkerRow(self.claim.session, self.claim.turn, "run"), False
        try:
            ended = await self._finish()
            stopped = not self._tools or self._tools.have_stopped
            release = [partial(running.end_worker, worker=worker)] if stopped else []
            last = await self._journal.close(*release)
            if isinstance(ended, Failure):
                settled = await self._committer.interrupt(last, ended)
            else:
                settled = await self._committer.end(last, ended.turn)
            released = stopped
            await self._conclude(settled, ended)
        except Refused as refusal:
            self._refuse(refusal)
        if self._tools:
            await self._tools.until_stopped()
        if not released:
            await self._services.work.end_worker(worker)

    async def _finish(self) -> _Ended | Failure:
        """Execute the turn, and give its outcome, or else why it broke down."""
        try:
            earlier = await self._history()
            state = await self._execute(earlier.messages)
            turn = replace(self._admitted.turn, ending=encode(state.end), messages=encode(state.messages()))
            state.extend(from_lines(turn.ending))  # As a reader will get it, so that the two outcomes are equal.
            return _Ended(earlier, state, turn)
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:  # Whatever a provider raises, the turn gets its ending.
            if not isinstance(error, Refused):
                logger.exception("Turn %s broke down.", self.claim.turn)
            return interrupted(f"The turn broke down with {type(error).__name__}.")
        finally:
            self.live = False

    async def _history(self) -> Known:
        row = self._admitted.turn
        known = self._services.histories.take(self.claim.session, row.previous)
        if row.history_seq == row.first_seq:
            return Known(row.previous, decode(row.supplied), len(row.supplied))
        if known and self._admitted.same_owner:
            return known
        messages = await self._committer.read(partial(log.before, turn=row))
        return Known(row.previous, messages, len(encode(messages)))

    async def _execute(self, earlier: list[Message]) -> TurnState:
        admitted, row = self._admitted, self._admitted.turn
        if admitted.stash and not self._halt.reason:
            await self._journal.record(partial(running.consume_stash, version=admitted.stash))
        engine = Engine(
            self._agent,
            self._journal,
            self._halt,
            admitted.start,
            history=earlier,
            context=decode(row.context),
            session=self.claim.session,
            waiting=decode(row.pending, type=list[Waiting]),
        )
        self._tools = engine.executor.running
        await engine.run()
        return engine.state

    async def _conclude(self, settled: ending.Settled, ended: _Ended | Failure) -> None:
        services, row = self._services, settled.turn
        self.refusal = None
        services.hooks.deliver(row.session, row.id)
        outcome_of = partial(Outcome, output_type=self._agent.output, context=decode(row.context))
        if isinstance(ended, _Ended) and settled.batch:
            earlier = ended.earlier
            outcome = outcome_of(earlier.messages, ended.state)
            known = Known(row.id, earlier.messages + decode(row.messages), earlier.size + len(row.messages))
            services.histories.put(row.session, known, outcome)
        else:  # Only the log knows what was published.
            outcome = outcome_of(*await self._committer.read(partial(reading.replay, turn=row)))
        self._outcome = outcome
        self._decided.set()

    def _refuse(self, refusal: Refused) -> None:
        self.stop(interrupted(refusal.message))
        if not (self.refusal and isinstance(refusal, StorageError)):  # The next owner will still end the turn.
            self.refusal = refusal
        self._decided.set()
        self._services.database.feed.announce(self.claim.session)


def _tell(method: "WeakMethod[Callable[[Refused], None]]", refusal: Refused) -> None:
    if refuse := method():
        refuse(refusal)
