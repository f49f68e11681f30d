"""One request on a framework's behalf."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from itertools import count

from turnwire.adapters.attempt import Attempt
from turnwire.adapters.http import HttpProvider
from turnwire.adapters.provider import Provider
from turnwire.adapters.request import Request
from turnwire.blocks.events import (
    BlockDelta,
    BlockStart,
    BlocksWithdrawn,
    Event,
    Feedback,
    MessageEnd,
    MessageStart,
    ReasoningDelta,
    ReasoningEnd,
    TextDelta,
    TextEnd,
)
from turnwire.blocks.fold import Fold
from turnwire.classification.failure import ProviderError, over_budget
from turnwire.integrations.bridge.answer import Answer, Delta
from turnwire.loop.dispatcher import MAX_CORRECTIONS
from turnwire.loop.execution import MAX_PAUSES
from turnwire.loop.hop import Outline, correction, out_of_corrections
from turnwire.loop.outcome import last_stop
from turnwire.loop.retry import Retry


class Hop:
    """Text and reasoning stream. Calls come only with the answer, since frameworks repair and run what they see."""

    def __init__(self, provider: Provider, request: Request, retries: int | Retry) -> None:
        self.provider = provider
        self._request = request
        self._retry = retries if isinstance(retries, Retry) else Retry(retries)
        self._events: list[Event] = []
        self._latest = Outline()
        self._top_level: set[str] = set()
        self._homes: dict[str, str] = {}
        self._paused_home: str | None = None  # The message whose text the next one goes on with.
        self._held: dict[str, Delta] = {}

    async def run(self) -> Answer:
        """The answer, for a caller that does not stream. Raises ProviderError."""
        if isinstance(self.provider, HttpProvider) and self.provider.answers_whole(self._request):
            self._request = replace(self._request, whole=True)
        async for _ in self._batches():
            pass
        return self.answer()

    async def deltas(self) -> AsyncGenerator[list[Delta]]:
        """What can be shown before the answer, which has the last word. Raises ProviderError."""
        read = self._settled if self.provider.is_cli else self._live
        async with aclosing(self._batches()) as batches:
            async for batch in batches:
                if deltas := read(batch):
                    yield deltas

    def answer(self) -> Answer:
        answer = Answer(self._events, self._request, is_cli=self.provider.is_cli)
        answer.homes |= self._homes
        return answer

    async def _batches(self) -> AsyncGenerator[list[Event]]:
        """A framework would take a paused or a rejected message for the answer, so the model is asked again."""
        request, pauses, rejections = self._request, 0, 0
        while True:
            async with aclosing(self._attempts(request)) as batches:
                async for batch in batches:
                    yield batch
            if self.provider.is_cli:
                return
            if rejection := self._latest.rejection:
                if (rejections := rejections + 1) > MAX_CORRECTIONS:
                    raise ProviderError(out_of_corrections(rejection, rejections))
                self._events += [*self._latest.discarded(), Feedback(correction(rejection))]
            elif last_stop(self._latest.events) != "pause" or self.answer().calls:
                return
            elif (pauses := pauses + 1) > MAX_PAUSES:
                raise ProviderError(over_budget("budget-hop", f"The provider paused the turn {pauses} times in a row."))
            folded = Fold(self._events)
            self._paused_home = next(reversed(self._homes.values()), None) if folded.runs_on else None
            request = replace(request, history=[*self._request.history, *folded.messages()])

    async def _attempts(self, request: Request) -> AsyncGenerator[list[Event]]:
        earlier_blocks = len(self._homes)
        for retries in count():
            earlier_events = len(self._events)
            async with aclosing(Attempt(self.provider, request).batches()) as batches:
                async for batch in batches:
                    self._note(batch)
                    yield batch
            self._latest = Outline(self._events[earlier_events:])
            end = self._latest.end
            if not end.failure or (self._latest.rejection and not self.provider.is_cli):
                return
            # Like the SDKs under the frameworks' own adapters, we retry only what has produced nothing.
            is_spent = self.provider.is_cli or len(self._homes) > earlier_blocks
            wait = None if is_spent else self._retry.wait(end.failure, retries)
            if wait is None:
                raise ProviderError(end.failure)
            await asyncio.sleep(wait)

    def _note(self, batch: list[Event]) -> None:
        for event in batch:
            if isinstance(event, BlockDelta):
                continue
            self._events.append(event)
            if isinstance(event, MessageStart) and not event.parent:
                self._top_level.add(event.message)
            elif isinstance(event, BlockStart) and event.message in self._top_level:
                self._homes[event.block] = self._paused_home or event.message

    def _live(self, batch: list[Event]) -> list[Delta]:
        return [
            self._delta(event, event.delta)
            for event in batch
            if isinstance(event, (TextDelta, ReasoningDelta)) and event.block in self._homes
        ]

    def _settled(self, batch: list[Event]) -> list[Delta]:
        """A CLI's retry withdraws text, and a framework's reader cannot. So text waits for its message's stop."""
        settled: list[Delta] = []
        for event in batch:
            match event:
                case TextEnd() | ReasoningEnd() if event.text and event.block in self._homes:
                    self._held[event.block] = self._delta(event, event.text)
                case BlocksWithdrawn():
                    self._held = {block: delta for block, delta in self._held.items() if block not in event.blocks}
                case MessageEnd() if (
                    event.stop and event.message in self._top_level and not self._request.output_schema
                ):
                    settled += self._held.values()
                    self._held = {}
        return settled

    def _delta(self, event: TextDelta | ReasoningDelta | TextEnd | ReasoningEnd, text: str) -> Delta:
        return Delta("text" if event.kind == "text" else "reasoning", event.block, self._homes[event.block], text)
