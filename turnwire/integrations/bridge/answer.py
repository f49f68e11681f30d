"""What one hop gave, in the terms that every framework has."""

import hashlib
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from turnwire.adapters.request import Request
from turnwire.adapters.settings import present
from turnwire.blocks.events import (
    BlockEnd,
    Json,
    MessageEnd,
    MessageStart,
    StreamEnd,
    TextEnd,
    ToolCallEnd,
)
from turnwire.blocks.jsontext import dumps
from turnwire.blocks.messages import History, parts_of
from turnwire.blocks.state import TurnState, is_commentary

RECORD = "turnwire"
"""The key under which a framework's message holds `Answer.record`."""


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
        return self.end.text if self.end.text.strip() else "{}"

    @property
    def fault(self) -> str | None:
        """Why it must not be run."""
        if self.end.status == "cut":
            return f"The output limit cut off the call to {self.name} before its arguments were whole."
        if not isinstance(self.end.input, dict):
            return f"The arguments of the call to {self.name} are not a JSON object."
        return None


class Delta(NamedTuple):
    kind: Literal["text", "reasoning"]
    block: str
    message: str
    text: str


class Answer:
    """The standing, top-level output of a request, with its retries and pauses."""

    def __init__(self, state: TurnState, request: Request, homes: dict[str, str]) -> None:
        start, last = (reply.start, reply.final) if (reply := state.reply) else (MessageStart(""), MessageEnd(""))
        self.native_id, self.model = start.native_id, start.model
        self.stop, self.native_stop = last.stop, last.native_stop
        self.end = state.attempt.end or StreamEnd()
        self.usage = state.usage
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
        if request.output_schema and self.end.structured_output is not None:
            self._answer_with(dumps(self.end.structured_output), last.message)
        self._messages = state.messages()

    @property
    def details(self) -> Json:
        """The facts that frameworks have no field for."""
        end = self.end
        return present(
            stop=self.stop,
            native_stop=self.native_stop,
            conversation=end.conversation,
            cost_usd=end.cost_usd,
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
