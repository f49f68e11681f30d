"""The loop's side of a CLI, which runs a whole turn by itself and calls back for our tools."""

import asyncio
from collections.abc import Awaitable, Sequence
from dataclasses import replace
from typing import Any, Self

from turnwire.adapters.building.request import Request
from turnwire.adapters.provider import Provider
from turnwire.blocks.attempt import AttemptState
from turnwire.blocks.events import (
    AttemptEnd,
    AttemptUpdate,
    BlocksWithdrawn,
    Event,
    MessageStart,
    Steered,
    ToolCallEnd,
    ToolResult,
    Waiting,
)
from turnwire.blocks.state import TurnState
from turnwire.classification.failure import Failure
from turnwire.loop.executor import ToolExecutor
from turnwire.loop.hooks import Emit, Recorder
from turnwire.loop.hops import ApiDriver
from turnwire.loop.limits import Budget, Halt


class CliDriver(ApiDriver):
    """Drives a CLI's hops, and is the `Supervisor` of its requests."""

    def __init__(
        self,
        providers: Sequence[Provider],
        state: TurnState,
        emit: Emit,
        executor: ToolExecutor,
        recorder: Recorder,
        budget: Budget,
        halt: Halt,
    ) -> None:
        self._enforcing_cost = {provider.name for provider in providers if provider.enforces_cost}
        self._state = state
        self._emit = emit
        self._executor = executor
        self._recorder = recorder
        self._budget = budget
        self._halt = halt
        self._calls: dict[str, asyncio.Task[ToolResult | Waiting]] = {}
        self.granted: list[tuple[Waiting, Any]] = []
        """What the CLI asked in the previous turn and was not denied, each with its answer."""

    def driving(self, provider: Provider) -> Self:
        self._provider = provider
        return self

    def prepare(self, request: Request) -> Request:
        """A CLI enforces by itself what is left of these limits."""
        state, hops, cost = self._state, self._budget.hops, self._budget.cost
        hops_done = state.hops - (state.next_step() == "retry")  # As a fallback, it takes over a hop that has begun.
        hops_left, cost_left = hops and hops - hops_done, cost and cost - (state.known_cost_usd or 0)
        granted, self.granted = self.granted, []
        return replace(request, supervisor=self, max_hops=hops_left, max_cost=cost_left, granted=granted)

    def kept(self, batch: list[Event]) -> list[Event]:
        """Our record of a call that we ran stands: the CLI can neither report its result again nor withdraw it."""
        kept: list[Event] = []
        for event in batch:
            if isinstance(event, (AttemptUpdate, AttemptEnd)) and event.conversation:
                self._recorder.conversation_used(self._provider, event.conversation)
            if isinstance(event, BlocksWithdrawn):
                if blocks := [block for block in event.blocks if block not in self._calls]:
                    kept.append(BlocksWithdrawn(blocks))
            elif not (isinstance(event, ToolResult) and event.block in self._calls):
                kept.append(event)
        return kept

    def overrun(self, batch: list[Event]) -> Failure | None:
        """A CLI is stopped where an API would be: when it begins another message with tokens or money spent."""
        has_limit = self._budget.tokens is not None or self._budget.cost is not None
        if not (has_limit and any(isinstance(event, MessageStart) for event in batch)):
            return None
        if self._state.attempt.end:
            return None
        tokens = usage.total_tokens if (usage := self._state.usage_before_message) else 0
        return self._budget.spent(tokens=tokens, cost=self._cost_before_message())

    def _cost_before_message(self) -> float | None:
        """What the turn had cost when the latest message began. Zero for a CLI that keeps to a limit by itself."""
        attempt = self._state.attempt
        if not (attempt.start and attempt.usage) or attempt.start.provider in self._enforcing_cost:
            return 0
        if (cost := attempt.totals.cost_usd) is None:
            return None if any(message.ended and message.usage for message in attempt.messages[:-1]) else 0
        # The batch may hold that message's usage too, and the cost is known only for the whole attempt.
        latest = attempt.messages[-1].usage
        share = latest.total_tokens / attempt.usage.total_tokens if latest and attempt.usage.total_tokens else 0
        return (self._state.known_cost_usd or 0) - cost * share

    def may_repeat(self, attempt: AttemptState) -> bool:
        return False

    async def call_tool(self, call: ToolCallEnd) -> ToolResult | Waiting:
        if call.block not in self._calls:
            self._calls[call.block] = self._executor.start(call)
        result = await asyncio.shield(self._calls[call.block])
        if isinstance(result, Waiting):  # It has not run, and waits only once the CLI has come to rest.
            self._calls.pop(call.block, None)
            self._executor.waiting.pop(call.block, None)
        if failure := self._executor.out_of_corrections():
            self._halt.stop(failure)
        return result

    async def note_unstarted(self, blocks: list[str]) -> None:
        totals = self._state.attempt.totals
        self._emit([AttemptUpdate([], totals.conversation, totals.cost_usd, totals.usage, unstarted=blocks)])
        await self._guarded(self._recorder.commit())

    async def steer(self) -> list[Steered]:
        messages: list[Steered] = []

        def emit(events: Sequence[Event]) -> None:
            self._emit(events)
            messages.extend(event for event in events if isinstance(event, Steered))

        await self._guarded(self._recorder.steer(emit))
        return messages

    def wait_for(self, waiting: Sequence[Waiting]) -> None:
        for item in waiting:
            self._executor.keep_waiting(item)

    def record(self, events: Sequence[Event]) -> None:
        self._emit(events)

    async def process_started(self, pid: int) -> None:
        await self._guarded(self._recorder.process_started(pid))

    async def process_ended(self, pid: int) -> None:
        await self._guarded(self._recorder.process_ended(pid))

    async def _guarded(self, step: Awaitable[None]) -> None:
        """A recorder's error passes through the provider, and must not be taken for the provider's failure."""
        try:
            await step
        except Exception as error:
            self._halt.break_down(error)
            raise
