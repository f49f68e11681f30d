"""The loop: it asks the turn's state for the next step, takes that step, and has the state close the turn."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any, Protocol

from turnwire.adapters.building.request import Request
from turnwire.adapters.provider import Provider
from turnwire.blocks.events import Event, Feedback, TurnEnd, TurnStart, Waiting, denied, not_run
from turnwire.blocks.messages import History
from turnwire.blocks.state import TurnState
from turnwire.classification.failure import Failure, ProviderError, aborted, tool_invalid
from turnwire.loop import hooks
from turnwire.loop.answers import denial
from turnwire.loop.cli_driver import CliDriver
from turnwire.loop.compaction import Compact
from turnwire.loop.executor import ToolExecutor
from turnwire.loop.hooks import AroundCall, BeforeHop, Recorder
from turnwire.loop.hops import ApiDriver, Hops
from turnwire.loop.limits import MAX_CORRECTIONS, Budget, Halt, Retry
from turnwire.loop.preparation import AgentPreparer
from turnwire.loop.tools import Tool

CALLS_AT_A_TIME = 16


class AgentSetup(Protocol):
    """What the loop needs of an agent."""

    providers: list[Provider]
    request: Request
    tools: dict[str, Tool]
    budget: Budget
    before_hop: list[BeforeHop]
    around_call: list[AroundCall]
    compact: Compact | None
    retries: Retry

    @property
    def output(self) -> type | None: ...


class Engine:
    """Runs one turn of an agent, from after its `start`. Make it on the event loop that will run it.

    `history` excludes the input. With no input the turn resumes or retries the previous one, or answers what is
    `waiting` there. For a retry, the history has been rewound. A subagent is also held to the `outer` turn's limits.
    """

    def __init__(
        self,
        agent: AgentSetup,
        recorder: Recorder,
        halt: Halt,
        start: TurnStart,
        *,
        history: History,
        waiting: Sequence[Waiting] = (),
        context: Any = None,
        session: str | None = None,
        outer: Callable[[], Failure | None] = lambda: None,
    ) -> None:
        def spent() -> Failure | None:
            return self._hops.spent()

        self.state = state = TurnState([start], history)
        self._emit = emit = partial(_emit, state, recorder)
        self.executor = ToolExecutor(
            lambda: preparer.tools,
            agent.around_call,
            agent.providers,
            state,
            emit,
            recorder,
            halt,
            context,
            session,
            spent,
        )
        self._agent = agent
        self._recorder = recorder
        self._halt = halt
        self._start = start
        self._waiting = waiting
        self._session = session
        self._budget = budget = agent.budget.left(start.retried)
        self._cli = cli = CliDriver(agent.providers, state, emit, self.executor, recorder, budget, halt)
        preparer: AgentPreparer = AgentPreparer(
            agent.tools,
            agent.before_hop,
            agent.compact,
            agent.retries,
            state=state,
            emit=emit,
            halt=halt,
            spent=spent,
            explain=self.executor.explain,
            context=context,
            session=session,
            needs_cost=budget.cost is not None,
        )
        self._hops: Hops = Hops(
            agent.providers,
            agent.request,
            history,
            agent.retries,
            state=state,
            emit=emit,
            driver_for=lambda provider: cli.driving(provider) if provider.is_cli else ApiDriver(),
            budget=budget,
            halt=halt,
            observer=hooks.observer,
            preparer=preparer,
            steer=partial(recorder.steer, emit),
            outer=outer,
        )

    async def run(self) -> TurnEnd:
        """Record everything between `turn.start` and `turn.end`, and return the `turn.end`."""
        with hooks.observer.turn(self.state, self._agent.providers[0], self._session):
            steps, wall = asyncio.create_task(self._take_steps()), self._budget.wall
            timer = asyncio.get_running_loop().call_later(wall, self._reach_wall, steps) if wall is not None else None
            with self._halt.calling(self.executor.stop, steps.cancel):
                try:
                    await asyncio.wait([steps])
                except asyncio.CancelledError:
                    self._halt.stop(aborted())
                    await asyncio.wait([steps])
                    await self._end(steps)
                    raise
                finally:
                    if timer:
                        timer.cancel()
                return await self._end(steps)

    async def _take_steps(self) -> Any:
        """Go on until the model has answered, or a call waits. Gives the structured output, or raises ProviderError."""
        state, executor = self.state, self.executor
        if not self._halt.reason:
            self._take_answers()
        while True:
            await executor.until_idle()
            if failure := self._halt.reason or executor.out_of_corrections():
                raise ProviderError(failure)
            if executor.waiting:
                return None
            async with aclosing(self._hops.reply()) as batches:
                async for _ in batches:
                    await self._recorder.pace()
            if state.next_step() == "call":
                await self._start_calls()
                continue
            if executor.waiting:  # A CLI has stopped at them.
                return None
            try:
                return self._structured_output()
            except ValueError as fault:
                if state.attempt.refused or state.corrected_answers == MAX_CORRECTIONS:
                    failure = tool_invalid(f"The answer is not the structured output that was asked for: {fault}")
                    raise ProviderError(failure) from None
                why = f"That answer does not follow the schema: {fault}. Answer again, with the JSON only."
                self._emit([Feedback(why)])

    async def _start_calls(self) -> None:
        """Pace a great many, so that quick ones end before the last begin, and the collector has fewer to walk."""
        for number, call in enumerate(list(self.state.open_calls.values()), 1):
            self.executor.start(call)
            if number % CALLS_AT_A_TIME == 0:
                await self._recorder.pace()

    def _take_answers(self) -> None:
        """Deal with the calls that the previous turn left open."""
        state, answers = self.state, self._start.answers or {}
        calls, waiting = state.open_calls | state.cli_calls, {item.block: item for item in self._waiting}
        if self._start.input is not None:
            ran = [calls.pop(item.block) for item in self._waiting if item.kind == "result" and item.block in answers]
            why, unrun = "The user sent a new message instead of answering.", state.open_calls.keys() | waiting
            self._emit([(not_run if id in unrun else state.stopped_result)(call, why) for id, call in calls.items()])
            for call in ran:
                self.executor.start(call, [answers[call.block]])
            return
        for block in self._start.retried.reopened if self._start.retried else waiting:
            item = waiting.get(block)
            if (reason := denial(answers.get(block), item.kind if item else "approval")) is not None:
                self._emit([denied(calls[block], reason)])
            elif not item:
                self.executor.start(calls[block])
            elif block not in answers:
                self.executor.keep_waiting(item)
            elif item.permission:
                self._cli.granted.append((item, answers[block]))
            else:
                self.executor.start(calls[block], () if item.kind == "approval" else (*item.answers, answers[block]))

    def _structured_output(self) -> Any:
        """The answer as JSON, where that is not simply its text. Raises ValueError if it does not fit the schema."""
        attempt = self.state.attempt
        given = attempt.end.structured_output if attempt.end else None
        if self._agent.output is None:
            return given
        from turnwire.loop.validation import checked_output

        text, cut = self.state.answer(fall_back=False)
        if cut and given is None:  # Even if what came happens to fit.
            at_limit = attempt.stop == "length"
            raise ValueError("the output limit cut it off, so it has to be shorter" if at_limit else "it is not whole")
        try:
            return checked_output(self._agent.output, text, given)
        except Exception as error:  # A user's validator may raise anything.
            raise ValueError(self.executor.explain(error, "The output's validation")) from None

    def _reach_wall(self, steps: asyncio.Task[Any]) -> None:
        if not steps.done() and (failure := self._budget.spent(seconds=float("inf"))):
            self._halt.stop(failure)

    async def _end(self, steps: asyncio.Task[Any]) -> TurnEnd:
        error = ProviderError(aborted()) if steps.cancelled() else steps.exception()
        if error and not isinstance(error, ProviderError):
            self._halt.break_down(error)
        self.executor.stop()
        await self.executor.until_idle()
        if self._halt.error:
            raise self._halt.error
        failure = self._halt.reason or (error.failure if isinstance(error, ProviderError) else None)
        output = None if failure else steps.result()
        *closing, end = self.state.close(failure, waiting=self.executor.waiting, structured_output=output)
        if closing:
            self._recorder.append(closing)
        assert isinstance(end, TurnEnd)
        return end


def idempotent_tools(agent: AgentSetup) -> set[str]:
    return {name for name, tool in agent.tools.items() if tool.idempotent}


def _emit(state: TurnState, recorder: Recorder, events: Sequence[Event]) -> None:
    if events:
        state.extend(events)
        recorder.append(events)
