"""LangChain's messages as ours."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage

from turnwire.adapters.settings import present
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps
from turnwire.blocks.media import from_url
from turnwire.blocks.messages import Message
from turnwire.integrations.bridge.answer import RECORD
from turnwire.integrations.bridge.history import call_part, recalled, result_message, said, text_part


def history_of(messages: Sequence[BaseMessage]) -> list[Message]:
    history: list[Message] = []
    for message in messages:
        match message:
            case AIMessage():
                history += _assistant(message)
            case ToolMessage():
                history.append(
                    result_message(message.tool_call_id, _parts(message), is_error=message.status == "error")
                )
            case SystemMessage() | ChatMessage(role="system" | "developer"):
                history.append(said("system", _parts(message)))
            case HumanMessage():
                history.append(said("user", _parts(message)))
            case ChatMessage():
                history.append(said(message.role, _parts(message)))
            case _:
                raise ValueError(f"turnwire cannot send a {type(message).__name__}.")
    return history


def has_cache_mark(messages: Sequence[BaseMessage]) -> bool:
    blocks = (block for message in messages if isinstance(message.content, list) for block in message.content)
    return any(isinstance(block, dict) and "cache_control" in block for block in blocks)


def _assistant(message: AIMessage) -> list[Message]:
    texts = [block["text"] for block in message.content_blocks if block["type"] == "text"]
    given: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    calls = [call_part(call["id"] or "", call["name"] or "", call["args"]) for call in given]
    return recalled(message.response_metadata.get(RECORD), texts, calls)


def _parts(message: BaseMessage) -> list[Json]:
    """`content_blocks` has already brought each provider's own form of a block to the standard one."""
    return [_part_of(dict(block), from_tool=message.type == "tool") for block in message.content_blocks]


def _part_of(block: Json, *, from_tool: bool) -> Json:
    kind = block["type"]
    if kind in ("text", "text-plain") and "text" in block:
        return text_part(block["text"])
    if kind in ("image", "file", "audio", "video", "text-plain") and (block.get("url") or block.get("base64")):
        url = block.get("url") or f"data:{block.get('mime_type', '')};base64,{block['base64']}"
        name = block.get("filename") or block.get("extras", {}).get("filename")
        part = from_url("image" if kind == "image" else "file", url)
        return {**part, **present(media_type=block.get("mime_type"), name=name)}
    if from_tool:
        return text_part(dumps(block.get("value", block)))
    kind = block.get("value", block).get("type")
    raise ValueError(f"This {kind!r} block holds no text, URL or base64 data that turnwire could send.")
