"""What one request to a provider has come to: its messages, and their blocks. `TurnState` fills these in."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, cast

from msgspec.structs import replace

from turnwire.blocks.events import (
    BLOCK_EVENTS,
    AttemptEnd,
    AttemptStart,
    AttemptUpdate,
    BlockEnd,
    BlockStart,
    MessageEnd,
    MessageStart,
    Native,
    Stop,
    StreamEnd,
    ToolCallEnd,
    ToolCallStart,
    ToolResult,
    Usage,
)
from turnwire.blocks.jsontext import input_of
from turnwire.blocks.messages import Message
from turnwire.classification.failure import Failure


def is_commentary(block: BlockEnd) -> bool:
    """Whether the model marked this text as a remark on the way to its answer, as OpenAI's do."""
    return block.kind == "text" and (block.native or {}).get("phase") == "commentary"


@dataclass(slots=True, eq=False)
class BlockState:
    start: BlockStart
    parent: str | None
    """The call that started the subagent which wrote it."""
    deltas: list[str] = field(default_factory=list)
    """Kept only while it is open."""
    end: BlockEnd | None = None
    withdrawn: bool = False
    draft: BlockEnd | None = None
    """Its end as the last `attempt.update` foresaw it, after `drafted_at` deltas."""
    drafted_at: int = 0

    @property
    def final(self) -> BlockEnd:
        """Its end, or the one that it gets if nothing more comes."""
        if self.end:
            return self.end
        start, draft, text = self.start, self.draft, "".join(self.deltas)
        if draft and self.drafted_at == len(self.deltas):
            return replace(draft, replaced=draft.text != text)
        call = draft or start
        if not isinstance(call, (ToolCallStart, ToolCallEnd)):
            return cast(BlockEnd, BLOCK_EVENTS[start.kind].end(start.block, text, "cut"))
        executor, input = call.executor or "client", input_of(text, "cut")
        return ToolCallEnd(start.block, text, "cut", id=call.id, name=call.name, executor=executor, input=input)


@dataclass(slots=True, eq=False)
class MessageState:
    start: MessageStart
    final: MessageEnd
    """Its end, or the one that it gets if nothing more comes."""
    ended: bool = False
    content: list[BlockState | ToolResult | Native] = field(default_factory=list)
    results: list[ToolResult] = field(default_factory=list)
    """Those of its calls' results that are not part of a message."""
    folded: list[Message] | None = None
    """What it adds to the history, kept because each hop asks again."""

    @property
    def blocks(self) -> list[BlockState]:
        return [item for item in self.content if isinstance(item, BlockState)]

    @property
    def standing(self) -> list[BlockEnd]:
        """The ends of the blocks that were not withdrawn."""
        return [block.final for block in self.blocks if not block.withdrawn]

    @property
    def usage(self) -> Usage | None:
        return self.final.usage

    @property
    def last_words(self) -> list[BlockEnd]:
        """Its text blocks, without those that only led up to a call of the provider's own."""
        words: list[BlockEnd] = []
        for block in reversed(self.standing):
            if block.kind == "text" and block.text:
                words.append(block)
            elif words and isinstance(block, ToolCallEnd) and block.executor == "provider":
                break
        return words[::-1]

    @property
    def runs_on(self) -> bool:
        """The provider paused it in mid-answer, so the next message goes on with its text."""
        return pauses_text(self.final.stop, self.start.dialect) and all(
            block.kind != "tool_call" for block in self.standing[-1:]
        )


@dataclass(slots=True, eq=False)
class AttemptState:
    start: AttemptStart | None = None
    """None for a bare stream, and in a log of format 1."""
    messages: list[MessageState] = field(default_factory=list)
    totals: AttemptUpdate | AttemptEnd | StreamEnd = field(default_factory=AttemptUpdate)
    """The wire's latest word on the whole attempt."""
    end: AttemptEnd | StreamEnd | None = None
    has_result: bool = False
    """A result came before its end."""
    followed_by: Literal["result", "feedback"] | None = None
    """What the loop has given the model since its end."""
    steered_at: int = 0
    """How many messages it had when a user's message last joined it, as one can on a CLI."""

    @property
    def is_cli(self) -> bool:
        return bool(self.start and self.start.cli)

    @property
    def waits(self) -> bool:
        return bool(self.end and self.end.waits)

    @property
    def failure(self) -> Failure | None:
        return self.end.failure if self.end else None

    @property
    def reply(self) -> MessageState | None:
        """Its last message that is not a subagent's."""
        return next((message for message in reversed(self.messages) if not message.start.parent), None)

    @property
    def stop(self) -> Stop | None:
        return reply.final.stop if (reply := self.reply) else None

    @property
    def refused(self) -> bool:
        return self.stop in ("refusal", "filtered")

    @property
    def rejection(self) -> Failure | None:
        """The failure, if the model's reply on an API was rejected. That calls for a correction, not a retry."""
        if not (failure := self.failure) or self.is_cli:
            return None
        is_rejected = failure.cause == "tool-invalid" or (failure.cause == "provider" and self.stop == "invalid")
        return failure if is_rejected else None

    @property
    def standing(self) -> list[BlockEnd]:
        return [block for message in self.messages for block in message.standing]

    @property
    def provider_calls(self) -> list[ToolCallEnd]:
        return [call for call in self.standing if isinstance(call, ToolCallEnd) and call.executor == "provider"]

    @property
    def usage(self) -> Usage | None:
        """The wire's own total takes the place of the messages' figures, because it counts more than they show."""
        return self.totals.usage or total_usage(message.usage for message in self.messages)

    @property
    def is_unpriced(self) -> bool:
        """It gave output or counted tokens, at a cost that is unknown. One that did neither is taken to be free."""
        if self.totals.cost_usd is not None:
            return False
        return any(message.content for message in self.messages) or bool((usage := self.usage) and usage.total_tokens)


def pauses_text(stop: Stop | None, dialect: str | None) -> bool:
    return stop == "pause" and dialect != "anthropic"  # It pauses only between its own tools.


def total_usage(usages: Iterable[Usage | None]) -> Usage | None:
    total = None
    for usage in usages:
        total = total + usage if total and usage else total or usage
    return total
