"""What one request on a framework's behalf has come to."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import structs

from turnwire.adapters.building.request import Request, present
from turnwire.blocks.attempt import BlockState, is_commentary
from turnwire.blocks.checkpoint import CHECKPOINT
from turnwire.blocks.events import (
    BlockEnd,
    Json,
    MessageEnd,
    MessageStart,
    Native,
    StreamEnd,
    TextEnd,
    ToolCallEnd,
    ToolResult,
)
from turnwire.blocks.jsontext import dumps
from turnwire.blocks.messages import History, parts_of
from turnwire.blocks.state import TurnState
from turnwire.integrations.bridge.content import Citation, citations_of, fine_counts
from turnwire.loop.leniency import unfenced

RECORD = "turnwire"
"""The key under which a framework's message holds `HopAnswer.record`."""


class CallIds:
    """Gives each call the id by which a framework knows it. That stays the same from its first delta on."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._given: dict[str, str] = {}

    def of(self, block: str, native: str | None) -> str:
        if block not in self._given:
            self._given[block] = native if native and native not in self._taken else block
            self._taken.add(native)
        return self._given[block]

    @cached_property
    def _taken(self) -> set[str | None]:
        parts = (part for message in self._history for part in parts_of(message))
        return {part.get("block") for part in parts if part["type"] == "tool_call"}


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


class Kept(NamedTuple):
    """A block that only its provider understands, such as a compaction or an image."""

    key: str
    data: Json


class HopAnswer:
    """The standing, top-level output of a request, with its retries and pauses."""

    def __init__(
        self, state: TurnState, request: Request, homes: dict[str, str], ids: CallIds, frames: list[Any], labels: Json
    ) -> None:
        self._state, self._frames, self._labels = state, frames, labels
        start, last = (reply.start, reply.final) if (reply := state.reply) else (MessageStart(""), MessageEnd(""))
        self.native_id, self.model = start.native_id, start.model
        self.stop, self.native_stop = last.stop, last.native_stop
        self._is_stored = bool(request.other_settings.get("store"))
        self.dialect, self.native = start.dialect, last.native or {}
        self.end = state.attempt.end or StreamEnd()
        self.usage, self.cost_usd = state.usage, state.cost_usd
        self.refused = state.attempt.refused
        self.notices = state.notices
        self.homes = dict(homes)
        """Each block's message."""
        self.results = state.results
        """What the provider's own calls gave, by block."""
        self.left_calls = TurnState(history=request.history).cli_calls if state.attempt.is_cli else {}
        """A CLI's own calls that an earlier answer showed without a result, by block."""

        standing = [block for block in state.standing if block.block in homes]
        is_over = state.attempt.is_cli and not state.attempt.waits  # It has dealt with every call by itself.
        ours = [] if is_over else list(state.open_calls.values())
        self._calls = [OfferedCall(ids.of(call.block, call.id), call) for call in ours]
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

    def content(self) -> Iterator[BlockEnd | Kept | ToolResult]:
        """The `blocks` in order, among the provider's own and the results of calls that it made in earlier replies."""
        yield from (self.results[block] for block in self.left_calls if block in self.results)
        blocks = {block.block: block for block in self.blocks}
        messages = (message for attempt in self._state.attempts for message in attempt.messages)
        for message in messages:
            for place, item in enumerate(() if message.start.parent else message.content):
                if isinstance(item, BlockState) and item.start.block in blocks:
                    yield blocks.pop(item.start.block)
                elif isinstance(item, Native) and _is_content(item.data) and self._state.messages_of(message):
                    yield Kept(f"{message.start.message} {place}", item.data)
                elif isinstance(item, ToolResult) and item.block is None:
                    yield item
        yield from blocks.values()

    def citations(self, block: TextEnd) -> list[Citation]:
        return citations_of(block, self.native)

    @property
    def refusal(self) -> str:
        """The words in which the model refused, if it did."""
        return "".join(block.text for block in self.blocks if block.kind == "refusal")

    @property
    def why_refused(self) -> str:
        return f"The provider stopped the answer: {self.native_stop or self.stop}."

    @property
    def counts(self) -> Counter[str]:
        return fine_counts(self._state.usages)

    @cached_property
    def logprobs(self) -> Any:
        """In the wire's own form, or None if they were not asked for."""
        tokens: list[Any] = []
        for frame in self._frames:
            match frame:
                case {"choices": [{"logprobs": {"content": list(more)}}, *_]} | {"logprobs": list(more)}:
                    tokens += more
        return self.native.get("logprobs") or self.native.get("logprobsResult") or tokens or None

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
            logprobs=self.logprobs,
            stored=self._is_stored or None,
            moderation=self.native.get("moderation"),
            **self._labels,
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


def _is_content(data: object) -> bool:
    return isinstance(data, dict) and data.get("type") != CHECKPOINT and "continuationToken" not in data


def _unfenced(block: BlockEnd) -> BlockEnd:
    text = unfenced(block.text) if block.kind == "text" else block.text
    return block if text == block.text else structs.replace(block, text=text, replaced=True)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def takes_plain_text(native: Json | None) -> bool:
    """Whether a call with this native data is to one of OpenAI's custom tools."""
    return (native or {}).get("type") == "custom_tool_call"


def signature_of(block: BlockEnd) -> Any:
    native = block.native or {}
    return native.get("signature") or native.get("encrypted_content")
