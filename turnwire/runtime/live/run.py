"""Running turns durably: the `Work` that a process has under way, and the `Run` of one turn within it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import Context
from functools import partial
from typing import Any, NamedTuple

from msgspec.json import decode
from msgspec.structs import replace

from turnwire.adapters.agent_cli import held
from turnwire.adapters.provider import Provider
from turnwire.blocks.events import Event, Steered, ToolCallEnd, ToolResult, Waiting
from turnwire.blocks.retry import HANDED_OVER, continued, opening_events, rewound
from turnwire.blocks.state import TurnState
from turnwire.classification.failure import Failure, aborted, interrupted
from turnwire.loop.engine import AgentSetup, Engine
from turnwire.loop.executor import RunningTools
from turnwire.loop.hooks import Emit, Recorder
from turnwire.loop.limits import Halt
from turnwire.loop.outcome import Outcome
from turnwire.runtime import log, sharing
from turnwire.runtime.database import AmbiguousCommit, Database, Reading, StorageError, T, Unreachable, Writing, logger
from turnwire.runtime.live import processes
from turnwire.runtime.live.histories import Histories, Known
from turnwire.runtime.log import Append, Batch, encode, encode_events, from_lines
from turnwire.runtime.refused import Refused, draining
from turnwire.runtime.rows import ConversationRow, QueueRow, SessionRow, Transaction, TurnRow, WorkerRow
from turnwire.runtime.sql import chain, conversations, ending, queue, reading, recovery, running
from turnwire.runtime.sql.admission import Admitted
from turnwire.runtime.sql.callbacks import Callbacks
from turnwire.runtime.sql.ending import Settled
from turnwire.runtime.sqlite.database import SqliteDatabase

TICK = 0.02
"""Seconds between commits of streamed events. All turns tick together, so that they share a commit and a wake-up.

A call's intent, a result and the ending do not wait for it.
"""
MAX_BACKLOG = 2000
MAX_BACKLOG_BYTES = 2**20
"""The provider's stream is held back while so many events, or bytes, wait."""
PACK_FROM = 24
"""A turn with fewer commits of events is not worth the one that would pack them."""
FIRST_DELAY = 0.01
MAX_DELAY = 1
REREAD_SECONDS = 0.1

_SHUT_DOWN = interrupted("The runtime was shut down before the turn had ended.")
_LAPSED = interrupted("The process that ran this turn could not renew its lease in time.")


class Work:
    """All that a process has under way in a store. A drain waits for it, and stops it at its deadline."""

    def __init__(self, database: Database, callbacks: Callbacks) -> None:
        self.database = database
        self.callbacks = callbacks
        self.histories = Histories()
        self.runs: dict[str, Run] = {}
        """By the turn's id."""
        self.continue_interrupted = 0
        self.max_turns: int | None = None
        self.live_turns: set[str] = set()
        """Those that count against `max_turns`: from before their admission, until their loop has ended."""
        self.has_backlog = False
        """Successors or queued messages are waiting for room, and come before new requests."""
        self.may_take_up = asyncio.Event()
        """Set when there may be a successor or a queued message to start."""
        self.is_draining = False
        self.overdue = asyncio.Event()
        """Set once a drain's deadline has passed. Nothing is retried after that."""
        self._under_way: set[object] = set()
        self._idle = asyncio.Event()
        self._packing = asyncio.Lock()
        self._ticking: dict[Run, None] = {}
        self._deadlines: set[asyncio.Timeout] = set()
        database.on_lapse(partial(self.stop_runs, _LAPSED))

    @property
    def room(self) -> int | None:
        """How many more turns may be live, or None for any number."""
        return None if self.max_turns is None else max(self.max_turns - len(self.live_turns), 0)

    def make_room(self, turn: str) -> None:
        self.live_turns.discard(turn)
        if self.has_backlog:
            self.may_take_up.set()

    def call_for_take_up(self) -> None:
        """Have this process, and any other, look for turns that are owed."""
        self.may_take_up.set()
        self.database.call_owners()

    def begin_drain(self) -> None:
        self.is_draining = True
        for run in self.runs.values():
            run.hand_over()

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

    async def see_through(self, run: "Run") -> None:
        """Take an admitted turn to its end. Until then it is one of the `runs`."""
        self.runs[run.claim.turn] = run
        if self.is_draining:
            run.hand_over()
        if self.overdue.is_set():
            run.stop(_SHUT_DOWN)
        try:
            await asyncio.sleep(0)  # The caller may abort before anything is used up or requested.
            await run.complete()
        finally:
            self.runs.pop(run.claim.turn).leave()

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

    def stop_runs(self, failure: Failure) -> None:
        for run in self.runs.values():
            run.stop(failure)

    def reach_deadline(self) -> None:
        self.overdue.set()
        self.stop_runs(_SHUT_DOWN)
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
                return await self.database.write(session, work, pure=pure)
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

    def commit_on_the_tick(self, run: "Run") -> None:
        if not self._ticking:
            loop = asyncio.get_running_loop()
            loop.call_at((loop.time() // TICK + 1) * TICK, self._tick, context=Context())  # It is no one turn's.
        self._ticking[run] = None

    def _tick(self) -> None:
        """Commit every turn's streamed events together. On a busy loop, a task for this would add to their delay."""
        runs, self._ticking, shared = self._ticking, {}, asyncio.get_running_loop().create_future()
        appends = {run: append for run in runs if (append := run.join(shared))}

        def conclude(stored: asyncio.Future[float] | None) -> None:
            if isinstance(error := stored and stored.exception(), StorageError):
                logger.warning("A write failed: %s", error)
            time = stored.result() if stored and not error else None
            for run, append in appends.items():
                run.after_joining(append, time)
            shared.set_result(None)

        database = self.database  # PostgreSQL's `write` batches by itself.
        if appends and isinstance(database, SqliteDatabase) and (stored := database.append_all([*appends.values()])):
            stored.add_done_callback(conclude)
        else:
            conclude(None)

    async def read(self, work: Reading[T]) -> T:
        """Read for a turn, through as long an outage as its writes would ride out."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + self.database.patience
        while clock() < deadline and not self.overdue.is_set():
            with suppress(Unreachable):
                return await self.database.read(work)
            await asyncio.sleep(REREAD_SECONDS)
        return await self.database.read(work)

    async def end_worker(self, worker: WorkerRow) -> None:
        with suppress(Refused):  # Then it is the next owner's to retire.
            await self.persist(worker.session, partial(running.end_worker, worker=worker))

    def pack(self, turn: TurnRow, commits: int) -> None:
        """Begin to pack the rows of an ended turn that made at most so many `commits`, if that is worth it."""
        if commits >= PACK_FROM or len(turn.messages) >= sharing.LONG_BYTES:
            self.spawn(self._pack(turn))

    async def _pack(self, turn: TurnRow) -> None:
        """Take a page to a commit. Rows that are left as they were only take more room."""
        after: int | None = turn.first_seq - 1
        async with self._packing:  # Many at once would hold up the commits of live turns.
            with suppress(Refused):
                while after is not None and not self.overdue.is_set():
                    page = partial(log.pack, turn=turn, after=after)
                    after = await self.database.write(turn.session, page, pure=True)
                if len(turn.messages) >= sharing.LONG_BYTES and not self.overdue.is_set():
                    await self.database.write(turn.session, partial(sharing.share, turn=turn), pure=True)

    def _finish(self, token: object) -> None:
        self._under_way.discard(token)
        if not self._under_way:
            self._idle.set()


class _Ended(NamedTuple):
    earlier: Known
    state: TurnState
    turn: TurnRow
    """With its outcome."""


class Run(Recorder):
    """One turn that this process owns, from its admission until its last tool has stopped.

    It runs the loop and records it in the log. One commit is in flight at a time, and all that arrives meanwhile joins
    the next. `on_settled` is given the turn's row once the ending is published.
    """

    def __init__(
        self, work: Work, admitted: Admitted, agent: AgentSetup, on_settled: Callable[[TurnRow], None]
    ) -> None:
        self.claim = admitted.claim
        self.first_seq = admitted.turn.first_seq
        self.live = True
        """An abort can still change its outcome."""
        self.may_continue = bool(work.continue_interrupted)
        """A successor may follow it: it has neither been aborted, nor come to an ending that is final."""
        self.has_queue = admitted.has_queue
        """As its latest commit found the session, so that a hop need not ask the store."""
        self._work = work
        self._database = work.database
        self._admitted = admitted
        self.agent = agent
        self._on_settled = on_settled
        self._announce = partial(work.database.feed.announce, self.claim.session)
        self._halt = Halt()
        self._tools = RunningTools()
        self._results: Mapping[str | None, ToolResult] = {}  # Each is in the log by the next commit.
        self._conversations: set[str] = set()
        self._outcome: Outcome | None = None
        self._refusal: Refused | None = None  # Why there is no outcome, for now or for good.
        self._decided = asyncio.Event()

        # The next commit: the events after `_taken_seq`, the steps that follow them, and whoever waits for it.
        self._taken_seq = self._last_seq = self.first_seq + len(opening_events(admitted.start)) - 1
        self._lines: list[bytes] = []
        self._size = 0
        self._steps: list[Writing[None]] = []
        self._waiters: list[asyncio.Future[Refused | None]] = []
        self._flushing: asyncio.Future[None] | None = None  # The commit in flight: its own, or one that it shares.
        self._commits = 0
        self._gap: Refused | None = None  # Why a commit was given up. Nothing may follow it.
        if admitted.aborting:
            self.abort()

    async def outcome(self) -> Outcome:
        while not self._outcome:
            if self._refusal:
                raise self._refusal.again()
            self._decided.clear()
            await self._decided.wait()
        return self._outcome

    def stop(self, failure: Failure) -> None:
        self._halt.stop(failure)

    def abort(self) -> None:
        self.may_continue = False
        self.stop(aborted())

    def hand_over(self) -> None:
        """End the turn before its next hop, if a successor can then take it up."""
        if self.may_continue and self._database.outlives_process:
            self._halt.stop_at_next_hop(HANDED_OVER)

    @property
    def _tries_allowed(self) -> int:
        return self._work.continue_interrupted if self.may_continue else 0

    async def complete(self) -> None:
        """Execute, stage, settle, and wait for the tools that are left."""
        worker, released = WorkerRow(self.claim.session, self.claim.turn, "run"), False
        try:
            ended = await self._execute()
            release = [partial(running.end_worker, worker=worker)] if self._tools.have_stopped else []
            settled = await self._end(await self._last_append(*release), ended)
            released = bool(release)
            await self._conclude(settled, ended)
            self._work.pack(settled.turn, self._commits)
        except Refused as refusal:
            self._refuse(refusal)
        await self._tools.until_stopped()
        if not released:
            await self._work.end_worker(worker)

    def leave(self) -> None:
        """Its task has ended. If that was cancelled, as by a program that cancels every task, nobody may wait on."""
        if not (self._outcome or self._refusal):
            message = f"The task that ran turn {self.claim.turn} was stopped. The next runtime will end the turn."
            self._refuse(Refused("OWNERSHIP_LOST", message, self.claim.turn))
        self._database.failed_writes.note(self.claim.turn, None)
        self._work.histories.collect()

    # Running the loop.

    async def _execute(self) -> _Ended | Failure:
        """Give the turn's outcome, or else why it broke down."""
        admitted, row = self._admitted, self._admitted.turn
        try:
            earlier = await self._history()
            if admitted.resumes and not self._halt.reason:
                await self._record(partial(running.use_resume, turn=admitted.resumes))
            engine = Engine(
                self.agent,
                self,
                self._halt,
                admitted.start,
                history=earlier.messages,
                context=decode(row.context),
                session=self.claim.session,
                waiting=decode(row.pending, type=list[Waiting]),
            )
            state = engine.state
            self._tools, self._results = engine.executor.running, state.results
            await engine.run()
            end = continued(state, self._tries_allowed)
            self.may_continue = end.continues
            turn = replace(row, ending=encode(end), messages=encode(state.messages()))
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
            self._work.make_room(self.claim.turn)

    async def _history(self) -> Known:
        row, start = self._admitted.turn, self._admitted.start
        known = self._work.histories.take(self.claim.session, row.previous, self._admitted.imported)
        found = partial(Known, row.previous, self._admitted.imported)
        if row.history_seq == row.first_seq:
            return found(decode(row.supplied), len(row.supplied))
        if known and known.through == row.previous and self._admitted.same_owner and not start.replaces:
            return known._replace(messages=rewound(known.messages, start.retried)) if start.retried else known
        if known and (
            rows := await self._work.read(partial(log.rows_since, turn=row, since=known.through, ended=known.ended))
        ):
            size = known.size + sum(len(array) for _, *arrays in rows for array in arrays)
            return found(log.joined(rows, onto=known.messages), size)
        messages = await self._work.read(partial(log.before, turn=row))
        return found(messages, len(encode(messages)))

    # Recording it.

    def append(self, events: Sequence[Event]) -> None:
        self._lines.append(lines := encode_events(events))
        self._size += len(lines)
        self._last_seq += len(events)
        self._flush_on_the_tick()

    async def pace(self) -> None:
        if self._last_seq - self._taken_seq >= MAX_BACKLOG or self._size >= MAX_BACKLOG_BYTES:
            await self._record()

    async def commit(self) -> None:
        await self._record()

    async def steer(self, emit: Emit) -> None:
        """If the turn ends between the two commits, the messages are still queued, and get turns of their own."""
        rows: list[QueueRow] = []

        async def reserve(tx: Transaction, session: SessionRow) -> None:
            rows[:] = await queue.reserve(tx, session)

        if self.has_queue:
            await self._record(reserve)
        if rows:
            starts = [(queue.start_of(row), row.request_id) for row in rows]
            emit([Steered(start.input or "", request_id, start.message_id) for start, request_id in starts])
            await self._record(partial(queue.deliver, ids=[row.id for row in rows], turn=self.claim.turn))

    async def _note_queue(self, tx: Transaction, session: SessionRow) -> None:
        self.has_queue = session.queued > 0

    async def call_started(self, call: ToolCallEnd) -> None:
        await self._record(partial(running.start_call, turn=self.claim.turn, block=call.block, intent=encode(call)))

    async def call_finished(self, result: ToolResult) -> None:
        turn, block = self.claim.turn, result.block or ""
        stored = sharing.IN_LOG if self._results.get(block) is result and sharing.is_long(result) else encode(result)
        await self._record(partial(running.finish_call, turn=turn, block=block, result=stored))

    async def process_started(self, pid: int) -> None:
        await self._record(partial(running.start_worker, worker=self._process(pid, processes.identify(pid))))

    async def process_ended(self, pid: int) -> None:
        await self._record(partial(running.end_worker, worker=self._process(pid)))

    def conversation_used(self, provider: Provider, id: str) -> None:
        held.share(id, self._work)
        if id not in self._conversations:
            place = provider.conversations_place()
            self._conversations.add(id)
            self._steps.append(partial(conversations.note, row=ConversationRow(self.claim.session, id, encode(place))))

    def _process(self, pid: int, identity: processes.GroupLeader | None = None) -> WorkerRow:
        return WorkerRow(self.claim.session, self.claim.turn, "process", str(pid), detail=encode(identity))

    async def _record(self, *steps: Writing[None]) -> None:
        """Commit these steps after the events so far, and wait. To cancel the wait does not take them back."""
        self._steps += steps
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        self._flush()
        if refusal := await waiter:
            raise refusal

    def _flush_on_the_tick(self) -> None:
        if self._lines and not self._flushing:
            self._work.commit_on_the_tick(self)

    def join(self, commit: asyncio.Future[None]) -> Append | None:
        """Give the events that wait to a commit which all turns share, unless they need one of their own."""
        if self._flushing or not self._lines:
            return None
        if self._steps or self._gap:
            self._flush()
            return None
        self._flushing = commit  # It goes without `_note_queue`, since SQLite's one runtime tells a run of its queue.
        return self._take()

    def after_joining(self, append: Append, time: float | None) -> None:
        """The shared commit has stored the events at this time or, with None, has left them to this turn."""
        self._flushing = None
        if time is None:
            self._flush(append)
            return
        self._committed(append.batch(time))
        if self._waiters:
            self._flush()
        self._flush_on_the_tick()

    def _flush(self, taken: Append | None = None) -> None:
        self._flushing = self._flushing or asyncio.create_task(self._commit_while_awaited(taken))

    async def _commit_while_awaited(self, taken: Append | None) -> None:
        while self._flushing:
            waiters: list[asyncio.Future[Refused | None]] = []
            if not taken:
                taken, waiters, self._waiters = self._take(), self._waiters, []
            try:
                if not self._gap:
                    await self._commit(taken)
            except Refused as refusal:
                self._gap = refusal
                self._refuse(refusal)
            taken = None
            for waiter in waiters:
                if not waiter.cancelled():
                    waiter.set_result(self._gap)
            if not self._waiters:
                self._flushing = None
        self._flush_on_the_tick()

    def _take(self, *steps: Writing[None]) -> Append:
        steps = (*self._steps, *steps, self._note_queue)
        append = Append(self.claim, self._taken_seq, self._last_seq, b"".join(self._lines), steps)
        self._taken_seq, self._lines, self._size, self._steps = self._last_seq, [], 0, []
        return append

    async def _commit(self, append: Append) -> None:
        batch = await self._work.persist(self.claim.session, append.commit, self._append_failed, pure=True)
        if append.lines:
            self._committed(batch)

    def _committed(self, batch: Batch | None) -> None:
        self._commits += 1
        self._announce(batch)

    # Ending it.

    async def _last_append(self, *steps: Writing[None]) -> Append:
        """What is left once no commit is in flight. The caller commits it."""
        while self._flushing:
            await asyncio.shield(self._flushing)  # Other turns may share it.
        if self._gap:
            raise self._gap
        return self._take(*steps)

    async def _end(self, last: Append, ended: _Ended | Failure) -> Settled:
        """Make the last commit, then stage and settle. A turn that broke down ends from what the log shows of it."""
        if isinstance(ended, Failure):
            stage = partial(
                recovery.interrupt, id=self.claim.turn, failure=ended, continue_interrupted=self._tries_allowed
            )
        elif settled := await self._end_at_once(last, ended.turn):
            return settled
        else:
            stage = partial(ending.stage, ending=ended.turn.ending, messages=ended.turn.messages)
        try:
            await self._commit(last._replace(steps=[*last.steps, stage]))
        except Refused as refusal:
            if refusal.code != "OWNERSHIP_LOST":  # It may have been settled already, which settling finds out.
                raise
        settle = partial(ending.settle, claim=self.claim, callbacks=self._work.callbacks)
        return await self._work.persist(self.claim.session, settle, self._settle_failed)

    async def _end_at_once(self, last: Append, turn: TurnRow) -> Settled | None:
        """With no callback that could fail or hang between them, staging and settling can share a commit."""
        if self._work.callbacks.settle:
            return None
        both = partial(ending.stage_and_settle, last=last, turn=turn, callbacks=self._work.callbacks)
        try:
            batch, settled = await self._database.write(self.claim.session, both, pure=True)
        except StorageError:
            return None
        if batch:
            self._announce(batch)
        return settled

    async def _conclude(self, settled: Settled, ended: _Ended | Failure) -> None:
        row = settled.turn
        self._announce(settled.batch)
        self._refusal = None
        self._database.failed_writes.note(row.id, None)
        self._on_settled(row)
        if isinstance(ended, _Ended) and settled.batch:
            earlier = ended.earlier
            self._outcome = Outcome(earlier.messages, ended.state, self.agent.output, decode(row.context))
            history = earlier.messages + decode(row.messages)
            known = Known(row.id, earlier.imported, history, earlier.size + len(row.messages), row.ended)
            self._work.histories.put(row.session, known, self._outcome)
        else:  # Only the log knows what was published.
            history, state = await self._work.read(partial(reading.replay, turn=row))
            self._outcome = Outcome(history, state, self.agent.output, decode(row.context))
        self._decided.set()
        failure, continues = self._outcome.failure, self._outcome.continues
        if continues or settled.has_queue:
            self._work.call_for_take_up()
        has_no_caller = row.digest == chain.CONTINUED or self._admitted.was_queued
        if failure and failure.code != "ABORTED" and has_no_caller and not continues:
            logger.warning("Turn %s of session %r failed: %r", row.id, row.session, str(failure))

    # When the store fails.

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
        self._refuse(Refused("FINALIZATION_PENDING", message, self.claim.turn))

    def _refuse(self, refusal: Refused) -> None:
        """Stop the turn, and let its callers wait no longer."""
        self.stop(interrupted(refusal.message))
        if not (self._refusal and isinstance(refusal, StorageError)):  # The next owner will still end the turn.
            self._refusal = refusal.again()
            self._database.failed_writes.note(self.claim.turn, self._refusal)
        self._decided.set()
        self._announce()
