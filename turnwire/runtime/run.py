"""A turn that this process owns, from its admission until its last worker has stopped."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from weakref import WeakMethod

from msgspec.json import decode
from msgspec.structs import replace

from turnwire.blocks.events import Waiting, from_lines
from turnwire.blocks.messages import Message
from turnwire.blocks.state import TurnState
from turnwire.classification.failure import Failure, interrupted
from turnwire.loop.agent import Agent
from turnwire.loop.engine import Engine
from turnwire.loop.executor import RunningTools
from turnwire.loop.limits import Halt
from turnwire.loop.outcome import Outcome
from turnwire.runtime.codec import encode
from turnwire.runtime.committer import Committer
from turnwire.runtime.database import StorageError
from turnwire.runtime.histories import Known
from turnwire.runtime.journal import Journal
from turnwire.runtime.refused import Refused
from turnwire.runtime.rows import TurnRow, WorkerRow
from turnwire.runtime.services import Services
from turnwire.runtime.transactions import ending, history, reading, running
from turnwire.runtime.transactions.admission import Admitted
from turnwire.runtime.work import logger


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
        messages = await self._committer.read(partial(history.before, turn=row))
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
