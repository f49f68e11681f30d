"""One hop: a request to the model, with its retries and fallbacks."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from time import monotonic

from msgspec import structs

from turnwire.adapters.attempt import Attempt
from turnwire.adapters.provider import Provider
from turnwire.adapters.request import Request
from turnwire.blocks.events import (
    BlockEnd,
    BlocksWithdrawn,
    Event,
    MessageEnd,
    MessageStart,
    Notice,
    StreamEnd,
    ToolCallEnd,
    ToolResult,
)
from turnwire.classification.failure import Failure, aborted, tool_invalid
from turnwire.loop import observer
from turnwire.loop.budget import Budget
from turnwire.loop.outcome import last_stop
from turnwire.loop.recorder import Recorder
from turnwire.loop.retry import Retry, may_fall_back
from turnwire.loop.supervisor import CliSupervisor
from turnwire.loop.transcript import Transcript


@dataclass(slots=True)
class Outline:
    """What one attempt gave, without its deltas."""

    events: list[Event] = field(default_factory=list)

    @property
    def end(self) -> StreamEnd:
        last = self.events[-1] if self.events else None
        return last if isinstance(last, StreamEnd) else StreamEnd()

    @property
    def blocks(self) -> list[str]:
        return [event.block for event in self.events if isinstance(event, BlockEnd)]

    @property
    def messages(self) -> int:
        return sum(isinstance(event, MessageStart) and not event.parent for event in self.events)

    @property
    def unfinished_calls(self) -> list[ToolCallEnd]:
        """The complete calls that the provider took on, and neither reported on nor withdrew."""
        closed = {event.block for event in self.events if isinstance(event, ToolResult)}
        closed.update(*(event.blocks for event in self.events if isinstance(event, BlocksWithdrawn)))
        calls = [event for event in self.events if isinstance(event, ToolCallEnd) and event.block not in closed]
        return [call for call in calls if call.executor == "provider" and call.status == "complete"]

    @property
    def rejection(self) -> Failure | None:
        """The failure, if the provider rejected what the model wrote. That calls for a correction, not a retry."""
        failure = self.end.failure
        return failure if failure and failure.cause == "provider" and last_stop(self.events) == "invalid" else None

    def discarded(self) -> list[Event]:
        """The event that takes back a rejected reply, except for the calls that the provider ran."""
        ran = {event.block for event in self.events if isinstance(event, ToolResult)}
        blocks = [block for block in self.blocks if block not in ran]
        return [BlocksWithdrawn(blocks)] if blocks else []

    @property
    def may_have_run_a_tool(self) -> bool:
        return any(
            isinstance(event, ToolResult) or (isinstance(event, ToolCallEnd) and event.executor == "provider")
            for event in self.events
        )


def correction(rejection: Failure) -> str:
    """What the model is told of a reply that the provider rejected."""
    return f"Your last reply was invalid and was discarded, so none of its calls ran. Try again. {rejection.message}"


def out_of_corrections(rejection: Failure, times: int) -> Failure:
    failure = tool_invalid(f"The provider rejected the model's reply {times} times. {rejection.message}")
    return structs.replace(failure, native=rejection.native)


class Hops:
    """Makes one turn's hops, and counts them against its budget."""

    def __init__(
        self,
        providers: Sequence[Provider],
        retry: Retry,
        budget: Budget,
        transcript: Transcript,
        recorder: Recorder,
        supervisor: CliSupervisor,
    ) -> None:
        self.provider, *self._fallbacks = providers
        self._retry = retry
        self._budget = budget
        self._transcript = transcript
        self._recorder = recorder
        self._supervisor = supervisor
        self._began = monotonic()
        self._count = 0
        self.latest = Outline()
        """Of the latest attempt, even one that was cancelled."""
        self.halted: Failure | None = None
        """Why no attempt may follow. Cancelling is not enough: a provider's cleanup can turn that into a failure."""

    def spent(self, *, after: float = 0) -> Failure | None:
        """The limit that forbids another request, now or `after` so many seconds."""
        tokens, cost = self._transcript.tokens, self._transcript.cost_usd or 0
        return self._budget.spent(hops=self._count, tokens=tokens, seconds=monotonic() + after - self._began, cost=cost)

    async def make(self, request: Request) -> Outline:
        retries = 0
        while True:
            with observer.current.attempt(self.provider, request) as observed:
                self.latest = Outline(observed)
                await self._attempt(request)
            failure = self.latest.end.failure
            if not failure or self.halted or self.provider.is_cli or self.latest.may_have_run_a_tool:
                break
            if self.latest.rejection:
                break
            wait = self._retry.wait(failure, retries)
            if wait is not None and not self.spent(after=wait):
                retries += 1
                self._notify(f"Retry {retries} of {self._retry.times} in {wait:.1f} seconds, after {failure}")
                await asyncio.sleep(wait)
            elif self._fallbacks and may_fall_back(failure) and not self.spent():
                retries = 0
                self.provider = self._fallbacks.pop(0)
                self._notify(f"Falling back to {self.provider.name}:{self.provider.model}, after {failure}")
            else:
                break
            # Only now, so that a turn which is aborted during the wait keeps its partial output.
            if blocks := self.latest.blocks:
                self._transcript.emit([BlocksWithdrawn(blocks)])
        self._count += max(self.latest.messages, 1) if self.provider.is_cli else 1
        return self.latest

    def _notify(self, text: str) -> None:
        self._transcript.emit([Notice(text)])

    async def _attempt(self, request: Request) -> None:
        supervisor = self._supervisor if self.provider.is_cli else None
        if supervisor:
            hops, cost = self._budget.hops, self._budget.cost
            hops_left, cost_left = hops and hops - self._count, cost and cost - (self._transcript.cost_usd or 0)
            request = replace(request, supervisor=supervisor, max_hops=hops_left, max_cost=cost_left)
        attempt = Attempt(self.provider, request)

        def take(batch: list[Event]) -> list[Event]:
            outline = self._transcript.emit(supervisor.filtered(batch) if supervisor else batch)
            self.latest.events += outline
            return outline

        failure: Failure | None = None
        try:
            async with aclosing(attempt.batches()) as batches:
                async for batch in batches:
                    tokens = self._transcript.tokens
                    outline = take(batch)
                    if supervisor and (failure := self._overrun(outline, tokens)):
                        break
                    await self._recorder.pace()
        finally:
            take(attempt.close(failure or self.halted or aborted()))  # Nothing, if the stream came to its own end.

    def _overrun(self, outline: list[Event], tokens: int) -> Failure | None:
        """A CLI is stopped where an API would be: when it begins another message with the tokens spent."""
        for event in outline:
            if isinstance(event, MessageEnd) and event.usage:
                tokens += event.usage.total_tokens
            elif isinstance(event, MessageStart) and (failure := self._budget.spent(tokens=tokens)):
                return failure
        return None
