"""Asking the model: retries, fallbacks, pauses and rejected replies, for the loop and for the framework bridges."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import takewhile
from math import inf
from time import monotonic

from msgspec import structs

from turnwire.adapters.building.fitter import Trial
from turnwire.adapters.building.request import Request, is_forced
from turnwire.adapters.provider import Attempt, Provider
from turnwire.blocks.attempt import AttemptState
from turnwire.blocks.events import AttemptEnd, AttemptStart, Event, Feedback, Notice, StreamEnd
from turnwire.blocks.messages import History, calls_of, is_users
from turnwire.blocks.state import NextStep, TurnState
from turnwire.classification.failure import Failure, ProviderError, aborted, over_budget, tool_invalid
from turnwire.loop.compaction import by_provider
from turnwire.loop.hooks import Emit, Observer
from turnwire.loop.limits import MAX_COMPACTIONS, MAX_CORRECTIONS, MAX_PAUSES, Budget, Halt, Retry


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


class Preparer:
    """How a hop's request is made of the history. An agent's compacts it, and has hooks; a framework's does neither."""

    async def prepare(self, provider: Provider, request: Request, number: int) -> tuple[Provider, Request]:
        """Who is to be asked in the hop of this `number`, and what. Raises ProviderError."""
        return provider, request

    async def shorten(self, provider: Provider, sent: Request, history: History, overflow: Failure) -> bool:
        """Shorten the context that was `sent`, and say whether the hop can go again. Raises ProviderError."""
        return False


@dataclass(slots=True)
class _Try:
    """One hop on one provider, through its retries."""

    provider: Provider
    request: Request
    fallbacks: list[Provider]
    """The provider that the turn was on, and those after it."""
    failed: list[Provider]
    retries: int = 0
    trial: Trial | None = None
    """The latest guess at what the API takes."""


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
        preparer: Preparer | None = None,
        steer: Callable[[], Awaitable[None]] | None = None,
        outer: Callable[[], Failure | None] = lambda: None,
    ) -> None:
        self._outer = outer  # What forbids a request in the turn that this one is a subagent of.
        self._providers = list(providers)  # The one that the turn is on, and the fallbacks that are left.
        self._preparer = preparer or Preparer()
        self._steer = steer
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
        self._failed: list[Provider] = []
        self._overflow: tuple[_Try, Failure] | None = None  # In this hop, as are the compactions.
        self._compactions = 0

    async def reply(self) -> AsyncGenerator[list[Event]]:
        """Ask until the model has made calls or answered, and yield each batch once emitted. Raises ProviderError."""
        state, current, attempt = self._state, None, None
        while (step := state.next_step()) not in ("call", "answer"):
            if reason := self._halt.reason:  # A provider's cleanup can turn a cancellation into a mere failure.
                raise ProviderError(reason)
            hop = state.hops if step == "retry" else state.hops + 1
            if not (step == "retry" and current and attempt):
                self._begin_hop(step)
                if self._steer and step == "ask":
                    await self._steer()
                current = await self._new_try(hop)
            elif not self._mend(current, attempt):
                current = await self._after_failure(current, hop)
            provider, driver = current.provider, self._driver_for(current.provider)
            request, overrun = driver.prepare(current.request), None
            wall = self._began + (self._budget.wall or inf)
            attempt = Attempt(provider, request, updates=driver.updates, priced=True, wall=wall, trial=current.trial)
            with self._observer.attempt(state, provider, request, attempt):
                withheld = self._withheld(request)
                self._emit([AttemptStart(hop, provider.name, provider.model, provider.is_cli, withheld=withheld)])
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
            self._emit(by_provider(state.attempt))

    def spent(self) -> Failure | None:
        """The limit, other than that on hops, that forbids another request."""
        return self._spent(-1)

    def _begin_hop(self, step: NextStep) -> None:
        state = self._state
        self._overflow, self._compactions = None, 0
        if step == "correct" and (rejection := state.attempt.rejection):
            self._emit(state.withdrawal())
            if (times := state.hops_in_a_row("invalid")) > MAX_CORRECTIONS:
                failure = tool_invalid(f"The model's reply was rejected {times} times. {rejection.message}")
                raise ProviderError(structs.replace(failure, native=rejection.native))
            why = "Your last reply was invalid and was discarded, so none of its calls ran. Try again."
            self._emit([Feedback(f"{why} {rejection.message}")])
        elif step == "continue" and (times := state.hops_in_a_row("pause")) > MAX_PAUSES:
            raise ProviderError(over_budget("budget-hop", f"The provider paused the turn {times} times in a row."))
        if reason := self._spent(state.hops) or self._halt.at_next_hop:
            raise ProviderError(reason)

    async def _new_try(self, hop: int) -> _Try:
        provider, request = await self._preparer.prepare(self._providers[0], self._next_request(), hop)
        # A hook that always picks one model must not keep the fallbacks from taking over.
        is_down = any((provider.name, provider.model) == (each.name, each.model) for each in self._failed)
        return _Try(self._providers[0] if is_down else provider, request, list(self._providers), list(self._failed))

    def _withheld(self, request: Request) -> tuple[str, ...]:
        offered = set(map(id, request.tools))
        return tuple(tool.name for tool in self._request.tools if id(tool) not in offered)

    def _mend(self, current: _Try, attempt: Attempt) -> bool:
        """Whether the API's refusal of this attempt shows a change with which the request may be accepted."""
        refused = self._state.attempt
        trial = attempt.mended(refused.failure) if refused.failure and not refused.standing else None
        current.trial = trial or current.trial
        return trial is not None

    async def _after_failure(self, current: _Try, hop: int) -> _Try:
        """Wait, change to a fallback or shorten the context, in that order. Raises ProviderError if none will do."""
        state, failure = self._state, self._state.attempt.failure
        assert failure
        may_repeat = self._driver_for(current.provider).may_repeat(state.attempt)
        if failure.code == "PROVIDER_CONTEXT_OVERFLOW" and (may_repeat or not state.attempt.standing):
            self._overflow = self._overflow or (current, failure)
        elif not may_repeat:
            raise ProviderError(failure)
        wait = self._retry.wait(failure, current.retries)
        if wait is not None and not self._spent(hop - 1, after=wait):
            current.retries += 1
            self._emit(
                [Notice(f"Retry {current.retries} of {self._retry.times} in {wait:.1f} seconds, after {failure}")]
            )
            await self._halt.sleep(wait)
            # Only now, so that a turn which is aborted during the wait keeps its output.
            self._emit(state.withdrawal())
            return current
        if may_repeat and self._providers[1:] and _may_fall_back(failure) and not self._spent(hop - 1):
            self._failed.append(current.provider)
            del self._providers[0]
            fallback = self._providers[0]
            self._emit(
                [Notice(f"Falling back to {fallback.name}:{fallback.model}, after {failure}"), *state.withdrawal()]
            )
        elif not await self._shorten(hop):
            raise ProviderError(failure)
        return await self._new_try(hop)

    async def _shorten(self, hop: int) -> bool:
        """Shorten the context for the first provider that it overflowed, and go back to that one."""
        if not self._overflow or self._compactions == MAX_COMPACTIONS:
            return False
        (first, overflow), self._overflow = self._overflow, None
        self._providers, self._failed, self._compactions = first.fallbacks, first.failed, self._compactions + 1
        self._emit(self._state.withdrawal())
        is_shorter = await self._preparer.shorten(first.provider, first.request, self._next_request().history, overflow)
        if is_shorter and (spent := self._spent(hop - 1)):
            raise ProviderError(spent)
        return is_shorter

    def _next_request(self) -> Request:
        history, choice = [*self._history, *self._state.messages()], self._request.tool_choice
        if is_forced(choice) and self._state.start and _has_called(history):
            # A model that must always call could never answer. A framework sees to that itself.
            return replace(self._request, history=history, tool_choice=None, met_choice=choice)
        return replace(self._request, history=history)

    def _spent(self, hops: int, *, after: float = 0) -> Failure | None:
        """The limit that forbids another request, now or `after` so many seconds."""
        state, budget, seconds = self._state, self._budget, monotonic() + after - self._began
        tokens = usage.total_tokens if budget.tokens is not None and (usage := state.usage) else 0
        cost = 0 if budget.cost is None else state.budgeted_cost
        return budget.spent(hops=hops, tokens=tokens, seconds=seconds, cost=cost) or self._outer()


def _has_called(history: History) -> bool:
    """Whether the model has made a call for us since the user last spoke."""
    since = takewhile(lambda message: not is_users(message), reversed(history))
    return any(call.get("executor") != "provider" for message in since for call in calls_of(message))


def _may_fall_back(failure: Failure) -> bool:
    """Whether the fault lies with this provider, rather than with the request."""
    return failure.cause == "provider" and failure.code not in ("PROVIDER_BAD_REQUEST", "PROVIDER_CONTENT_FILTERED")
