"""Messages: a conversation as plain JSON, which can be stored and sent again to any provider."""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict

from turnwire.blocks.events import Executor, Json, Status, Stop, ToolCallEnd


class TextPart(TypedDict):
    type: Literal["text", "reasoning", "refusal"]
    text: str
    status: NotRequired[Status]
    """Left out when complete."""
    citations: NotRequired[list[Any]]
    native: NotRequired[Json]


class MediaPart(TypedDict):
    """An image, or a file such as a PDF: either `url`, or base64 `data` with its `media_type`."""

    type: Literal["image", "file"]
    url: NotRequired[str]
    data: NotRequired[str]
    media_type: NotRequired[str]
    name: NotRequired[str]


class CallPart(TypedDict):
    type: Literal["tool_call"]
    block: NotRequired[str]
    id: NotRequired[str]
    name: NotRequired[str]
    text: NotRequired[str]
    """The argument text as it came."""
    input: NotRequired[Any]
    executor: NotRequired[Executor]
    status: NotRequired[Status]
    native: NotRequired[Json]


class ResultPart(TypedDict):
    """Names its call by `block`, or else by `id`."""

    type: Literal["tool_result"]
    block: NotRequired[str]
    id: NotRequired[str]
    text: str
    shown: NotRequired[str]
    is_error: NotRequired[bool]
    truncated: NotRequired[bool]
    parts: NotRequired[list[MediaPart]]
    native: NotRequired[Any]


class NativePart(TypedDict):
    """A block that only its provider understands."""

    type: Literal["native"]
    data: Any


Part = TextPart | MediaPart | CallPart | ResultPart | NativePart


class Message(TypedDict):
    """Results of calls sit in `tool` messages, except those that a provider wrote into its own message."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str | list[Part]
    """A string stands for one text part."""
    dialect: NotRequired[str]
    issuer: NotRequired[str]
    """With `dialect`, the only provider that this message's `native` data may go back to."""
    model: NotRequired[str]
    stop: NotRequired[Stop]
    native: NotRequired[Json]
    conversation: NotRequired[str]
    """The CLI conversation that ended with this message."""
    feedback: NotRequired[bool]
    """The loop wrote this user message, so a front end need not show it as the user's words."""


History = Sequence[Message]


def parts_of(message: Message) -> list[Part]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def unanswered_calls(history: History) -> list[ToolCallEnd]:
    """The complete calls, ours to run, that the history ends on without a result."""
    answered: set[str | None] = set()
    for message in reversed(history):
        parts = parts_of(message) if message.get("content") else []
        answered |= {part.get("block") or part.get("id") for part in parts if part["type"] == "tool_result"}
        if message["role"] != "tool":
            return [
                ToolCallEnd(
                    part["block"],
                    part.get("text", ""),
                    "complete",
                    id=part.get("id"),
                    name=part.get("name"),
                    executor="client",
                    input=part.get("input"),
                )
                for part in parts
                if part["type"] == "tool_call"
                and "block" in part
                and part.get("executor") != "provider"
                and part.get("status") != "cut"
                and answered.isdisjoint((part["block"], part.get("id", "")))
            ]
    return []
