"""Messages: a conversation as plain JSON, which can be stored and sent to any provider, and the checks of its shape."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict, cast

import msgspec

from turnwire.blocks.events import Compacted, Executor, Json, Status, Stop, ToolCallEnd, Unfinished
from turnwire.blocks.jsontext import encodable


class TextPart(TypedDict):
    """Holds text, reasoning or a refusal in a message.

    Attributes:
        type: Which of the three it is.
        text: Its whole text.
        status: Whether it was cut. Left out when complete.
        citations: The sources of the text, in the provider's own shape.
        cache: Asks for the prompt to be cached up to here: true, or a lifetime such as "1h".
        native: What its provider needs back, such as a signature.
    """

    type: Literal["text", "reasoning", "refusal"]
    text: str
    status: NotRequired[Status]
    citations: NotRequired[list[Any]]
    cache: NotRequired[bool | str]
    native: NotRequired[Json]


class MediaPart(TypedDict):
    """An image, or a file such as a PDF: a `url`, an upload's `file_id`, or base64 `data` with its `media_type`.

    Attributes:
        type: Which of the two it is.
        name: The file's name.
        cache: As in a `TextPart`.
        fields: By dialect, the wire's own fields that a framework's part has, such as OpenAI's `detail`.
    """

    type: Literal["image", "file"]
    url: NotRequired[str]
    file_id: NotRequired[str]
    data: NotRequired[str]
    media_type: NotRequired[str]
    name: NotRequired[str]
    cache: NotRequired[bool | str]
    fields: NotRequired[dict[str, Json]]


class CallPart(TypedDict):
    """Holds a tool call in an assistant message, with the fields of its `ToolCallEnd`, which is a `BlockEnd`.

    Attributes:
        type: Always "tool_call".
        text: The argument text as it came.
    """

    type: Literal["tool_call"]
    block: NotRequired[str]
    id: NotRequired[str]
    name: NotRequired[str]
    text: NotRequired[str]
    input: NotRequired[Any]
    executor: NotRequired[Executor]
    status: NotRequired[Status]
    native: NotRequired[Json]


class ResultPart(TypedDict):
    """Holds a call's result in a message. It names its call by `block`, or else by `id`.

    The other fields are those of its `ToolResult`.

    Attributes:
        type: Always "tool_result".
        cache: As in a `TextPart`.
    """

    type: Literal["tool_result"]
    block: NotRequired[str]
    id: NotRequired[str]
    text: str
    shown: NotRequired[str]
    is_error: NotRequired[bool]
    truncated: NotRequired[bool]
    is_json: NotRequired[bool]
    denied: NotRequired[bool]
    callers_error: NotRequired[bool]
    unfinished: NotRequired[Unfinished]
    parts: NotRequired[list[MediaPart]]
    cache: NotRequired[bool | str]
    native: NotRequired[Any]


class NativePart(TypedDict):
    """A block that only its provider understands.

    Attributes:
        type: Always "native".
        data: The block as it came.
    """

    type: Literal["native"]
    data: Any


Part = TextPart | MediaPart | CallPart | ResultPart | NativePart


class Message(TypedDict):
    """Holds one message of a conversation, as plain JSON: a `role`, and its `content`.

    Results of calls sit in `tool` messages, except those that a provider wrote into its own message.

    Attributes:
        content: A list of parts, or a string, which stands for one text part.
        id: The client's own id for a user's message. No provider is sent it.
        speaker: Who said it, among several users or agents. Only Chat Completions is sent it, as `name`.
        issuer: With `dialect`, the only provider that this message's `native` data may go back to.
        model: The model that wrote it.
        stop: Why that model stopped.
        native: What its provider needs back with it.
        conversation: The CLI conversation that ended with this message.
        feedback: The loop wrote this user message, so a front end need not show it as the user's words.
        compacted: The fields of a `context.compacted` event. This system message is only its marker, and has no
            content.
    """

    role: Literal["system", "user", "assistant", "tool"]
    content: str | list[Part]
    id: NotRequired[str]
    speaker: NotRequired[str]
    dialect: NotRequired[str]
    issuer: NotRequired[str]
    model: NotRequired[str]
    stop: NotRequired[Stop]
    native: NotRequired[Json]
    conversation: NotRequired[str]
    feedback: NotRequired[bool]
    compacted: NotRequired[Json]


LIFETIME = re.compile(r"(\d{1,6})([mhd])")
"""How long a cache is to last."""
History = Sequence[Message]
Input = str | Sequence[str | Mapping[str, Any]]
"""Text, or a list of text and content parts."""


def parts_of(message: Message) -> list[Part]:
    """Give a `message`'s content as a list of parts, also where it is a plain string."""
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def text_of(message: Message) -> str:
    """Give what a `message` says: its text parts joined or, for a tool message, its results' text, one a line."""
    if message["role"] == "tool":
        return "\n".join(part["text"] for part in parts_of(message) if part["type"] == "tool_result")
    return "".join(part["text"] for part in parts_of(message) if part["type"] == "text")


def shown_text(result: Mapping[str, Any]) -> str:
    """What the model is given of a result."""
    text: str = result.get("text", "") if result.get("shown") is None else result["shown"]
    return text


def calls_of(message: Message) -> list[CallPart]:
    """Give the tool calls in a `message`."""
    return [part for part in parts_of(message) if part["type"] == "tool_call"]


def is_users(message: Message) -> bool:
    """Whether the user said this, and neither the loop nor a tool."""
    is_said = message["role"] == "user" and not message.get("feedback")
    return is_said and all(part["type"] != "tool_result" for part in parts_of(message))


def call_end(part: CallPart) -> ToolCallEnd:
    """A history's complete call, as the event that ended it."""
    return ToolCallEnd(
        part["block"],
        part.get("text", ""),
        "complete",
        id=part.get("id"),
        name=part.get("name"),
        executor="provider" if part.get("executor") == "provider" else "client",
        input=part.get("input"),
    )


def unanswered_calls(history: History) -> list[ToolCallEnd]:
    """The complete calls, ours to run, that the history ends on without a result."""
    answered: set[str | None] = set()
    for message in reversed(history):
        parts = parts_of(message) if message.get("content") else []
        answered |= {part.get("block") or part.get("id") for part in parts if part["type"] == "tool_result"}
        if message["role"] != "tool" and "compacted" not in message:
            return [
                call_end(part)
                for part in parts
                if part["type"] == "tool_call"
                and "block" in part
                and part.get("executor") != "provider"
                and part.get("status") != "cut"
                and answered.isdisjoint((part["block"], part.get("id", "")))
            ]
    return []


_PART_TYPES = {
    "system": ("text",),
    "user": ("text", "image", "file", "tool_result"),
    "assistant": ("text", "tool_call", "reasoning", "refusal", "tool_result", "native"),
    "tool": ("tool_result",),
}
_ROLES = ", ".join(_PART_TYPES)
_WITHOUT_TEXT = ("tool_call", "native", "image", "file")
_OPENAI_PART_TYPES = ("image_url", "input_audio")
_CONVERT = "is in OpenAI's style. Convert the list with turnwire.from_openai()"


def validate(history: Any) -> None:
    """Raise ValueError for the first message that is malformed."""
    if isinstance(history, str) or not isinstance(history, Sequence):
        raise ValueError(
            f"A history is a list of messages, not a {type(history).__name__}. Pass one such as outcome.history."
        )
    for index, message in enumerate(history):
        if fault := _message_fault(message):
            raise ValueError(f"Message {index} of the history {fault}.")


def is_media(part: Any) -> bool:
    if not isinstance(part, dict) or part.get("type") not in ("image", "file"):
        return False
    needed = [key for key in ("url", "file_id") if key in part][:1] or ["data", "media_type"]
    return all(isinstance(part.get(key), str) and part[key] for key in needed)


def _message_fault(message: Any) -> str | None:
    if not isinstance(message, dict):
        return f"is a {type(message).__name__}, not a dict with a role and content"
    role, content = message.get("role"), message.get("content")
    if "tool_call_id" in message or message.get("tool_calls"):
        return _CONVERT
    if not isinstance(role, str) or role not in _PART_TYPES:
        return _CONVERT if role == "developer" else f"has the role {role!r}, which is not one of {_ROLES}"
    if role == "system" and "compacted" in message:
        return _marker_fault(message["compacted"])
    if isinstance(content, str) and role != "tool":
        return None
    if not isinstance(content, list):
        needed = "a list of tool_result parts" if role == "tool" else "a string or a list of parts"
        return f"needs {needed} as its content"
    for part in content:
        if fault := _part_fault(part, _PART_TYPES[role]):
            return fault
    return None


def _marker_fault(facts: Any) -> str | None:
    try:
        event = msgspec.convert(facts, Compacted)
    except ValueError as error:
        return f"is a marker of a compaction that cannot be read: {error}"
    return "is a marker of a compaction with a negative count" if min(event.kept, event.shown or 0) < 0 else None


def _part_fault(part: Any, allowed: tuple[str, ...]) -> str | None:
    if not isinstance(part, dict):
        return f"has a part that is a {type(part).__name__}, not a dict with a type"
    kind = part.get("type")
    if kind not in allowed:
        if kind in _OPENAI_PART_TYPES:
            return _CONVERT
        return f"has a part of type {kind!r} where only {', '.join(allowed)} can stand"
    if kind not in _WITHOUT_TEXT:
        return None if isinstance(part.get("text"), str) else f"has a {kind} part whose text is not a string"
    if kind in ("image", "file") and not is_media(part):
        return (
            _CONVERT if "file" in part else f"has a part of type {kind!r} with no url, file_id, or data and media_type"
        )
    return None


def checked_input(input: Input) -> str | list[Json]:
    """A copy of the input that every store and wire accepts. Raises ValueError, naming the fault."""
    if isinstance(input, str):
        if not input.strip():
            raise ValueError("The input is empty.")
        return cast(str, encodable(input))
    if not isinstance(input, (list, tuple)):
        raise ValueError(f"The input must be text or a list of content parts; got {type(input).__name__}.")
    parts = parts_from(input)
    for place, part in enumerate(parts):
        if not is_part(part):
            raise ValueError(
                f"Part {place} of the input is not text, an image or a file: {part!r:.80}. "
                "Use a string, tw.image() or tw.file(); earlier messages go in history=. "
                'A cache mark is true, or a lifetime such as "1h".'
            )
    if not any(part["type"] != "text" or part["text"].strip() for part in parts):
        raise ValueError("The input is empty.")
    return cast(list[Json], encodable(parts))


def checked_history(history: History) -> list[Message]:
    """A copy of the history, which its owner's later changes cannot reach. Raises ValueError, naming the fault."""
    validate(history)
    try:
        return copy_of(history)
    except TypeError as error:
        raise ValueError(f"The history is not plain JSON: {error}.") from None


def copy_of(history: History) -> list[Message]:
    return cast(list[Message], msgspec.to_builtins(list(history)))


def parts_from(items: Sequence[Any]) -> list[Any]:
    return [{"type": "text", "text": item} if isinstance(item, str) else item for item in items]


def is_part(value: Any) -> bool:
    """Exact keys, because a tool's own JSON may well hold {"type": "file", "url": ..., "size": ...}."""
    if not isinstance(value, dict):
        return False
    cache = value.get("cache", False)
    if not (isinstance(cache, bool) or (isinstance(cache, str) and LIFETIME.fullmatch(cache))):
        return False
    fields = {key: field for key, field in value.items() if key != "cache"}
    if not all(isinstance(field, str) for field in fields.values()):
        return False
    if fields.get("type") == "text":
        return fields.keys() == {"type", "text"}
    return is_media(fields) and fields.keys() <= {"type", "url", "file_id", "data", "media_type", "name"}
