"""The runtime: an agent's turns, admitted one at a time for each session and kept through any crash."""

import asyncio
import inspect
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from msgspec.json import decode
from msgspec.structs import replace

from turnwire.blocks.events import Event
from turnwire.blocks.messages import History, Input
from turnwire.loop.agent import Agent
from turnwire.loop.engine import idempotent_tools
from turnwire.loop.outcome import Outcome, Output
from turnwire.loop.turn import Turn
from turnwire.runtime.database import LEASE_SECONDS, AmbiguousCommit, StorageError
from turnwire.runtime.live.hooks import Hooks
from turnwire.runtime.live.run import Run
from turnwire.runtime.live.successors import Successors
from turnwire.runtime.live.sweeper import Sweeper
from turnwire.runtime.log import encode
from turnwire.runtime.reader import Location, database_at
from turnwire.runtime.refused import Refused, check_ids, not_ready, too_busy, turn_ended
from turnwire.runtime.rows import IfBusy
from turnwire.runtime.sql import admission, reading, running
from turnwire.runtime.sql.admission import Admission, Admitted, Queued, RequestKind
from turnwire.runtime.sql.callbacks import Hook, TurnCallback
from turnwire.runtime.sql.owners import checked_labels
from turnwire.runtime.store import Store

AgentSource = Agent[Output] | Callable[[Any], Agent[Output] | Awaitable[Agent[Output]]]
H = TypeVar("H", bound=Hook)

MAX_LEASE_SECONDS = 86_400
NOTE_SECONDS = 1
"""How long an abort of this process's own turn waits to be stored, since the store may be what has gone wrong."""
FOLLOW_SECONDS = 0.05
TAKE_UP_SECONDS = 3
"""How long a drain keeps followers waiting while no other process runs any of their turns."""


class DurableTurn(Turn[Output]):
    """A turn that a runtime has admitted: iterate it for its events, abort it, or await its outcome.

    Events and the outcome are given only once they are committed. It has its `id`, `session` and `first_seq`. If it is
    interrupted and continued, all of this goes on into its successors.

    Attributes:
        queued_id: If the session was busy, the id of the message in its queue. It stands for the turn that will carry
            it.
    """

    queued_id: str | None = None

    def __init__(self, run: Run, runtime: "Runtime") -> None:
        self.id = run.claim.turn
        self.session = run.claim.session
        self.first_seq = run.first_seq
        self._run = run
        self._output = run.agent.output
        self._runtime = runtime
        self._last: Outcome | None = None
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()

    async def __aiter__(self) -> AsyncIterator[Event]:
        async with aclosing(
            self._runtime.batches(self.session, turn=self.queued_id or self.id, follow=True)
        ) as batches:
            async for batch in batches:
                for event in batch.events():
                    yield event

    async def started(self) -> None:
        """Wait until the message has entered a turn, after which `id` and `first_seq` are that turn's."""

    def abort(self) -> None:
        """Stop the turn, from any thread. After its ending this does nothing."""
        if threading.get_ident() == self._thread:
            self._runtime._abort_run(self._run)
        elif self._run.live or self._run.may_continue:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._runtime._abort_run, self._run)

    async def outcome(self, *, follow: bool = True) -> Outcome[Output]:
        """Wait for the ending's commit. After `FINALIZATION_PENDING`, ask again later.

        With `follow`, a turn that is continued gives its last successor's outcome, with the usage and cost of all.
        """
        if not follow:
            return await self._run.outcome()
        with self._runtime.following(self.session):
            outcome = self._last or await self._run.outcome()
            if outcome.continues:
                self._last = outcome = await self._last_outcome(outcome)
        return outcome

    async def _last_outcome(self, known: Outcome[Output]) -> Outcome[Output]:
        """If this runtime closes first, that is the latest ending, which says that it `continues`."""
        runtime, outcomes = self._runtime, []
        with _unless_closed():
            async for _ in runtime.batches(self.session, turn=self.id, follow=True):
                pass
        with _unless_closed():
            ended = [await runtime.outcome(self.session, id) for id in await runtime.chain(self.session, self.id)]
            outcomes = [outcome for outcome in ended if outcome]
        for earlier in reversed(outcomes[:-1]):
            outcomes[-1].add_spending(earlier)
        return outcomes[-1] if outcomes else known

    async def __aexit__(self, *exc_info: object) -> None:
        if self._run.may_continue and not self._run.live and self._runtime.state == "draining":
            return  # It has been handed over, and to leave a process that is shutting down is no wish to stop it.
        try:
            await super().__aexit__(*exc_info)
        except Refused:
            if not exc_info[1]:  # It must not hide the block's own error, or its cancellation.
                raise


class _QueuedTurn(DurableTurn[Output]):
    """The turn that will carry a queued message. Any process may run it, so all that is known of it is the log."""

    def __init__(self, request: Admission, queued: Queued, agent: Agent, runtime: "Runtime") -> None:
        self.id = queued.behind if request.if_busy == "steer" else request.turn
        self.queued_id = self._message = request.turn
        self.session = request.session
        self.first_seq = 0
        self._output = agent.output
        self._runtime = runtime
        self._loop = asyncio.get_running_loop()

    async def started(self) -> None:
        if not self.first_seq:
            async with aclosing(self._runtime.batches(self.session, turn=self._message, follow=True)) as batches:
                first = await anext(batches)
            self.id, self.first_seq = first.turn, first.first_seq

    def abort(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(lambda: self._runtime._work.spawn(self._withdraw_or_abort()))

    async def _withdraw_or_abort(self) -> None:
        with suppress(Refused):
            try:
                await self._runtime.withdraw(self.session, self._message)
            except Refused as refusal:
                await self._runtime.abort(self.session, expected_turn_id=refusal.turn_id or self._message)

    async def outcome(self, *, follow: bool = True) -> Outcome[Output]:
        runtime = self._runtime
        with runtime.following(self.session):
            await self.started()
            async with aclosing(runtime.batches(self.session, turn=self.id, follow=True)) as batches:
                while not (await anext(batches)).ends_turn:
                    pass
            outcome = await runtime.outcome(self.session, self.id)
            assert outcome
            return await self._last_outcome(outcome) if follow and outcome.continues else outcome

    async def __aexit__(self, *exc_info: object) -> None:
        if self._runtime.state == "draining":
            return  # The message is the next process's to run.
        await self._withdraw_or_abort()
        with suppress(Refused):
            await self.outcome()


@contextmanager
def _unless_closed() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        if refusal.code != "DRAINING":
            raise


class Runtime(Store, Generic[Output]):
    """Runs an agent's turns in named sessions, and commits every event before anyone sees it.

    Use it in `async with`, or call `open` and `close`. Opening recovers whatever a crash has left.

    Args:
        database: The path of a SQLite file, `":memory:"`, or a `postgresql://` URL.
        agent: An agent, or a function (plain or async) from a turn's context to its agent.
        wait: On opening, wait for another process to give up the store, instead of being refused.
        drain_timeout: The seconds that `drain` and `close` give to live turns and hooks. None waits for ever.
        expire_after: Delete a session once it has been idle for so many seconds.
        lease: On PostgreSQL, the seconds of silence after which other hosts take over this one's turns.
        guest: This process is not the store's application. If that has callbacks, turns are left to it.
        continue_interrupted: Retry a turn that a crash or a drain interrupted, up to so many times in a row without
            progress. A drain then hands its turns over at their next hop.
        max_turns: The most turns that may be live in this process. Past it, requests are refused with `TOO_BUSY`.
    """

    def __init__(
        self,
        database: Location,
        agent: AgentSource[Output],
        *,
        wait: bool = False,
        drain_timeout: float | None = 30,
        expire_after: float | None = None,
        lease: float = LEASE_SECONDS,
        guest: bool = False,
        continue_interrupted: int = 0,
        max_turns: int | None = None,
    ) -> None:
        if not (isinstance(agent, Agent) or callable(agent)):
            raise TypeError(f"A runtime needs an agent, or a function from context to agent; got {agent!r:.80}.")
        if expire_after is not None and not expire_after > 0:
            raise ValueError(f"expire_after must be a positive number of seconds; got {expire_after!r}.")
        if not 0 < lease <= MAX_LEASE_SECONDS:
            raise ValueError(f"lease must be a positive number of seconds, up to {MAX_LEASE_SECONDS}; got {lease!r}.")
        if not (isinstance(continue_interrupted, int) and continue_interrupted >= 0):
            raise ValueError(f"continue_interrupted must be a whole number of times; got {continue_interrupted!r}.")
        if max_turns is not None and not (isinstance(max_turns, int) and max_turns > 0):
            raise ValueError(f"max_turns must be None or a positive whole number; got {max_turns!r}.")
        super().__init__(database_at(database, lease), wait=wait, drain_timeout=drain_timeout, guest=guest)
        self._agent = agent
        self._admitting: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._hooks = Hooks(self._work)
        self._work.continue_interrupted, self._work.max_turns = continue_interrupted, max_turns
        self._successors = Successors(self._work, self._hooks, self._begin)
        self._sweeper = Sweeper(self._work, self._hooks, self._successors, expire_after)
        self._sweeping: asyncio.Task[None] | None = None

    @property
    def continue_interrupted(self) -> int:
        """How many times in a row it retries an interrupted turn that makes no progress."""
        return self._work.continue_interrupted

    def on_admit(self, callback: TurnCallback) -> TurnCallback:
        """Add `await callback(tx, turn)` to the transaction that admits a turn. If it raises, nothing is admitted."""
        self._callbacks.admit.append(callback)
        return callback

    def on_settle(self, callback: TurnCallback) -> TurnCallback:
        """Add `await callback(tx, turn)` to the transaction that publishes an ending, in recovery too."""
        self._callbacks.settle.append(callback)
        return callback

    def after_turn(self, hook: H, *, name: str | None = None) -> H:
        """Have a function called at least once after each ending, also across restarts.

        Args:
            hook: Plain or async. It gets the turn's `TurnRecord`, and is called again if it raises.
            name: What the store knows it by. The default is the function's name.
        """
        name = name or getattr(hook, "__name__", type(hook).__name__)
        if self._callbacks.hooks.setdefault(name, hook) is not hook:
            raise ValueError(f"Two hooks are named {name}. Give one another name with name=.")
        return hook

    async def send(
        self,
        session: str,
        input: Input,
        *,
        request_id: str | None = None,
        context: Any = None,
        history: History | None = None,
        if_busy: IfBusy = "refuse",
        replace: str | None = None,
        message_id: str | None = None,
        results: Mapping[str, Any] | None = None,
        owner: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> DurableTurn[Output]:
        """Admit a message and start its turn. It returns once the message is committed.

        Args:
            session: The session's id. The first message makes the session.
            input: Text, or a list of content parts.
            request_id: Makes the request safe to send again, also after a restart.
            context: Any JSON. It is stored with the turn, and given to the agent function and to tools.
            history: Takes the place of the session's history, from this turn on.
            if_busy: What a busy session does with it: "refuse" it, "queue" it for a turn of its own, "steer" the live
                turn with it at its next hop, or "interrupt" that turn and run it next.
            replace: A turn's id. This turn takes its place in the history, and that of all after it.
            message_id: The client's own id for the message, which the history keeps as its `id`.
            results: By block, the results of external calls that are waiting. The message denies every other call.
                With this, even empty, a message that is queued does not wait for their answers either.
            owner: The id of the user whose session it is. Another owner's session refuses the message.
            metadata: A JSON object that takes the place of the session's.
        """
        return await self._start(
            "send",
            session,
            request_id=request_id,
            context=context,
            input=input,
            history=history,
            if_busy=if_busy,
            replaces=replace,
            message_id=message_id,
            answers=results,
            labels=checked_labels(self._own(owner), metadata),
        )

    async def resume(
        self, session: str, *, request_id: str | None = None, context: Any = None, expected_turn_id: str | None = None
    ) -> DurableTurn[Output]:
        """Go on from a turn that spent its budget, with a fresh budget.

        Args:
            session: The session's id.
            request_id: Makes the request safe to send again.
            context: Takes the place of that turn's context.
            expected_turn_id: Refuse with `STALE_TURN` unless this is the session's latest turn.
        """
        return await self._start(
            "resume", session, request_id=request_id, context=context, expected_turn_id=expected_turn_id
        )

    async def retry(
        self, session: str, *, request_id: str | None = None, context: Any = None, expected_turn_id: str | None = None
    ) -> DurableTurn[Output]:
        """Go on from a turn that failed or was aborted, with its results and on what is left of its budget.

        Args:
            session: The session's id.
            request_id: Makes the request safe to send again.
            context: Takes the place of that turn's context.
            expected_turn_id: Refuse with `STALE_TURN` unless this is the session's latest turn.
        """
        return await self._start(
            "retry", session, request_id=request_id, context=context, expected_turn_id=expected_turn_id
        )

    async def answer(
        self,
        session: str,
        answers: Mapping[str, Any],
        *,
        request_id: str | None = None,
        context: Any = None,
        expected_turn_id: str | None = None,
    ) -> DurableTurn[Output]:
        """Go on from a turn that is waiting for approvals or answers.

        Args:
            session: The session's id.
            answers: Maps a waiting block to its answer: a bool for an approval. Those left out go on waiting.
            request_id: Makes the request safe to send again.
            context: Takes the place of that turn's context.
            expected_turn_id: Refuse with `STALE_TURN` unless this is the session's latest turn.
        """
        return await self._start(
            "answer",
            session,
            request_id=request_id,
            context=context,
            answers=answers,
            expected_turn_id=expected_turn_id,
        )

    async def abort(self, session: str, *, expected_turn_id: str | None = None) -> str | None:
        """Stop the session's live turn, and give its id, or None if it has none. Its ending follows in the log.

        Args:
            session: The session's id.
            expected_turn_id: Refuse with `STALE_TURN` unless this is the live turn, or one that it continues.
        """
        if self.state == "starting":
            raise not_ready()
        self._check_loop()
        check_ids(session, expected_turn_id)
        self._check_poison(session)
        # A turn of this process is stopped without the store, which may be what has gone wrong. Only it knows owners.
        run = next((run for run in self._work.runs.values() if run.claim.session == session and run.live), None)
        if not run or self._owner or expected_turn_id not in (None, run.claim.turn):
            id = await self._transact(session, partial(running.request_abort, expected_turn_id=expected_turn_id))
            run = self._work.runs.get(id or "")
            if not run or run.live or run.may_continue:
                await self._carry_out_abort(session, id)
                return id
            if expected_turn_id:
                raise turn_ended(expected_turn_id)
            return None
        if noting := self._abort_run(run):
            await asyncio.wait([noting], timeout=NOTE_SECONDS)
        return run.claim.turn

    async def outcome(self, session: str, turn: str) -> Outcome[Output] | None:
        """Read the outcome of a `session`'s `turn`, or None until its ending is committed. Its agent types `output`."""
        check_ids(session, turn)
        ended = await self._read_session(session, lambda tx: reading.ended(tx, session, turn))
        if not ended:
            return None
        earlier, state, context = ended
        output: type | Exception | None = None
        if state.end and not (state.end.failure or state.end.waiting):
            try:
                output = (await self._agent_for(context)).output
            except Exception as error:  # The context may name a user who has gone, and the rest can still be read.
                output = error
        return Outcome(earlier, state, output, context)

    async def drain(self, timeout: float | None = None) -> None:
        """Refuse new work, and wait for live turns and hooks. After `timeout` seconds, interrupt them.

        With `continue_interrupted`, each turn is handed over at its next hop instead, and the drain waits for whoever
        follows one here. The default is the `drain_timeout`. Reading and `abort` still work afterwards.
        """
        await super().drain(timeout)
        await self._stop_sweeping()
        self._hooks.close()

    async def _until_drained(self) -> None:
        """Once the work here is done, serve the followers of turns that go on in another process."""
        await super()._until_drained()
        database, deadline = self._database, time.monotonic() + TAKE_UP_SECONDS
        while self._work.continue_interrupted and not database.feed.closed and time.monotonic() < deadline:
            await asyncio.sleep(FOLLOW_SECONDS)
            if not (sessions := set(self._followed.values())):
                break
            await self._stop_sweeping()
            await database.resign()
            for session in sessions if database.poll is None else ():  # Nobody else announces that one's commits.
                database.feed.announce(session)
            with suppress(StorageError):
                if sessions & await database.read(running.unsettled):
                    deadline = time.monotonic() + TAKE_UP_SECONDS
        await super()._until_drained()

    async def _stop_sweeping(self) -> None:
        if self._sweeping and not self._sweeping.done():
            self._sweeping.cancel()
            await asyncio.wait([self._sweeping])

    def _abort_run(self, run: Run) -> asyncio.Task[None] | None:
        """Stop it at once. Where a successor could override that, also store the abort, in the task that this gives."""
        may_continue = run.may_continue
        run.abort()
        return self._work.spawn(self._note_abort(run.claim.session, run.claim.turn)) if may_continue else None

    async def _note_abort(self, session: str, turn: str) -> None:
        with suppress(Refused):
            await self._carry_out_abort(
                session, await self._work.persist(session, partial(running.note_abort, turn=turn))
            )

    async def _carry_out_abort(self, session: str, turn: str | None) -> None:
        """Act now on an abort that is in the store, where this process can. Otherwise some owner's sweep does."""
        if (run := self._work.runs.get(turn or "")) and run.live:
            run.abort()
        elif turn and self._work.continue_interrupted:
            with suppress(Exception):  # The abort stands. The sweep tries this again, and logs what is wrong.
                await self._successors.give_up(session, turn)

    async def _start(self, kind: RequestKind, session: str, **fields: Any) -> DurableTurn[Output]:
        self._accept(session)
        request = admission.admission(kind, session, **fields)
        if self._work.room == 0 or self._work.has_backlog:
            if request.if_busy != "refuse":  # A queued message needs no room.
                return await self._begin(replace(request, has_room=False))
            if request.request_id is not None:  # A client that has lost its answer must still learn of its turn.
                await self._read_session(session, partial(admission.check_receipt, request=request))
            raise too_busy()
        return await self._begin(request)

    def _begin(self, request: Admission) -> asyncio.Future[DurableTurn]:
        # In a task of its own, so that a caller who goes away leaves no turn admitted and never run.
        started: asyncio.Future[DurableTurn] = asyncio.get_running_loop().create_future()
        self._work.live_turns.add(request.turn)
        serving = self._work.spawn(self._serve(request, started))
        serving.add_done_callback(lambda _: started.cancel())
        return started

    async def _serve(self, request: Admission, started: asyncio.Future[DurableTurn]) -> None:
        try:
            run = await self._admit(request, started)
        except BaseException as error:
            self._work.make_room(request.turn)
            if not isinstance(error, Exception):
                raise
            if not started.done():
                started.set_exception(error)
            return
        if not started.done():
            started.set_result(DurableTurn(run, self) if isinstance(run, Run) else run)
        if isinstance(run, Run):
            await self._work.see_through(run)

    async def _admit(self, request: Admission, started: asyncio.Future[DurableTurn]) -> Run | DurableTurn:
        await self._sweeper.declare_callbacks()  # Some may have been registered since the opening.
        try:
            async with self._admitting.setdefault(request.session, asyncio.Lock()):
                self._check_poison(request.session)
                request = await self._with_inherited_context(request)
                agent = await self._agent_for(decode(request.context), self._work.unless_overdue)
                admission.check_media(request, agent.model)
                if request.kind in ("retry", "continue"):
                    request = replace(request, idempotent=frozenset(idempotent_tools(agent)))
                request = replace(request, overrides=not (self._work.continue_interrupted or request.kind == "dequeue"))
                admit = partial(admission.admit, request=request, callbacks=self._callbacks)
                admitted = await self._transact(request.session, admit, pure=not self._callbacks.admit)
        except AmbiguousCommit as error:
            admitted = await self._resolve(request, error, started)
        if isinstance(admitted, Queued):
            self._tell_of_queued(request, admitted)
            return _QueuedTurn(request, admitted, agent, self)
        self._database.feed.announce(request.session, admitted.batch)
        return Run(self._work, admitted, agent, self._hooks.deliver)

    def _tell_of_queued(self, request: Admission, queued: Queued) -> None:
        """Act now on what is in the store, where this process can. Otherwise some owner's sweep or commit does."""
        self._work.make_room(request.turn)
        self._work.may_take_up.set()
        if run := self._work.runs.get(queued.behind):
            run.has_queue = True
            if queued.interrupts and run.live:
                run.abort()

    async def _with_inherited_context(self, request: Admission) -> Admission:
        if request.kind in ("send", "dequeue") or decode(request.context) is not None:
            return request
        last = await self.turn(request.session)
        return replace(request, context=encode(last.context), expected_turn_id=request.expected_turn_id or last.id)

    async def _agent_for(
        self, context: Any, limit: Callable[[], AbstractAsyncContextManager[None]] = nullcontext
    ) -> Agent:
        agent = self._agent if isinstance(self._agent, Agent) else self._agent(context)
        if inspect.isawaitable(agent):
            async with limit():
                agent = await agent
        if not isinstance(agent, Agent):
            raise TypeError(f"The runtime's function must return an agent; it gave {agent!r:.80}.")
        return agent

    async def _resolve(
        self, request: Admission, error: AmbiguousCommit, started: asyncio.Future[DurableTurn]
    ) -> Admitted | Queued:
        """Learn whether an admission happened, where the database can tell, however long that takes."""
        if not self._database.trusts_rereads:
            message = f"{error.message} The turn may have been admitted; restart the runtime to learn whether it was."
            poison = Refused("SESSION_POISONED", message, request.turn)
            self._database.failed_writes.poison(request.session, poison)
            raise poison.again() from error

        def answer_caller(_: Exception, waited: float) -> None:
            if waited >= self._database.patience and not started.done():
                started.set_exception(StorageError(f"{error.message} Send it again with the same request id."))

        find = partial(admission.find_admitted, request=request)
        admitted = await self._work.persist(request.session, find, answer_caller)
        if not admitted:
            raise error
        return admitted

    async def _open(self) -> None:
        await super()._open()
        await self._sweeper.recover()
        await self._successors.note_backlog()
        self._sweeping = asyncio.create_task(self._sweeper.keep_sweeping())
