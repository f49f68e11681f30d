"""Asking the model: retries, fallbacks, pauses and rejected replies, for the loop and for the framework bridges."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import takewhile
from math import inf
from time import monotonic

from msgspec import structs

from turnwire.adapters.building.mending import Lessons
from turnwire.adapters.building.request import Request, is_forced
from turnwire.adapters.provider import Attempt, Provider
from turnwire.blocks.events import AttemptEnd, AttemptStart, Event, Feedback, Notice, StreamEnd
from turnwire.blocks.messages import History, calls_of
from turnwire.blocks.state import AttemptState, NextStep, TurnState
from turnwire.classification.failure import Failure, ProviderError, aborted, over_budget, tool_invalid
from turnwire.loop.hooks import Emit, Observer
from turnwire.loop.limits import MAX_CORRECTIONS, MAX_MENDS, MAX_PAUSES, Budget, Halt, Retry


class ApiDriver:
    """How a hop goes on a model API. A CLI's driver, and the bridges', change what differs for them."""

    updates = True
    """Whether to emit `attempt.update`, which only a turn that may have to be closed from its events needs."""

    def prepare(self, request: Request) -> Request:
        return request

    def kept(self, batch: list[Event]) -> list[Event]:
        """The events of a batch that enter the turn."""
        return batch

    def overrun(self, batch: list[Event]) -> Failure | None:
        """The limit, if any, at which the attempt is to be stopped after this batch."""
        return None

    def may_repeat(self, attempt: AttemptState) -> bool:
        """Whether a failed attempt can be made again, here or on a fallback, with no tool running twice."""
        return not (attempt.has_result or attempt.provider_calls)


class Hops:
    """Makes one turn's requests, within its budget. `history` is the conversation before the turn."""

    def __init__(
        self,
        providers: Sequence[Provider],
        request: Request,
        history: History,
        retry: Retry,
        *,
        state: TurnState,
        emit: Emit,
        driver_for: Callable[[Provider], ApiDriver],
        budget: Budget,
        halt: Halt,
        observer: Observer,
    ) -> None:
        self._provider, *self._fallbacks = providers
        self._request = request
        self._history = history
        self._retry = retry
        self._state = state
        self._emit = emit
        self._driver_for = driver_for
        self._budget = budget
        self._halt = halt
        self._observer = observer
        self._began = monotonic()
        self._trials: list[Lessons] = []  # The guesses at what the API takes, for this hop on this provider.

    async def reply(self) -> AsyncGenerator[list[Event]]:
        """Ask until the model has made calls or answered, and yield each batch once emitted. Raises ProviderError."""
        state, retries, attempt = self._state, 0, None
        while (step := state.next_step()) not in ("call", "answer"):
            if reason := self._halt.reason:  # A provider's cleanup can turn a cancellation into a mere failure.
                raise ProviderError(reason)
            if step != "retry":
                retries, self._trials = 0, []
                self._prepare_hop(step)
            elif not (attempt and self._mend(attempt)):
                retries = await self._prepare_retry(retries)
            provider, driver = self._provider, self._driver_for(self._provider)
            request, overrun = driver.prepare(self._next_request()), None
            wall, trial = self._began + (self._budget.wall or inf), self._trials[-1] if self._trials else None
            attempt = Attempt(provider, request, updates=driver.updates, priced=True, wall=wall, trial=trial)
            hop = state.hops if step == "retry" else state.hops + 1
            with self._observer.attempt(state, provider, request):
                self._emit([AttemptStart(hop, provider.name, provider.model, provider.is_cli)])
                try:
                    async with aclosing(attempt.batches()) as batches:
                        async for batch in batches:
                            if isinstance(batch[-1], StreamEnd):
                                batch[-1] = AttemptEnd(*structs.astuple(batch[-1]))
                            self._emit(driver.kept(batch))
                            if overrun := driver.overrun(batch):
                                raise ProviderError(overrun)
                            yield batch
                finally:
                    if not state.attempt.end:
                        self._emit(state.attempt_ending(overrun or self._halt.reason or aborted()))

    def _prepare_hop(self, step: NextStep) -> None:
        state = self._state
        if step == "correct" and (rejection := state.attempt.rejection):
            self._emit(state.withdrawal())
            if (times := state.hops_in_a_row("invalid")) > MAX_CORRECTIONS:
                failure = tool_invalid(f"The model's reply was rejected {times} times. {rejection.message}")
                raise ProviderError(structs.replace(failure, native=rejection.native))
            why = "Your last reply was invalid and was discarded, so none of its calls ran. Try again."
            self._emit([Feedback(f"{why} {rejection.message}")])
        elif step == "continue" and (times := state.hops_in_a_row("pause")) > MAX_PAUSES:
            raise ProviderError(over_budget("budget-hop", f"The provider paused the turn {times} times in a row."))
        if spent := self._spent(state.hops):
            raise ProviderError(spent)

    def _mend(self, attempt: Attempt) -> bool:
        """Whether the API's refusal of this attempt shows a change with which the request may be accepted."""
        refused = self._state.attempt
        if not refused.failure or refused.standing or len(self._trials) == MAX_MENDS:
            return False
        if lessons := attempt.mended(refused.failure):
            self._trials.append(lessons)
        return lessons is not None

    async def _prepare_retry(self, retries: int) -> int:
        """Wait, or change to a fallback, and give the number of retries on the provider that is then next."""
        state, failure = self._state, self._state.attempt.failure
        assert failure
        if not self._driver_for(self._provider).may_repeat(state.attempt):
            raise ProviderError(failure)
        wait = self._retry.wait(failure, retries)
        if wait is not None and not self._spent(state.hops - 1, after=wait):
            retries += 1
            self._emit([Notice(f"Retry {retries} of {self._retry.times} in {wait:.1f} seconds, after {failure}")])
            await asyncio.sleep(wait)
        elif self._fallbacks and _may_fall_back(failure) and not self._spent(state.hops - 1):
            retries, self._provider, self._trials = 0, self._fallbacks.pop(0), []
            self._emit([Notice(f"Falling back to {self._provider.name}:{self._provider.model}, after {failure}")])
        else:
            raise ProviderError(failure)
        self._emit(state.withdrawal())  # Only now, so that a turn which is aborted during the wait keeps its output.
        return retries

    def _next_request(self) -> Request:
        history, choice = [*self._history, *self._state.messages()], self._request.tool_choice
        if is_forced(choice) and self._state.start and _has_called(history):
            # A model that must always call could never answer. A framework sees to that itself.
            return replace(self._request, history=history, tool_choice=None, met_choice=choice)
        return replace(self._request, history=history)

    def _spent(self, hops: int, *, after: float = 0) -> Failure | None:
        """The limit that forbids another request, now or `after` so many seconds."""
        usage, seconds = self._state.usage, monotonic() + after - self._began
        tokens = usage.total_tokens if usage else 0
        return self._budget.spent(hops=hops, tokens=tokens, seconds=seconds, cost=self._state.budgeted_cost)


def _has_called(history: History) -> bool:
    """Whether the model has made a call for us since the user last spoke."""
    since = takewhile(lambda message: message["role"] != "user" or message.get("feedback"), reversed(history))
    return any(call.get("executor") != "provider" for message in since for call in calls_of(message))


def _may_fall_back(failure: Failure) -> bool:
    """Whether the fault lies with this provider, rather than with the request."""
    return failure.cause == "provider" and failure.code not in ("PROVIDER_BAD_REQUEST", "PROVIDER_CONTENT_FILTERED")
