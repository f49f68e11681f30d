"""One request on a framework's behalf."""

import warnings
from collections.abc import AsyncGenerator, Sequence
from contextlib import AbstractContextManager, aclosing
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from turnwire.adapters.building.request import Request
from turnwire.adapters.http.driver import HttpProvider
from turnwire.adapters.provider import Attempt, Provider
from turnwire.blocks.attempt import AttemptState
from turnwire.blocks.events import (
    AttemptEnd,
    BlockStart,
    Event,
    MessageEnd,
    Native,
    Notice,
    ReasoningDelta,
    ReasoningEnd,
    TextDelta,
    TextEnd,
    ToolCallDelta,
    ToolCallEnd,
    ToolCallStart,
    ToolResult,
)
from turnwire.blocks.state import TurnState
from turnwire.integrations.bridge.answer import CallIds, HopAnswer, OfferedCall
from turnwire.integrations.bridge.settings import dialect_of
from turnwire.loop.compaction import by_provider
from turnwire.loop.hooks import Observer
from turnwire.loop.hops import ApiDriver, Hops
from turnwire.loop.limits import Budget, Halt, Retry

_NO_BUDGET = Budget(hops=None)
_MAX_HELD = 64
_SILENCES = ("PROVIDER_TIMEOUT", "PROVIDER_STREAM_CUT", "PROVIDER_UNREACHABLE")
"""How a request fails that was silent for longer than the API or the network allows."""


class Delta(NamedTuple):
    kind: Literal["text", "reasoning", "tool_call"]
    block: str
    message: str
    text: str
    call: tuple[str, str] | None = None
    """A call's id and name, on its first delta."""


class ProviderRun(NamedTuple):
    """A call that the provider runs, with its result once there is one."""

    call: ToolCallEnd
    result: ToolResult | None


Batch = list[Delta | ProviderRun]


class _FrameworkDriver(ApiDriver):
    updates = False

    def __init__(self, state: TurnState) -> None:
        self._state = state

    def prepare(self, request: Request) -> Request:
        """A whole reply that never came may have taken too long, so it is asked for again as a stream."""
        failures = (attempt.failure for attempt in self._state.attempts)
        was_silent = request.whole and any(failure and failure.code in _SILENCES for failure in failures)
        return replace(request, whole=False) if was_silent and not request.only_compacts else request

    def may_repeat(self, attempt: AttemptState) -> bool:
        """Like the SDKs under the frameworks' own adapters, we retry only what has produced nothing."""
        return not (attempt.is_cli or attempt.standing)


class _LastAttempt(Observer):
    last: Attempt | None = None

    def attempt(
        self, state: TurnState, provider: Provider, request: Request, attempt: Attempt
    ) -> AbstractContextManager[None]:
        self.last = attempt
        return super().attempt(state, provider, request, attempt)


class FrameworkHop:
    """Gives deltas to show, and then an answer. Frameworks repair what they see, so only the answer's calls may run."""

    def __init__(self, provider: Provider, request: Request, retries: int | Retry) -> None:
        self.provider = provider
        self.request = request
        self._retry = retries if isinstance(retries, Retry) else Retry(retries)
        self._state = TurnState()
        self._attempts = _LastAttempt()
        self._homes: dict[str, str] = {}  # For each top-level block, the message that the framework shows it in.
        self._held: list[Delta] = []
        self._ids = CallIds(request.history)
        self._calls: dict[str, str | None] = {}  # Those that stream, each with the arguments held back so far.
        self._frames: list[Any] = []  # Those that hold more than their events show.

    async def run(self, *, however_long: bool = False) -> HopAnswer:
        """The answer, for a caller that does not stream. Raises ProviderError.

        With `however_long`, it is asked for whole even if it may take longer than the API waits.
        """
        model, request = self.provider, self.request
        if isinstance(model, HttpProvider) and model.answers_whole(request):
            request = replace(request, whole=however_long or not model.may_outlast_whole(request))
        async for _ in self._batches(request):
            pass
        return self.answer()

    async def compact(self, instructions: str | None) -> HopAnswer:
        """The API's own compaction of the history. Raises ProviderError."""
        request = replace(self.request, only_compacts=True, tool_choice=None, output_schema=None)
        if dialect_of(self.provider) == "openai-responses":
            request = replace(request, system=instructions or request.system, whole=True)  # The route has no stream.
        elif instructions:  # Anthropic would take them for its whole prompt.
            asked = f"Summarise this conversation, so that it can go on from the summary alone. {instructions}"
            request = replace(request, extra_body={**(request.extra_body or {}), "compaction": {"instructions": asked}})
        async with aclosing(self._batches(request)) as batches:
            async for batch in batches:
                if isinstance(end := batch[-1], AttemptEnd) and not end.failure:  # To the loop it would be a pause.
                    break
        self._state.extend(by_provider(self._state.attempt))
        return self.answer()

    async def deltas(self) -> AsyncGenerator[Batch]:
        """What can be shown before the answer, which has the last word. Raises ProviderError."""
        read = self._finished if self.provider.is_cli else self._live
        async with aclosing(self._batches(self.request)) as batches:
            async for batch in batches:
                if deltas := read(batch):
                    yield deltas

    def answer(self) -> HopAnswer:
        labels = self._attempts.last.labels if self._attempts.last else {}
        return HopAnswer(self._state, self.request, self._homes, self._ids, self._frames, labels)

    def _batches(self, request: Request) -> AsyncGenerator[list[Event]]:
        return Hops(
            [self.provider],
            request,
            request.history,
            self._retry,
            state=self._state,
            emit=self._take,
            driver_for=lambda _: _FrameworkDriver(self._state),
            budget=_NO_BUDGET,
            halt=Halt(),
            observer=self._attempts,
        ).reply()

    def _take(self, events: Sequence[Event]) -> None:
        state = self._state
        state.extend(events)
        for event in events:
            if type(event) is Native and not event.message:
                self._frames.append(event.data)
            elif type(event) is Notice and not (state.attempt.messages or state.attempt.end or self.provider.is_cli):
                warnings.warn(event.text, stacklevel=1)  # The request was changed to fit the model.
        if len(state.blocks) == len(self._homes):  # As with most batches, which hold only deltas.
            return
        # Text that was paused goes on in the message where it began.
        paused = state.paused
        home = self._homes[paused.blocks[-1].start.block] if paused and paused.blocks else None
        for event in events:
            if isinstance(event, BlockStart) and not state.blocks[event.block].parent:
                self._homes[event.block] = home or event.message

    def _live(self, batch: list[Event]) -> Batch:
        deltas: Batch = []
        homes = self._homes
        for event in batch:
            match event:
                case TextDelta() | ReasoningDelta() if event.block in homes:
                    deltas.append(self._delta(event, event.delta))
                case ToolCallDelta() if event.block in self._calls:
                    deltas += self._arguments(event.block, event.delta)
                case ToolCallStart(block=block, executor="client", name=str(name)) if block in homes:
                    self._calls[block] = ""
                    deltas.append(Delta("tool_call", block, homes[block], "", (self._ids.of(block, event.id), name)))
                case ToolCallEnd() if self._calls.get(event.block) is not None and not OfferedCall("", event).fault:
                    deltas.append(Delta("tool_call", event.block, homes[event.block], OfferedCall("", event).arguments))
                case ToolCallEnd() | ToolResult():
                    deltas += self._run_of(event.block)
        return deltas

    def _arguments(self, block: str, delta: str) -> Batch:
        """They wait until they show themselves to be an object, since `null` or a blank is to become one."""
        if (held := self._calls[block]) is not None:
            delta = held + delta
            if not delta.lstrip().startswith("{"):
                self._calls[block] = delta[:_MAX_HELD]
                return []
            self._calls[block] = None
        return [Delta("tool_call", block, self._homes[block], delta)]

    def _run_of(self, block: str | None) -> Batch:
        call = self._state.blocks[block].end if block and block in self._homes else None
        if isinstance(call, ToolCallEnd) and call.executor == "provider" and call.status == "complete":
            return [ProviderRun(call, self._state.results.get(block))]
        return []

    def _finished(self, batch: list[Event]) -> Batch:
        """A CLI's retry withdraws text, and a framework's reader cannot. So text waits for its message's stop."""
        finished: Batch = []
        for event in batch:
            if isinstance(event, (TextEnd, ReasoningEnd)) and event.text and event.block in self._homes:
                self._held.append(self._delta(event, event.text))
            elif (
                isinstance(event, MessageEnd) and event.stop and self._held and self._held[-1].message == event.message
            ):
                finished += (delta for delta in self._held if not self._state.blocks[delta.block].withdrawn)
                self._held = []
            elif isinstance(event, ToolResult) and not self._held:
                finished += self._run_of(event.block)
        return [] if self.request.output_schema else finished

    def _delta(self, event: TextDelta | ReasoningDelta | TextEnd | ReasoningEnd, text: str) -> Delta:
        return Delta("text" if event.kind == "text" else "reasoning", event.block, self._homes[event.block], text)
