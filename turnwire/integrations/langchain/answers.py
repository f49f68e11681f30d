"""An answer, as LangChain's message or its chunks."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, cast

from langchain_core.messages import AIMessage, AIMessageChunk, UsageMetadata
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.messages.tool import invalid_tool_call, tool_call, tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.utils.json import parse_partial_json
from msgspec.structs import replace

from turnwire.adapters.building.request import present
from turnwire.adapters.provider import Provider
from turnwire.blocks.events import Json, ReasoningEnd, RefusalEnd, TextEnd, ToolCallEnd, ToolResult, Usage
from turnwire.blocks.jsontext import dumps, encodable
from turnwire.integrations.bridge.answer import RECORD, HopAnswer, Kept, OfferedCall, signature_of, takes_plain_text
from turnwire.integrations.bridge.content import audio_tokens, file_in, files_from
from turnwire.integrations.bridge.hop import Batch, Delta

_FINISH_REASONS = {"end": "stop", "tool_use": "tool_calls", "refusal": "content_filter", "filtered": "content_filter"}
_NORMALIZED = _FINISH_REASONS | {"tool_use": "tool_call", "length": "length", "refusal": "refusal"}


def message_of(answer: HopAnswer, model: Provider) -> AIMessage:
    blocks: list[Any] = list(_blocks(answer).values())
    calls = _calls(answer)
    is_plain = len(blocks) < 2 and all(block.keys() == {"type", "text"} for block in blocks)
    return AIMessage(
        content="".join(block["text"] for block in blocks) if is_plain else blocks,
        tool_calls=[
            tool_call(name=call.name, args=encodable(call.end.input or {}), id=call.id)
            for call in calls
            if not call.fault
        ],
        invalid_tool_calls=[
            invalid_tool_call(name=call.name, args=call.end.text, id=call.id, error=call.fault)
            for call in calls
            if call.fault
        ],
        **_facts(answer, model),
    )


def _calls(answer: HopAnswer) -> list[OfferedCall]:
    """OpenAI's custom tools take plain text, which LangChain passes as a tool's one argument."""
    return [
        call._replace(end=replace(call.end, input={"__arg1": call.end.text}, text=dumps({"__arg1": call.end.text})))
        if takes_plain_text(call.end.native)
        else call
        for call in answer.calls
    ]


def _blocks(answer: HopAnswer) -> dict[str, Json]:
    """The standard content blocks, by the key that each streams under."""
    blocks: dict[str, Json] = {}
    for block in answer.content():
        match block:
            case TextEnd():
                extras = {"citations": block.citations} if block.citations else None
                annotations = list(_annotations(block, answer)) or None
                blocks[block.block] = present(type="text", text=block.text, annotations=annotations, extras=extras)
            case ReasoningEnd():
                extras = present(signature=signature_of(block)) or None
                blocks[block.block] = present(type="reasoning", reasoning=block.text, extras=extras)
            case ToolCallEnd():
                blocks |= _provider_run(block, answer.results.get(block.block))
            case ToolResult():
                blocks[f"{block.id} result"] = _result(block.id, block)
            case Kept(key, data):
                blocks[key] = _file(media) if (media := file_in(data)) else {"type": "non_standard", "value": data}
            case RefusalEnd():
                blocks[block.block] = {"type": "refusal", "refusal": block.text}
    return blocks


def _provider_run(call: ToolCallEnd, result: ToolResult | None) -> dict[str, Json]:
    id, arguments = call.id or call.block, call.input if isinstance(call.input, dict) else {"input": call.text}
    blocks = {call.block: {"type": "server_tool_call", "id": id, "name": call.name, "args": arguments}}
    blocks |= {f"{call.block} result": _result(id, result)} if result else {}
    return blocks | {f"{call.block} {place}": _file(media) for place, media in enumerate(files_from(call, result))}


def _annotations(block: TextEnd, answer: HopAnswer) -> Iterator[Json]:
    for cited in answer.citations(block):
        start, end = cited.span or (None, None)
        for url, title, excerpt, document in cited.sources:
            facts = present(url=url, title=title, cited_text=excerpt, start_index=start, end_index=end)
            yield {"type": "citation", **facts, **present(extras=document and {"file_id": document})}


def _result(id: str | None, result: ToolResult) -> Json:
    outcome = {"status": "error" if result.is_error else "success", "output": result.text}
    return {"type": "server_tool_result", "tool_call_id": id, **outcome}


def _file(media: Json) -> Json:
    return {"type": media["type"], "base64": media["data"], "mime_type": media["media_type"]}


def _facts(answer: HopAnswer, model: Provider) -> Json:
    stop, usage, refusal = answer.stop or "end", answer.usage and answer.usage.native, answer.refusal
    metadata = present(
        id=answer.native_id,
        model_name=answer.model or model.model,
        finish_reason=_FINISH_REASONS.get(stop, stop),
        normalized_finish_reason="refusal" if refusal else _NORMALIZED.get(stop, "other"),
        finish_state="complete",  # A pause has been continued.
        model=answer.model or model.model,
        stop_reason=answer.native_stop if answer.dialect == "anthropic" else None,
        stop_sequence=answer.native.get("stop_sequence"),
        stop_details=answer.native.get("stop_details"),
        token_usage=usage if answer.dialect == "openai-chat" else None,
        container=answer.native.get("container"),
        grounding_metadata=answer.native.get("groundingMetadata"),
        usage=usage,
    )
    # The native id is not the message's own: LangGraph overwrites a message whose id repeats, and native ids do.
    return {
        "response_metadata": {**metadata, **answer.details, RECORD: answer.record},
        "additional_kwargs": present(refusal=refusal or None),
        "usage_metadata": _usage_of(answer.usage, answer.counts) if answer.usage else None,
    }


def _usage_of(usage: Usage, fine: Counter[str]) -> UsageMetadata:
    counts = {
        "input_tokens": usage.input_tokens or 0,
        "output_tokens": usage.output_tokens or 0,
        "total_tokens": usage.total_tokens,
        "input_token_details": present(
            cache_read=usage.cache_read_tokens,
            cache_creation=usage.cache_write_tokens,
            ephemeral_1h_input_tokens=fine.get("cache_creation.ephemeral_1h_input_tokens"),
            audio=audio_tokens(fine, "input"),
        ),
        "output_token_details": present(reasoning=usage.reasoning_tokens, audio=audio_tokens(fine, "output")),
    }
    return cast(UsageMetadata, counts)


class Chunks:
    """Makes one hop's chunks, such that they add up to its answer."""

    def __init__(self, *, plain: bool) -> None:
        self._plain = plain
        """Text that opens the message is a string rather than a block, as most readers of `content` expect."""
        self._indices: dict[str, int] = {}
        self._streamed: dict[str, list[str]] = {}
        self._calls: dict[str, tuple[str, list[str]]] = {}  # The name and the arguments so far, by block.
        self._sent: list[ChatGenerationChunk] = []

    def batch(self, batch: Batch) -> Iterator[ChatGenerationChunk]:
        for each in batch:
            if isinstance(each, Delta):
                yield self._delta(each)
                continue
            for key, block in _provider_run(*each).items():
                if key not in self._streamed:
                    self._streamed[key] = []
                    yield self._chunk(key, block)

    def _delta(self, delta: Delta) -> ChatGenerationChunk:
        if delta.kind != "tool_call":
            self._streamed.setdefault(delta.block, []).append(delta.text)
            return self._chunk(delta.block, {"type": delta.kind, delta.kind: delta.text})
        id, name = delta.call or (None, None)
        self._calls.setdefault(delta.block, (name or "", []))[1].append(delta.text)
        return self._call_chunk(delta.block, delta.text, id, name)

    def ending(self, answer: HopAnswer, model: Provider) -> Iterator[ChatGenerationChunk]:
        blocks, calls = _blocks(answer), {call.end.block: call for call in _calls(answer)}
        is_right = all(key in blocks and _text(blocks[key]) == "".join(texts) for key, texts in self._streamed.items())
        for key, (name, pieces) in self._calls.items():
            call, sent = calls.get(key), "".join(pieces)
            is_same = call is not None and call.name == name and (call.fault or call.arguments.startswith(sent))
            is_right = is_right and bool(is_same)
            if not (call and is_same) or call.fault:
                yield self._call_chunk(key, _spoiler(sent) + (call.end.text if call and not sent else ""))
            elif rest := call.arguments[len(sent) :]:
                yield self._call_chunk(key, rest)
        yield from self._rest(blocks) if is_right else self._correction(blocks)
        yield from (self._whole_call(call) for key, call in calls.items() if not (is_right and key in self._calls))
        yield ChatGenerationChunk(message=AIMessageChunk(content="", chunk_position="last", **_facts(answer, model)))

    def _whole_call(self, call: OfferedCall) -> ChatGenerationChunk:
        arguments = _spoiler("") + call.end.text if call.fault else call.arguments
        return self._call_chunk(f"{call.end.block} whole", arguments, call.id, call.name)

    def _call_chunk(self, key: str, text: str, id: str | None = None, name: str | None = None) -> ChatGenerationChunk:
        piece = tool_call_chunk(name=name, args=text, id=id, index=self._index(key))
        self._sent.append(ChatGenerationChunk(message=AIMessageChunk(content="", tool_call_chunks=[piece])))
        return self._sent[-1]

    def _rest(self, blocks: dict[str, Json]) -> Iterator[ChatGenerationChunk]:
        for key, block in blocks.items():
            if key not in self._streamed:
                yield self._chunk(key, block)
            elif not _is_bare(block):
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
        is_plain = self._plain and index == 0 and block["type"] == "text" and _is_bare(block)
        is_plain = is_plain and len(self._indices) == 1
        message = AIMessageChunk(content=block["text"] if is_plain else [{**block, "index": index}])
        self._sent.append(ChatGenerationChunk(message=message))
        return self._sent[-1]


def _spoiler(arguments: str) -> str:
    """What to add to a call's arguments, so that LangChain cannot repair them. It gives up at a stray bracket."""
    for ending in ("]", "}", ' "]'):  # The last two leave a string first.
        with suppress(ValueError):
            if parse_partial_json(arguments + ending) is None:
                return ending
    return ' "}'


def _is_bare(block: Json) -> bool:
    return "extras" not in block and "annotations" not in block


def _text(block: Json) -> Any:
    return block.get(block["type"], "")


class _Correction(AIMessageChunk):
    """A chunk whose content replaces the content and the calls of the chunks before it."""

    def __radd__(self, earlier: AIMessageChunk) -> AIMessageChunk:
        return add_ai_message_chunks(earlier.model_copy(update={"content": "", "tool_call_chunks": []}), self)
