"""LangChain's messages, to and from ours."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    ChatMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    UsageMetadata,
)
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.messages.tool import invalid_tool_call, tool_call, tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk

from turnwire.adapters.building.request import present, text_part
from turnwire.adapters.provider import Provider
from turnwire.blocks.events import Json, ReasoningEnd, TextEnd, ToolCallEnd, Usage
from turnwire.blocks.jsontext import dumps, encodable
from turnwire.blocks.media import file, from_url, image
from turnwire.blocks.messages import Message
from turnwire.integrations.bridge.history import call_part, recalled, result_message, said
from turnwire.integrations.bridge.hop import RECORD, Delta, HopAnswer, signature_of

_FINISH_REASONS = {"end": "stop", "tool_use": "tool_calls", "refusal": "content_filter", "filtered": "content_filter"}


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
    return [_marked(dict(block), from_tool=message.type == "tool") for block in message.content_blocks]


def _marked(block: Json, *, from_tool: bool) -> Json:
    mark = block.get("cache_control") or block.get("extras", {}).get("cache_control")
    return _part_of(block, from_tool=from_tool) | ({"cache": mark.get("ttl", True)} if mark else {})


def _part_of(block: Json, *, from_tool: bool) -> Json:
    kind = block["type"]
    if kind in ("text", "text-plain") and "text" in block:
        return text_part(block["text"])
    if kind in ("image", "file", "audio", "video", "text-plain") and (block.get("url") or block.get("base64")):
        url = block.get("url") or f"data:{block.get('mime_type', '')};base64,{block['base64']}"
        name = block.get("filename") or block.get("extras", {}).get("filename")
        part = from_url("image" if kind == "image" else "file", url)
        return {**part, **present(media_type=block.get("mime_type"), name=name)}
    if kind in ("image", "file", "audio", "video") and block.get("file_id"):
        upload = image if kind == "image" else file
        return dict(upload(file_id=block["file_id"], media_type=block.get("mime_type")))
    if from_tool:
        return text_part(dumps(block.get("value", block)))
    kind = block.get("value", block).get("type")
    raise ValueError(f"This {kind!r} block holds no text, URL, file id or base64 data that turnwire could send.")


def message_of(answer: HopAnswer, model: Provider) -> AIMessage:
    blocks: list[Any] = list(_blocks(answer).values())
    is_plain = len(blocks) < 2 and all(block.keys() == {"type", "text"} for block in blocks)
    return AIMessage(
        content="".join(block["text"] for block in blocks) if is_plain else blocks,
        tool_calls=[
            tool_call(name=call.name, args=encodable(call.end.input or {}), id=call.id)
            for call in answer.calls
            if not call.fault
        ],
        invalid_tool_calls=[
            invalid_tool_call(name=call.name, args=call.end.text, id=call.id, error=call.fault)
            for call in answer.calls
            if call.fault
        ],
        **_facts(answer, model),
    )


def _blocks(answer: HopAnswer) -> dict[str, Json]:
    """The standard content blocks, by the key that each streams under."""
    blocks: dict[str, Json] = {}
    for block in answer.blocks:
        match block:
            case TextEnd():
                extras = {"citations": block.citations} if block.citations else None
                blocks[block.block] = present(type="text", text=block.text, extras=extras)
            case ReasoningEnd():
                extras = present(signature=signature_of(block)) or None
                blocks[block.block] = present(type="reasoning", reasoning=block.text, extras=extras)
            case ToolCallEnd():
                id = block.id or block.block
                arguments = block.input if isinstance(block.input, dict) else {"input": block.text}
                blocks[block.block] = {"type": "server_tool_call", "id": id, "name": block.name, "args": arguments}
                if result := answer.results.get(block.block):
                    outcome = {"status": "error" if result.is_error else "success", "output": result.text}
                    blocks[f"{block.block} result"] = {"type": "server_tool_result", "tool_call_id": id, **outcome}
            case _:
                blocks[block.block] = {"type": "refusal", "refusal": block.text}
    return blocks


def _facts(answer: HopAnswer, model: Provider) -> Json:
    stop = answer.stop or "end"
    metadata = present(
        id=answer.native_id, model_name=answer.model or model.model, finish_reason=_FINISH_REASONS.get(stop, stop)
    )
    # The native id is not the message's own: LangGraph overwrites a message whose id repeats, and native ids do.
    return {
        "response_metadata": {**metadata, **answer.details, RECORD: answer.record},
        "usage_metadata": _usage_of(answer.usage) if answer.usage else None,
    }


def _usage_of(usage: Usage) -> UsageMetadata:
    counts = {
        "input_tokens": usage.input_tokens or 0,
        "output_tokens": usage.output_tokens or 0,
        "total_tokens": usage.total_tokens,
        "input_token_details": present(cache_read=usage.cache_read_tokens, cache_creation=usage.cache_write_tokens),
        "output_token_details": present(reasoning=usage.reasoning_tokens),
    }
    return cast(UsageMetadata, counts)


class Chunks:
    """Makes one hop's chunks, such that they add up to its answer."""

    def __init__(self, *, plain: bool) -> None:
        self._plain = plain
        """Text that opens the message is a string rather than a block, as most readers of `content` expect."""
        self._indices: dict[str, int] = {}
        self._streamed: dict[str, list[str]] = {}
        self._sent: list[ChatGenerationChunk] = []

    def delta(self, delta: Delta) -> ChatGenerationChunk:
        self._streamed.setdefault(delta.block, []).append(delta.text)
        return self._chunk(delta.block, {"type": delta.kind, delta.kind: delta.text})

    def ending(self, answer: HopAnswer, model: Provider) -> Iterator[ChatGenerationChunk]:
        blocks = _blocks(answer)
        if all(key in blocks and _text(blocks[key]) == "".join(texts) for key, texts in self._streamed.items()):
            yield from self._rest(blocks)
        else:
            yield from self._correction(blocks)
        calls = [
            # LangChain would repair broken arguments. It gives up at a bracket that closes nothing.
            tool_call_chunk(
                name=call.name,
                args=f"]{call.end.text}" if call.fault else call.arguments,
                id=call.id,
                index=self._index(call.end.block),
            )
            for call in answer.calls
        ]
        if calls:
            yield ChatGenerationChunk(message=AIMessageChunk(content="", tool_call_chunks=calls))
        yield ChatGenerationChunk(message=AIMessageChunk(content="", chunk_position="last", **_facts(answer, model)))

    def _rest(self, blocks: dict[str, Json]) -> Iterator[ChatGenerationChunk]:
        for key, block in blocks.items():
            if key not in self._streamed:
                yield self._chunk(key, block)
            elif "extras" in block:
                yield self._chunk(key, {**block, block["type"]: ""})

    def _correction(self, blocks: dict[str, Json]) -> Iterator[ChatGenerationChunk]:
        """Take back what was streamed. Chunks can only add, so each way to sum them needs its own cure."""
        # The event protocol starts a block afresh when its type changes.
        resets: list[Any] = [{"type": "non_standard", "value": {}, "index": index} for index in self._indices.values()]
        self._sent.append(ChatGenerationChunk(message=AIMessageChunk(content=resets)))
        yield self._sent[-1]
        # LangChain sums the generations that it has kept only once the stream is over.
        for sent in self._sent:
            sent.message = AIMessageChunk(content="", id=sent.message.id)
        # A reader who sums as they go adds this chunk from the right.
        content: list[Any] = [{**block, "index": self._index(key)} for key, block in blocks.items()]
        yield ChatGenerationChunk(message=_Correction(content=content))

    def _index(self, key: str) -> int:
        return self._indices.setdefault(key, len(self._indices))

    def _chunk(self, key: str, block: Json) -> ChatGenerationChunk:
        index = self._index(key)
        is_plain = self._plain and index == 0 and block["type"] == "text" and "extras" not in block
        is_plain = is_plain and len(self._indices) == 1
        message = AIMessageChunk(content=block["text"] if is_plain else [{**block, "index": index}])
        self._sent.append(ChatGenerationChunk(message=message))
        return self._sent[-1]


def _text(block: Json) -> Any:
    return block.get(block["type"])


class _Correction(AIMessageChunk):
    """A chunk whose content replaces that of the chunks before it."""

    def __radd__(self, earlier: AIMessageChunk) -> AIMessageChunk:
        return add_ai_message_chunks(earlier.model_copy(update={"content": ""}), self)
