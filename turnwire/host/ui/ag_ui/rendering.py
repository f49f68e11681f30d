"""AG-UI's messages. Each block is a message of its own, so no two are ever glued together."""

from collections.abc import Iterable
from typing import cast

from turnwire.blocks.events import Json, Waiting
from turnwire.blocks.media import media_type_of
from turnwire.blocks.messages import History, MediaPart
from turnwire.host.ui.run_request import question_id, without_none
from turnwire.host.ui.shown import Block, Result, exchanges

_REASONS = {"approval": "tool_call", "input": "input_required", "authorisation": "turnwire:authorisation"}
_APPROVAL = {"type": "object", "properties": {"approved": {"type": "boolean"}}, "required": ["approved"]}


def messages(history: History, *, details: bool = False) -> list[Json]:
    """A whole history as `initialMessages`. `details` shows what failed tools said."""
    found = []
    for exchange in exchanges(history, details):
        if exchange.input:
            found.append(user_message(exchange.number, exchange.input))
        found += [message for reply in exchange.replies for block in reply for message in block_messages(block)]
    return found


def interrupts(waiting: Iterable[Waiting]) -> list[Json]:
    """What is waiting, as `pendingInterrupts`."""
    return [
        without_none(
            id=question_id(item),
            reason=_REASONS[item.kind],
            message=item.prompt,
            toolCallId=item.block,
            responseSchema=_APPROVAL if item.kind == "approval" else None,
        )
        for item in waiting
    ]


def user_message(number: int, parts: list[Json]) -> Json:
    return {"id": f"user-{number}", "role": "user", "content": _content(parts)}


def block_messages(block: Block) -> list[Json]:
    """The block's message, and its result's if it has one."""
    role = "reasoning" if block.kind == "reasoning" else "assistant"
    message = without_none(id=block.id, role=role, subagentRunId=block.parent)
    if block.kind != "tool_call":
        return [message | without_none(content=block.text, metadata=metadata(block))]
    function = {"name": block.name, "arguments": block.text}
    message["toolCalls"] = [without_none(id=block.id, type="function", function=function, metadata=metadata(block))]
    return [message, result_message(block.id, block.result, block.parent)] if block.result else [message]


def result_message(call: str, result: Result, parent: str | None = None) -> Json:
    text = [{"type": "text", "text": result.text}] if result.text or not result.media else []
    return without_none(
        id=f"{call}-result",
        role="tool",
        toolCallId=call,
        content=_content(text + result.media),
        error=result.text if result.is_error else None,
        metadata=without_none(isError=result.is_error or None, truncated=result.truncated or None) or None,
        subagentRunId=parent,
    )


def metadata(block: Block) -> Json | None:
    return block.marks | without_none(sources=block.sources or None, providerExecuted=block.by_provider or None) or None


def _content(parts: list[Json]) -> str | list[Json]:
    match parts:
        case [{"type": "text", "text": str(text)}]:
            return text
    return [{"type": "text", "text": part["text"]} if part["type"] == "text" else _media(part) for part in parts]


def _media(part: Json) -> Json:
    media_type = media_type_of(cast(MediaPart, part))
    family = (media_type or "").partition("/")[0]
    kind = "image" if part["type"] == "image" else family if family in ("audio", "video") else "document"
    holder = "url" if "url" in part else "data"
    return {"type": kind, "source": without_none(type=holder, value=part[holder], mimeType=media_type)}
