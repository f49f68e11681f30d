"""LangChain's messages, as ours."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)

from turnwire.adapters.building.request import present, text_part
from turnwire.adapters.provider import Provider
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps
from turnwire.blocks.media import file, from_url, image
from turnwire.blocks.messages import Message
from turnwire.integrations.bridge.answer import RECORD
from turnwire.integrations.bridge.history import (
    adopted,
    call_part,
    in_item,
    plain_text,
    reasoning_part,
    recalled,
    result_message,
    said,
)
from turnwire.integrations.bridge.settings import dialect_of

_ADAPTERS = {"anthropic": "anthropic", "openai": "openai-responses"}
"""The dialect of the signatures that each of LangChain's own models stores."""
_ANTHROPICS_BLOCKS = ("search_result", "document", "container_upload", "tool_reference")
_OF_A_DOCUMENT = ("citations", "title", "context")


def history_of(messages: Sequence[BaseMessage], model: Provider) -> list[Message]:
    history: list[Any] = []
    dialect = dialect_of(model)
    takes_names = dialect == "openai-chat" and model.vendor in (None, "openai", "azure")
    for message in messages:
        match message:
            case AIMessage():
                history += _assistant(message)
            case ToolMessage():
                history.append(
                    result_message(message.tool_call_id, _parts(message, dialect), is_error=message.status == "error")
                )
            case SystemMessage() | ChatMessage(role="system" | "developer"):
                history.append(said("system", _parts(message, dialect)))
            case HumanMessage():
                history.append(said("user", _parts(message, dialect)))
            case ChatMessage():
                history.append(said(message.role, _parts(message, dialect)))
            case _:
                raise ValueError(f"turnwire cannot send a {type(message).__name__}.")
        if takes_names and message.name and history[-1]["role"] != "tool":
            history[-1] = {**history[-1], "speaker": message.name}
    return history


def has_cache_mark(messages: Sequence[BaseMessage]) -> bool:
    blocks = (block for message in messages if isinstance(message.content, list) for block in message.content)
    return any(isinstance(block, dict) and "cache_control" in block for block in blocks)


def _assistant(message: AIMessage) -> list[Message]:
    record = message.response_metadata.get(RECORD)
    # Ours holds standard blocks already, and to convert them would cost more than the rest of the request.
    content: Any = message.content if record else message.content_blocks
    blocks = [content] if isinstance(content, str) else content
    texts = [each if isinstance(each, str) else each["text"] for each in blocks if _is_text(each)]
    given: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    calls = [call_part(call["id"] or "", call["name"] or "", call["args"]) for call in given]
    if not record and (dialect := _ADAPTERS.get(message.response_metadata.get("model_provider", ""))):
        parts = [ours for block in blocks if (ours := _adopted(block, dialect))]
        if any(part["type"] != "text" for part in parts):
            ids = {each["id"]: each.get("extras", {}).get("item_id") for each in content if each["type"] == "tool_call"}
            return adopted(dialect, [*parts, *(in_item(call, ids.get(call["id"])) for call in calls)])
    return recalled(record, texts, calls)


def _is_text(block: str | Json) -> bool:
    return isinstance(block, str) or block.get("type") == "text"


def _adopted(block: Any, dialect: str) -> Json | None:
    match block:
        case {"type": "text", "text": text}:
            return in_item(plain_text(text), block.get("id"), _with_extras(block).get("phase"))
        case {"type": "reasoning"}:
            given = _with_extras(block)
            if signature := given.get("signature") or given.get("encrypted_content"):
                return reasoning_part(dialect, block.get("reasoning", ""), signature, block.get("id"))
        case {"type": "non_standard", "value": {"type": "compaction" | "redacted_thinking"} as data}:
            return {"type": "native", "data": {key: value for key, value in data.items() if key != "index"}}
    return None


def _parts(message: BaseMessage, dialect: str) -> list[Json]:
    """`content_blocks` has already brought each provider's own form of a block to the standard one."""
    if isinstance(message.content, str):
        return [plain_text(message.content)] if message.content else []
    return [_marked(dict(block), dialect, from_tool=message.type == "tool") for block in message.content_blocks]


def _marked(block: Json, dialect: str, *, from_tool: bool) -> Json:
    own = block["value"] if block["type"] == "non_standard" else {}
    if own.get("type") in _ANTHROPICS_BLOCKS and dialect == "anthropic":
        return _as_given(own)
    if own.get("type") in ("search_result", "document"):
        return text_part(dumps(own))
    if own.get("type") == "input_text":
        block = {**own, "type": "text"}
    part = _part_of(block, from_tool=from_tool) | _cached(block)
    if part["type"] != "text":
        given = _with_extras(block)
        openai = present(detail=given.get("detail"))
        anthropic = {name: given[name] for name in _OF_A_DOCUMENT if given.get(name)}
        if openai or anthropic:
            part["fields"] = {"openai-chat": openai, "openai-responses": openai, "anthropic": anthropic}
    return part


def _as_given(block: Json) -> Json:
    """One of Anthropic's own blocks, as a text file whose fields it replaces. A None removes one."""
    given = {"source": None} | {name: value for name, value in block.items() if name != "cache_control"}
    if isinstance(given["source"], dict):
        given["source"] = {"media_type": None, "data": None} | given["source"]
    return {**file(dumps(block).encode(), media_type="text/plain"), "fields": {"anthropic": given}, **_cached(block)}


def _cached(block: Json) -> Json:
    """A part's field for the block's cache mark, if it has one."""
    mark = block.get("cache_control") or block.get("extras", {}).get("cache_control")
    return {"cache": mark.get("ttl", True)} if mark else {}


def _with_extras(block: Json) -> Json:
    """Whether a provider's field is in a block or in its `extras` depends on LangChain's version."""
    return {**block, **block.get("extras", {})}


def _part_of(block: Json, *, from_tool: bool) -> Json:
    kind = block["type"]
    if kind == "text-plain" and block.get("text") and _with_extras(block).keys() & _OF_A_DOCUMENT:
        return dict(file(block["text"].encode(), media_type="text/plain"))  # A text block has no place for those.
    if kind in ("text", "text-plain") and "text" in block:
        return plain_text(block["text"])
    if kind in ("image", "file", "audio", "video", "text-plain") and (block.get("url") or block.get("base64")):
        url = block.get("url") or f"data:{block.get('mime_type', '')};base64,{block['base64']}"
        name = block.get("filename") or block.get("extras", {}).get("filename")
        part = from_url("image" if kind == "image" else "file", url)
        return {**part, **present(media_type=block.get("mime_type"), name=name)}
    if kind in ("image", "file", "audio", "video") and block.get("file_id"):
        upload = image if kind == "image" else file
        return dict(upload(file_id=block["file_id"], media_type=block.get("mime_type")))
    if from_tool:
        value = block.get("value", block)
        return text_part(value["output"] if value.get("type") == "custom_tool_call_output" else dumps(value))
    kind = block.get("value", block).get("type")
    raise ValueError(f"This {kind!r} block holds no text, URL, file id or base64 data that turnwire could send.")
