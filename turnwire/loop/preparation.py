"""Preparing each hop's request for an agent: its context, compacted where that is needed, and then its hooks."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import aclosing
from copy import deepcopy
from dataclasses import replace
from typing import Any

from msgspec import structs

from turnwire.adapters.building.request import Request
from turnwire.adapters.provider import Provider
from turnwire.adapters.registry import provider as provider_named
from turnwire.blocks.context import marker
from turnwire.blocks.events import AttemptEnd, AttemptStart, AttemptUpdate, Compacted, Event, Notice, Usage
from turnwire.blocks.messages import History, is_users, validate
from turnwire.blocks.state import FinalText, TurnState
from turnwire.classification.failure import Failure, ProviderError, aborted, provider_failure
from turnwire.loop import hooks
from turnwire.loop.compaction import Compact, Compactor, context_for
from turnwire.loop.hooks import Abort, BeforeHop, Emit, Hop
from turnwire.loop.hops import ApiDriver, Hops, Preparer
from turnwire.loop.limits import Budget, Halt, Retry
from turnwire.loop.tools import Tool, sorted_tools


class AgentPreparer(Preparer):
    """Prepares the hops of one turn. `explain` words an exception from the user's code."""

    def __init__(
        self,
        tools: dict[str, Tool],
        before_hop: Sequence[BeforeHop],
        compact: Compact | None,
        retry: Retry,
        *,
        state: TurnState,
        emit: Emit,
        halt: Halt,
        spent: Callable[[], Failure | None],
        explain: Callable[[BaseException, str], str],
        context: Any,
        session: str | None,
        needs_cost: bool,
    ) -> None:
        self._needs_cost = needs_cost
        self.tools = self._all_tools = tools
        """Those that the latest request offered, which alone can be called."""
        self._hooks = before_hop
        self._retry = retry
        self._state = state
        self._emit = emit
        self._halt = halt
        self._spent = spent
        self._explain = explain
        self._context = context
        self._session = session
        self._number = 0
        self._compactor = compact and Compactor(compact, emit, self._summarise, self._screen, lambda: bool(spent()))

    async def prepare(self, provider: Provider, request: Request, number: int) -> tuple[Provider, Request]:
        state, self._number, history = self._state, number, request.history
        request = self._compactor.limited(request) if self._compactor else request
        last = reply.usage if (reply := state.attempt.reply) and not state.has_compacted else None
        counted = last.total_tokens if last else 0
        if self._compactor and (made := await self._compactor.ahead_of_time(provider, request, counted)):
            if spent := self._spent():
                raise ProviderError(spent)
            request = replace(request, history=(history := [*history, marker(made)]))
        if not self._hooks:  # The attempt makes the context, by what its provider can read.
            return provider, request
        try:
            context = context_for(provider, history)
            hop = await self._hooked(provider, context, request.system, self._offer(request))
            # Only the API that compacted by itself can read a context that begins there.
            if hop.provider is not provider and len(whole := context_for(hop.provider, history)) > len(context):
                hop = await self._hooked(provider, whole, request.system, self._offer(request))
        except ProviderError:
            if history and is_users(history[-1]):  # Else it would go out with the next message, or be refused again.
                why = "A hook stopped the turn at the new message, so that is left out once another follows."
                self._emit([Notice(why), Compacted(omitted=True)])
            raise
        self.tools, native_tools = sorted_tools(hop.tools)
        is_void = request.tool_choice in self._all_tools.keys() - self.tools.keys() or not hop.tools
        return hop.provider, replace(
            request,
            history=hop.history,
            system=hop.system,
            tools=[tool.spec for tool in self.tools.values()],
            native_tools=native_tools,
            tool_choice=None if is_void else request.tool_choice,
        )

    async def shorten(self, provider: Provider, sent: Request, history: History, overflow: Failure) -> bool:
        return bool(self._compactor and await self._compactor.after_overflow(provider, history, sent, overflow))

    def _offer(self, request: Request) -> list[Any]:
        return [*self._all_tools.values(), *deepcopy(request.native_tools)]

    async def _hooked(
        self, provider: Provider, history: History, system: str | None, tools: list[Any], *, is_summary: bool = False
    ) -> Hop:
        earlier = self._state.retried  # So that a hook decides the same in a turn that was interrupted.
        number, usage = earlier.hops + self._number, earlier.usage + (self._state.usage or Usage())
        hop = Hop(history, system, tools, provider, self._context, self._session, number, usage, is_summary)
        try:
            for hook in self._hooks:
                if inspect.isawaitable(work := hook(hop)):
                    await work
            self._check(hop)
        except Exception as error:  # A guard that breaks must let nothing through either.
            if abort := Abort.within(error):
                raise ProviderError(abort.failure) from None
            raise ProviderError(aborted(f"before_hop raised {self._explain(error, 'before_hop')}")) from None
        return hop

    def _check(self, hop: Hop) -> None:
        validate(hop.history)
        chosen: object = hop.provider
        hop.provider = provider_named(chosen) if isinstance(chosen, str) else hop.provider
        if not isinstance(hop.provider, Provider):
            raise TypeError(f"hop.provider must be a provider; got {chosen!r:.80}.")
        if self._needs_cost and not hop.provider.has_cost:
            raise ValueError(f"{hop.provider.name}:{hop.provider.model} has no price, which the cost budget needs.")
        for name, tool in sorted_tools(hop.tools)[0].items():
            if tool.may_wait and self._all_tools.get(name) is not tool:
                raise ValueError(f"The tool {name} may wait, so it must be one of the agent's own.")

    async def _screen(self, provider: Provider, messages: History) -> tuple[Provider, History]:
        """What a hook keeps from the model, or sends elsewhere, must not reach the summariser either."""
        if not self._hooks:
            return provider, messages
        hop = await self._hooked(provider, messages, None, [], is_summary=True)
        return hop.provider, hop.history

    async def _summarise(self, provider: Provider, request: Request) -> FinalText:
        """Make one request for a summary. Of its events, only what it spent enters the turn."""
        state = TurnState()

        def emit(events: Sequence[Event]) -> None:
            state.extend(events)
            self._emit([spending for event in events if (spending := self._spending(event, state))])

        hops = Hops(
            [provider],
            request,
            request.history,
            self._retry,
            state=state,
            emit=emit,
            driver_for=lambda _: ApiDriver(),
            budget=Budget(hops=None),
            halt=self._halt,
            observer=hooks.observer,
        )
        try:
            async with aclosing(hops.reply()) as batches:
                async for _ in batches:
                    pass
        except ProviderError as error:
            failure = error.failure
            if failure.cause == "provider":
                failure = structs.replace(failure, message=f"The context could not be summarised. {failure.message}")
            raise ProviderError(failure) from None
        if state.attempt.refused:
            raise ProviderError(provider_failure("PROVIDER_CONTENT_FILTERED", "The model refused to summarise."))
        return state.answer(fall_back=False)

    def _spending(self, event: Event, state: TurnState) -> Event | None:
        match event:
            case AttemptStart():
                return structs.replace(event, hop=self._number, summary=True)
            case AttemptUpdate():
                return AttemptUpdate(cost_usd=event.cost_usd, usage=state.attempt.usage)
            case AttemptEnd():
                return AttemptEnd(event.failure, cost_usd=event.cost_usd, usage=state.attempt.usage)
        return event if isinstance(event, Notice) else None
