"""One request on a framework's behalf."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace

from turnwire.adapters.http import HttpProvider
from turnwire.adapters.provider import Provider
from turnwire.adapters.request import Request
from turnwire.blocks.events import BlockStart, Event, MessageEnd, ReasoningDelta, ReasoningEnd, TextDelta, TextEnd
from turnwire.blocks.state import AttemptState, TurnState
from turnwire.integrations.bridge.answer import Answer, Delta
from turnwire.loop.hooks import Observer
from turnwire.loop.hops import ApiDriver, Hops
from turnwire.loop.limits import Budget, Halt, Retry

_NO_BUDGET = Budget(hops=None)


class _FrameworkDriver(ApiDriver):
    updates = False

    def may_repeat(self, attempt: AttemptState) -> bool:
        """Like the SDKs under the frameworks' own adapters, we retry only what has produced nothing."""
        return not (attempt.is_cli or attempt.standing)


class Hop:
    """Text and reasoning stream. Calls come only with the answer, since frameworks repair and run what they see."""

    def __init__(self, provider: Provider, request: Request, retries: int | Retry) -> None:
        self.provider = provider
        self._request = request
        self._retry = retries if isinstance(retries, Retry) else Retry(retries)
        self._state = TurnState()
        self._homes: dict[str, str] = {}  # For each top-level block, the message that the framework shows it in.
        self._held: list[Delta] = []

    async def run(self) -> Answer:
        """The answer, for a caller that does not stream. Raises ProviderError."""
        whole = isinstance(self.provider, HttpProvider) and self.provider.answers_whole(self._request)
        async for _ in self._batches(replace(self._request, whole=True) if whole else self._request):
            pass
        return self.answer()

    async def deltas(self) -> AsyncGenerator[list[Delta]]:
        """What can be shown before the answer, which has the last word. Raises ProviderError."""
        read = self._finished if self.provider.is_cli else self._live
        async with aclosing(self._batches(self._request)) as batches:
            async for batch in batches:
                if deltas := read(batch):
                    yield deltas

    def answer(self) -> Answer:
        return Answer(self._state, self._request, self._homes)

    def _batches(self, request: Request) -> AsyncGenerator[list[Event]]:
        return Hops(
            [self.provider],
            request,
            self._retry,
            state=self._state,
            emit=self._take,
            driver_for=lambda _: _FrameworkDriver(),
            budget=_NO_BUDGET,
            halt=Halt(),
            observer=Observer(),
        ).reply()

    def _take(self, events: Sequence[Event]) -> None:
        state = self._state
        state.extend(events)
        if len(state.blocks) == len(self._homes):  # As with most batches, which hold only deltas.
            return
        # Text that was paused goes on in the message where it began.
        paused = next((each.reply for each in reversed(state.attempts[:-1]) if each.reply), None)
        home = self._homes[paused.blocks[-1].start.block] if paused and paused.runs_on and paused.blocks else None
        for event in events:
            if isinstance(event, BlockStart) and not state.blocks[event.block].parent:
                self._homes[event.block] = home or event.message

    def _live(self, batch: list[Event]) -> list[Delta]:
        return [
            self._delta(event, event.delta)
            for event in batch
            if isinstance(event, (TextDelta, ReasoningDelta)) and event.block in self._homes
        ]

    def _finished(self, batch: list[Event]) -> list[Delta]:
        """A CLI's retry withdraws text, and a framework's reader cannot. So text waits for its message's stop."""
        finished: list[Delta] = []
        for event in batch:
            if isinstance(event, (TextEnd, ReasoningEnd)) and event.text and event.block in self._homes:
                self._held.append(self._delta(event, event.text))
            elif (
                isinstance(event, MessageEnd) and event.stop and self._held and self._held[-1].message == event.message
            ):
                finished += (delta for delta in self._held if not self._state.blocks[delta.block].withdrawn)
                self._held = []
        return [] if self._request.output_schema else finished

    def _delta(self, event: TextDelta | ReasoningDelta | TextEnd | ReasoningEnd, text: str) -> Delta:
        return Delta("text" if event.kind == "text" else "reasoning", event.block, self._homes[event.block], text)
