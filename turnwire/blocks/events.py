"""Every event, and its JSON form.

    turn.start
      attempt.start
        message.start
          KIND.start, KIND.delta ..., KIND.end    blocks may overlap
        message.end
        attempt.update
      attempt.end
      tool.progress, tool.result, blocks.withdrawn, notice, native, feedback, context.compacted, turn.steered
    turn.end                                      a bare stream has no turn or attempt, and closes with stream.end

A key named `native` always holds the provider's own data, which goes back to that provider unchanged.
"""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar, cast, get_args

import msgspec
from msgspec import Struct

from turnwire.blocks.jsontext import encodable
from turnwire.classification.failure import Failure

Json = dict[str, Any]
Kind = Literal["text", "reasoning", "refusal", "tool_call"]
Status = Literal["complete", "cut"]
Executor = Literal["client", "provider"]
Stop = Literal["end", "tool_use", "length", "refusal", "filtered", "pause", "invalid", "other"]
Unfinished = Literal["not_run", "unknown"]

NOT_RUN = "The tool was not run."
DENIAL_REASON = ", and said: "
"""In a denial's result, the user's reason follows this."""
OUTCOME_UNKNOWN = "Tool outcome unknown: it was stopped, and may or may not have taken effect."


class Usage(Struct, frozen=True, omit_defaults=True):
    """Counts the tokens of a message, a request or a turn. Unknown is None, never zero.

    Two are equal if their counts are, whatever their `native`.

    Attributes:
        input_tokens: All that the model read, cached tokens included.
        output_tokens: All that it wrote, reasoning included.
        reasoning_tokens: The part of the output that was reasoning.
        cache_read_tokens: The part of the input that was read from a cache.
        cache_write_tokens: The part of the input that was written to a cache.
        native: The wire's usage object, from all its frames together. A sum has none, since no wire sent it.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    native: Json | None = None

    @property
    def counts(self) -> tuple[int | None, ...]:
        """The five counts, in the order of the fields."""
        return msgspec.structs.astuple(self)[:-1]

    @property
    def total_tokens(self) -> int:
        """The input and output tokens that are known."""
        return (self.input_tokens or 0) + (self.output_tokens or 0)

    def __add__(self, other: Self) -> Self:
        sums: list[Any] = [b if a is None else a + (b or 0) for a, b in zip(self.counts, other.counts, strict=True)]
        return type(self)(*sums)

    def __eq__(self, other: object) -> bool:
        return self.counts == other.counts if isinstance(other, Usage) else NotImplemented

    def __ne__(self, other: object) -> bool:  # Struct has its own, which would compare `native`.
        return not self == other

    def __hash__(self) -> int:
        return hash(self.counts)

    def __repr__(self) -> str:
        return f"Usage({', '.join(map('{}={}'.format, self.__struct_fields__, self.counts))})"


class Waiting(Struct, frozen=True, omit_defaults=True):
    """Describes a call that cannot go on until someone answers: its `block`, the `kind` of answer, and the `prompt`.

    Attributes:
        code: `AUTH_REQUIRED` if the user is to sign in or grant access, and else `INPUT_REQUIRED`.
        answers: What this call was told the earlier times that it waited.
        permission: Where a CLI asks, a digest of what it asks for. The answer holds for that alone.
    """

    block: str
    kind: Literal["approval", "input", "authorisation", "result"]
    prompt: str
    code: Literal["INPUT_REQUIRED", "AUTH_REQUIRED"]
    answers: tuple[Any, ...] = ()
    permission: str | None = None


class Retried(Struct, frozen=True, omit_defaults=True):
    """Says what a turn takes over from the failed turn that it retries.

    Attributes:
        kept: How many messages of the history stand. The rest were a reply that never finished.
        withdrawn: The blocks of that reply.
        reopened: The calls whose results are taken back, so that they run, each with how the failed turn left it.
        answer: The model's answer if that was whole, so that it is not asked again.
        stop: Why that answer stopped.
        hops: With `usage`, `cost_usd` and `seconds`, what has been spent of the budget.
        tries: How many times in a row the work has been continued without progress, this time included.
    """

    kept: int
    withdrawn: list[str] = []
    reopened: dict[str, Unfinished] = {}
    answer: str | None = None
    stop: Stop | None = None
    hops: int = 0
    usage: Usage = Usage()
    cost_usd: float = 0
    seconds: float = 0
    tries: int = 0


class BaseEvent(Struct, frozen=True, omit_defaults=True, tag_field="type"):
    """Is the base of every event. `type` is its name in JSON."""

    type: ClassVar[str]


class MessageStart(BaseEvent, frozen=True, tag="message.start"):
    """Opens a `message` of the model's, or of a subagent's.

    Attributes:
        native_id: The wire's own id for it.
        model: The model's name, as the wire gives it.
        parent: The block of the call that started this subagent.
        dialect: The wire that it came on.
        issuer: The vendor or host that signed this message's `native` data, where a live provider knows it.
    """

    type: ClassVar[Literal["message.start"]] = "message.start"
    message: str
    native_id: str | None = None
    model: str | None = None
    parent: str | None = None
    dialect: str | None = None
    issuer: str | None = None


class MessageEnd(BaseEvent, frozen=True, tag="message.end"):
    """Closes a `message`, with why it came to a `stop` and its `usage`.

    Attributes:
        native_stop: The wire's own word for `stop`.
        native: What the provider needs back with the message.
    """

    type: ClassVar[Literal["message.end"]] = "message.end"
    message: str
    stop: Stop | None = None
    native_stop: str | None = None
    usage: Usage | None = None
    native: Json | None = None


class BlockStart(BaseEvent, frozen=True):
    """Matches the start of a `block` of any kind, in a `message`."""

    kind: ClassVar[Kind]
    block: str
    message: str


class BlockDelta(BaseEvent, frozen=True, gc=False):
    """Matches a `delta` of a `block` of any kind."""

    kind: ClassVar[Kind]
    block: str
    delta: str


class BlockEnd(BaseEvent, frozen=True):
    """Matches the end of a `block` of any kind, with its whole `text` and a `status` of complete or cut.

    Attributes:
        replaced: `text` is not the deltas joined: show it in their place.
        native: What the provider needs back with the block, such as a signature.
    """

    kind: ClassVar[Kind]
    block: str
    text: str
    status: Status
    replaced: bool = False
    native: Json | None = None


class TextStart(BlockStart, frozen=True, tag="text.start"):
    """Opens a `block` of text in a `message`."""

    type: ClassVar[Literal["text.start"]] = "text.start"
    kind = "text"


class TextDelta(BlockDelta, frozen=True, tag="text.delta"):
    """Brings the next piece of a text `block`, as `delta`."""

    type: ClassVar[Literal["text.delta"]] = "text.delta"
    kind = "text"


class TextEnd(BlockEnd, frozen=True, tag="text.end"):
    """Closes a text `block`, with its whole `text` and the other fields of a `BlockEnd`.

    Attributes:
        citations: The sources of the text, in the provider's own shape.
    """

    type: ClassVar[Literal["text.end"]] = "text.end"
    kind = "text"
    citations: list[Any] | None = None


class ReasoningStart(BlockStart, frozen=True, tag="reasoning.start"):
    """Opens a `block` of reasoning in a `message`."""

    type: ClassVar[Literal["reasoning.start"]] = "reasoning.start"
    kind = "reasoning"


class ReasoningDelta(BlockDelta, frozen=True, tag="reasoning.delta"):
    """Brings the next piece of a reasoning `block`, as `delta`."""

    type: ClassVar[Literal["reasoning.delta"]] = "reasoning.delta"
    kind = "reasoning"


class ReasoningEnd(BlockEnd, frozen=True, tag="reasoning.end"):
    """Closes a reasoning `block`, with its whole `text` and the other fields of a `BlockEnd`."""

    type: ClassVar[Literal["reasoning.end"]] = "reasoning.end"
    kind = "reasoning"


class RefusalStart(BlockStart, frozen=True, tag="refusal.start"):
    """Opens a `block` that holds a refusal, in a `message`."""

    type: ClassVar[Literal["refusal.start"]] = "refusal.start"
    kind = "refusal"


class RefusalDelta(BlockDelta, frozen=True, tag="refusal.delta"):
    """Brings the next piece of a refusal `block`, as `delta`."""

    type: ClassVar[Literal["refusal.delta"]] = "refusal.delta"
    kind = "refusal"


class RefusalEnd(BlockEnd, frozen=True, tag="refusal.end"):
    """Closes a refusal `block`, with its whole `text` and the other fields of a `BlockEnd`."""

    type: ClassVar[Literal["refusal.end"]] = "refusal.end"
    kind = "refusal"


class ToolCallStart(BlockStart, frozen=True, tag="tool_call.start"):
    """Opens a call's `block` in a `message`, with its `id`, `name` and `executor` as far as they are known.

    Attributes:
        executor: None until the wire has said who runs the call.
    """

    type: ClassVar[Literal["tool_call.start"]] = "tool_call.start"
    kind = "tool_call"
    id: str | None = None
    name: str | None = None
    executor: Executor | None = None


class ToolCallDelta(BlockDelta, frozen=True, tag="tool_call.delta"):
    """Brings the next piece of the argument text of a call's `block`, as `delta`."""

    type: ClassVar[Literal["tool_call.delta"]] = "tool_call.delta"
    kind = "tool_call"


class ToolCallEnd(BlockEnd, frozen=True, kw_only=True, tag="tool_call.end"):
    """Closes a call's `block`, with its `id`, `name`, parsed `input`, and the `executor` that runs it.

    The other fields are those of a `BlockEnd`.

    Attributes:
        input: `text` as parsed JSON: `{}` for a complete call with no text, None if it is not JSON.
    """

    type: ClassVar[Literal["tool_call.end"]] = "tool_call.end"
    kind = "tool_call"
    id: str | None = None
    name: str | None = None
    executor: Executor
    input: Any = None


class ToolResult(BaseEvent, frozen=True, kw_only=True, tag="tool.result"):
    """Gives a call's whole result, as `text` and `parts`, and says whether it `is_error`.

    Attributes:
        block: The call's block, or None if the wire never announced the call.
        id: The provider's own id for the call.
        shown: What the model was given, where that differs from `text`.
        truncated: The wire held only a part of the result.
        parts: The images and files in the result, as content parts.
        message: Set when the result is itself a part of the model's message, as a provider's own tool results are.
        native: The provider's own form of the result.
        is_json: `text` is the JSON of the object that one of our tools returned.
        denied: The call did not run because the user denied it.
        callers_error: The error is the caller's own answer to a call of an external tool.
        unfinished: The turn's ending gave this result, before the call had started or while it ran. A retry may
            supersede it.
    """

    type: ClassVar[Literal["tool.result"]] = "tool.result"
    block: str | None = None
    id: str | None = None
    text: str
    shown: str | None = None
    is_error: bool = False
    truncated: bool = False
    parts: list[Json] | None = None
    message: str | None = None
    native: Any = None
    is_json: bool = False
    denied: bool = False
    callers_error: bool = False
    unfinished: Unfinished | None = None


class ToolProgress(BaseEvent, frozen=True, tag="tool.progress"):
    """Brings `data` that a running tool reports of its call's `block`. The model never sees it."""

    type: ClassVar[Literal["tool.progress"]] = "tool.progress"
    block: str
    data: Any = None


class BlocksWithdrawn(BaseEvent, frozen=True, tag="blocks.withdrawn"):
    """Takes back ended `blocks`, which a retry or a correction replaces. Remove them from what you show."""

    type: ClassVar[Literal["blocks.withdrawn"]] = "blocks.withdrawn"
    blocks: list[str]


class Notice(BaseEvent, frozen=True, tag="notice"):
    """Tells the reader something, as `text`, in the CLI's or the library's own words and never the model's."""

    type: ClassVar[Literal["notice"]] = "notice"
    text: str


class Feedback(BaseEvent, frozen=True, tag="feedback"):
    """Records the loop's words to the model, such as why its output was refused. The `text` enters the history."""

    type: ClassVar[Literal["feedback"]] = "feedback"
    text: str


class Steered(BaseEvent, frozen=True, tag="turn.steered"):
    """Brings a user's message into a running turn, between two hops. Its `input` enters the history.

    Attributes:
        request_id: That of the `send` that brought it.
        message_id: The client's own id for the message.
    """

    type: ClassVar[Literal["turn.steered"]] = "turn.steered"
    input: str | list[Json]
    request_id: str | None = None
    message_id: str | None = None


class Compacted(BaseEvent, frozen=True, kw_only=True, tag="context.compacted"):
    """Records that later requests carry less than the whole history. It enters the history as a marker.

    Attributes:
        summary: The text that stands for all that came before the last `kept` messages, which do not count results.
        pinned: The user's last message before those is sent too, word for word.
        shown: At most so many characters are sent of each result so far.
        omitted: The user's last message was too long, or a hook refused it. After their next, a note is sent in its
            place.
        issuer: With `dialect`, the API that made this compaction itself, and reads it from its last message.
    """

    type: ClassVar[Literal["context.compacted"]] = "context.compacted"
    summary: str | None = None
    kept: int = 0
    pinned: bool = False
    shown: int | None = None
    omitted: bool = False
    dialect: str | None = None
    issuer: str | None = None


class Native(BaseEvent, frozen=True, tag="native"):
    """Keeps, as `data`, a frame, block or event for which this release has no event of its own.

    Attributes:
        message: Set when `data` is a block of that message, which the provider needs back.
    """

    type: ClassVar[Literal["native"]] = "native"
    data: Any = None
    message: str | None = None


class _RequestEnd(BaseEvent, frozen=True):
    failure: Failure | None = None
    conversation: str | None = None
    cost_usd: float | None = None
    structured_output: Any = None
    usage: Usage | None = None
    waits: bool = False


class StreamEnd(_RequestEnd, frozen=True, tag="stream.end"):
    """Closes a bare stream, with its `failure` if it had one.

    Attributes:
        conversation: The id of a CLI's conversation.
        cost_usd: The cost in US dollars, or None if it is unknown.
        structured_output: A CLI's structured answer, as JSON.
        usage: The total, where it holds more than the messages show: a CLI's own, or with an API's compaction or
            advisor.
        waits: A CLI has stopped at calls that have no answer yet, and goes on from a history that has one.
    """

    type: ClassVar[Literal["stream.end"]] = "stream.end"


class AttemptStart(BaseEvent, frozen=True, tag="attempt.start"):
    """Says that a turn makes a request: to which `provider` and `model`, and for which `hop`, counted from 1.

    Attributes:
        cli: The provider runs tools by itself, and each of its messages is a hop.
        summary: It asks for a summary of the context. Only what it spends is recorded, and none of its messages.
        withheld: The agent's tools that a hook took out of this request or replaced, so that they must not run.
        parent: The block of the call whose subagent makes it. Its updates and its end have this too.
    """

    type: ClassVar[Literal["attempt.start"]] = "attempt.start"
    hop: int
    provider: str | None = None
    model: str | None = None
    cli: bool = False
    summary: bool = False
    withheld: tuple[str, ...] = ()
    parent: str | None = None


class AttemptUpdate(BaseEvent, frozen=True, tag="attempt.update"):
    """Holds what the wire has said that no other event holds yet, so that a crash loses no more than an abort.

    Attributes:
        ends: How these open messages and blocks end if nothing more comes.
        conversation: The id of a CLI's conversation.
        cost_usd: The attempt's cost so far, in US dollars.
        usage: Its total so far, where that holds more than the messages show.
        parent: As in its `attempt.start`.
        unstarted: If it has changed, which of a CLI's own calls cannot have begun, for want of a permission.
    """

    type: ClassVar[Literal["attempt.update"]] = "attempt.update"
    ends: list[MessageEnd | TextEnd | ReasoningEnd | RefusalEnd | ToolCallEnd] = []
    conversation: str | None = None
    cost_usd: float | None = None
    usage: Usage | None = None
    parent: str | None = None
    unstarted: list[str] | None = None


class AttemptEnd(_RequestEnd, frozen=True, tag="attempt.end"):
    """Closes a request within a turn, with the fields of its `StreamEnd`.

    Attributes:
        parent: As in its `attempt.start`.
    """

    type: ClassVar[Literal["attempt.end"]] = "attempt.end"
    parent: str | None = None


class TurnStart(BaseEvent, frozen=True, tag="turn.start"):
    """Opens a turn, with its `input` and, on a runtime, its `request_id` and the `previous` turn.

    Attributes:
        input: The user's text or content parts. None when the turn resumes, retries or answers the previous one.
        answers: By block, for the calls that the previous turn left waiting.
        retried: What it takes over from the failed turn that it retries.
        message_id: The client's own id for the user's message. An edit keeps it, so it is not unique.
        replaces: The turn whose place this one takes in the history, with that of all the turns after it.
    """

    type: ClassVar[Literal["turn.start"]] = "turn.start"
    input: str | list[Json] | None = None
    request_id: str | None = None
    previous: str | None = None
    answers: Json | None = None
    retried: Retried | None = None
    message_id: str | None = None
    replaces: str | None = None


class TurnEnd(BaseEvent, frozen=True, tag="turn.end"):
    """Closes a turn, with its `failure` or what is `waiting`, and its totals.

    Attributes:
        usage: The tokens of every attempt, withdrawn ones included.
        conversation: The id of a CLI's conversation.
        cost_usd: The whole cost in US dollars, so None if any attempt's is unknown.
        structured_output: The structured answer as JSON, where the text is not simply that.
        known_cost_usd: If `cost_usd` is None, the cost of the attempts whose cost is known.
        continues: The turn was interrupted, and the runtime goes on with it in a successor.
    """

    type: ClassVar[Literal["turn.end"]] = "turn.end"
    failure: Failure | None = None
    usage: Usage | None = None
    waiting: list[Waiting] | None = None
    conversation: str | None = None
    cost_usd: float | None = None
    structured_output: Any = None
    known_cost_usd: float | None = None
    continues: bool = False


Event = (
    MessageStart
    | MessageEnd
    | TextStart
    | TextDelta
    | TextEnd
    | ReasoningStart
    | ReasoningDelta
    | ReasoningEnd
    | RefusalStart
    | RefusalDelta
    | RefusalEnd
    | ToolCallStart
    | ToolCallDelta
    | ToolCallEnd
    | ToolResult
    | ToolProgress
    | BlocksWithdrawn
    | Notice
    | Feedback
    | Steered
    | Compacted
    | Native
    | StreamEnd
    | AttemptStart
    | AttemptUpdate
    | AttemptEnd
    | TurnStart
    | TurnEnd
)
E = TypeVar("E", bound=BaseEvent)
U = TypeVar("U", Usage, Usage | None)
_TYPES = frozenset(event.type for event in get_args(Event))


class BlockEvents(NamedTuple):
    start: Callable[..., Event]
    delta: Callable[[str, str], Event]
    end: Callable[..., Event]


BLOCK_EVENTS: dict[Kind, BlockEvents] = {
    "text": BlockEvents(TextStart, TextDelta, TextEnd),
    "reasoning": BlockEvents(ReasoningStart, ReasoningDelta, ReasoningEnd),
    "refusal": BlockEvents(RefusalStart, RefusalDelta, RefusalEnd),
    "tool_call": BlockEvents(ToolCallStart, ToolCallDelta, ToolCallEnd),
}


def to_dict(value: BaseEvent | Failure | Usage | Waiting) -> Json:
    """Give the JSON form of a `value`: an event, a failure or a usage. Keys that are null or false are left out."""
    return cast(Json, msgspec.to_builtins(value))


def from_dict(data: Json) -> Event:
    """Read the event that `to_dict` gave as `data`. Raises ValueError, naming the key, for a malformed one.

    An event of a type that this release does not know is read as `native`, with all of it in `data`.
    """
    if isinstance(data, dict) and isinstance(kind := data.get("type"), str) and kind not in _TYPES:
        return Native(data)
    return cast(Event, msgspec.convert(data, Event))


def detached(event: E) -> E:
    """The event with its own copy of any JSON in it, so that a reader who changes that changes nothing else."""
    if isinstance(event, (BlockDelta, TurnEnd, AttemptUpdate)):
        return cast(E, event)
    fields = msgspec.structs.asdict(event)
    copies = {name: msgspec.to_builtins(value) for name, value in fields.items() if isinstance(value, (dict, list))}
    if (usage := fields.get("usage")) and usage.native:
        copies["usage"] = msgspec.structs.replace(usage, native=msgspec.to_builtins(usage.native))
    return msgspec.structs.replace(event, **copies) if copies else event


def counts_only(usage: U) -> U:
    """The usage without the wire's own object."""
    return msgspec.structs.replace(usage, native=None) if usage and usage.native is not None else usage


def not_run(call: ToolCallEnd, reason: str) -> ToolResult:
    """The result of a call that had no effect. The reason is a whole sentence."""
    return error_result(call, f"{NOT_RUN} {reason}")


def denied(call: ToolCallEnd, reason: str) -> ToolResult:
    """The result of a call that the user refused, for a reason that may be empty."""
    return msgspec.structs.replace(not_run(call, refusal(reason)), denied=True)


def refusal(reason: str) -> str:
    return f"The user denied it{DENIAL_REASON}{reason}" if reason else "The user denied it."


def outcome_unknown(call: ToolCallEnd, reason: str) -> ToolResult:
    """The result of a call that was stopped after it may have started. The reason is a whole sentence."""
    return error_result(call, f"{OUTCOME_UNKNOWN} {reason}")


def error_result(call: ToolCallEnd, text: str) -> ToolResult:
    return ToolResult(block=call.block, id=call.id, text=encodable(text), is_error=True)
