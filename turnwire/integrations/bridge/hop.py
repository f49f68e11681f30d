"""One request on a framework's behalf."""

import hashlib
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from msgspec import structs

from turnwire.adapters.building.request import Request, present
from turnwire.adapters.http.driver import HttpProvider
from turnwire.adapters.provider import Provider
from turnwire.blocks.attempt import AttemptState, is_commentary
from turnwire.blocks.events import (
    BlockEnd,
    BlockStart,
    Event,
    Json,
    MessageEnd,
    MessageStart,
    ReasoningDelta,
    ReasoningEnd,
    StreamEnd,
    TextDelta,
    TextEnd,
    ToolCallEnd,
)
from turnwire.blocks.jsontext import dumps
from turnwire.blocks.messages import History, parts_of
from turnwire.blocks.state import TurnState
from turnwire.loop.hooks import Observer
from turnwire.loop.hops import ApiDriver, Hops
from turnwire.loop.leniency import unfenced
from turnwire.loop.limits import Budget, Halt, Retry

RECORD = "turnwire"
"""The key under which a framework's message holds `HopAnswer.record`."""
_NO_BUDGET = Budget(hops=None)


class OfferedCall(NamedTuple):
    """A call that is the framework's to deal with."""

    id: str
    """The native id, or our own where that is missing or taken: frameworks pair results by id alone."""
    end: ToolCallEnd

    @property
    def name(self) -> str:
        return self.end.name or ""

    @property
    def arguments(self) -> str:
        return "{}" if self.end.text.strip() in ("", "null") else self.end.text  # Some servers write none as null.

    @property
    def fault(self) -> str | None:
        """Why it must not be run."""
        if self.end.status == "cut":
            return f"The output limit cut off the call to {self.name} before its arguments were whole."
        if self.arguments != "{}" and not isinstance(self.end.input, dict):
            return f"The arguments of the call to {self.name} are not a JSON object."
        return None


class Delta(NamedTuple):
    kind: Literal["text", "reasoning"]
    block: str
    message: str
    text: str


class HopAnswer:
    """The standing, top-level output of a request, with its retries and pauses."""

    def __init__(self, state: TurnState, request: Request, homes: dict[str, str]) -> None:
        start, last = (reply.start, reply.final) if (reply := state.reply) else (MessageStart(""), MessageEnd(""))
        self.native_id, self.model = start.native_id, start.model
        self.stop, self.native_stop = last.stop, last.native_stop
        self.end = state.attempt.end or StreamEnd()
        self.usage, self.cost_usd = state.usage, state.cost_usd
        self.refused = state.attempt.refused
        self.notices = state.notices
        self.homes = dict(homes)
        """Each block's message."""
        self.results = state.results
        """What the provider's own calls gave, by block."""

        standing = [block for block in state.standing if block.block in homes]
        calls = [] if state.attempt.is_cli else [block for block in standing if isinstance(block, ToolCallEnd)]
        ours = [call for call in calls if call.executor == "client"]
        self._calls = _offered(ours, request.history)
        self.calls = [] if self.refused else self._calls
        self.blocks: list[BlockEnd] = [block for block in standing if block not in ours]
        """Text, reasoning, refusals and the calls that the provider ran."""
        if any(block.kind == "text" and block.text and not is_commentary(block) for block in self.blocks):
            # Frameworks join all the text into their output. The record still holds the commentary.
            self.blocks = [block for block in self.blocks if not is_commentary(block)]
        self.is_structured = bool(request.output_schema)
        if self.is_structured and self.end.structured_output is not None:
            self._answer_with(dumps(self.end.structured_output), last.message)
        elif self.is_structured:
            self.blocks = [_unfenced(block) for block in self.blocks]
        self._messages = state.messages()

    @property
    def details(self) -> Json:
        """The facts that frameworks have no field for."""
        end = self.end
        return present(
            stop=self.stop,
            native_stop=self.native_stop,
            conversation=end.conversation,
            cost_usd=self.cost_usd,
            notices=self.notices or None,
        )

    @property
    def record(self) -> Json:
        """Plain JSON for the framework to keep with its message, from which `recalled` makes our messages again."""
        return {
            "messages": self._messages,
            "calls": {call.id: call.end.block for call in self._calls},
            "text": digest("".join(block.text for block in self.blocks if block.kind == "text")),
        }

    def _answer_with(self, text: str, message: str) -> None:
        """A CLI gives its structured output apart, and frameworks look for it in the text."""
        self.homes["output"] = message
        self.blocks = [*(block for block in self.blocks if block.kind != "text"), TextEnd("output", text, "complete")]


class _FrameworkDriver(ApiDriver):
    updates = False

    def may_repeat(self, attempt: AttemptState) -> bool:
        """Like the SDKs under the frameworks' own adapters, we retry only what has produced nothing."""
        return not (attempt.is_cli or attempt.standing)


class FrameworkHop:
    """Text and reasoning stream. Calls come only with the answer, since frameworks repair and run what they see."""

    def __init__(self, provider: Provider, request: Request, retries: int | Retry) -> None:
        self.provider = provider
        self._request = request
        self._retry = retries if isinstance(retries, Retry) else Retry(retries)
        self._state = TurnState()
        self._homes: dict[str, str] = {}  # For each top-level block, the message that the framework shows it in.
        self._held: list[Delta] = []

    async def run(self) -> HopAnswer:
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

    def answer(self) -> HopAnswer:
        return HopAnswer(self._state, self._request, self._homes)

    def _batches(self, request: Request) -> AsyncGenerator[list[Event]]:
        return Hops(
            [self.provider],
            request,
            request.history,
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
        paused = state.paused
        home = self._homes[paused.blocks[-1].start.block] if paused and paused.blocks else None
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


def _unfenced(block: BlockEnd) -> BlockEnd:
    text = unfenced(block.text) if block.kind == "text" else block.text
    return block if text == block.text else structs.replace(block, text=text, replaced=True)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def signature_of(block: BlockEnd) -> Any:
    native = block.native or {}
    return native.get("signature") or native.get("encrypted_content")


def _offered(calls: Iterable[ToolCallEnd], history: History) -> list[OfferedCall]:
    taken = {part.get("block") for message in history for part in parts_of(message) if part["type"] == "tool_call"}
    offered = []
    for call in calls:
        offered.append(OfferedCall(call.id if call.id and call.id not in taken else call.block, call))
        taken.add(call.id)
    return offered
