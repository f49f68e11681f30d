"""The SDK's items and events, to and from ours."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from agents.exceptions import ModelBehaviorError, UserError
from agents.models.fake_id import FAKE_RESPONSES_ID
from agents.usage import Usage
from openai.types import responses as api
from openai.types.responses.response_usage import InputTokensDetails, OutputTokensDetails

from turnwire.adapters.building.request import present, text_part
from turnwire.blocks import events
from turnwire.blocks.events import Json
from turnwire.blocks.media import from_url
from turnwire.blocks.messages import Message
from turnwire.integrations.bridge.history import call_part, recalled, result_message, said
from turnwire.integrations.bridge.hop import RECORD, Delta, HopAnswer


@dataclass(slots=True)
class _Assistant:
    """A run of items that make one assistant message."""

    record: Json | None
    texts: list[str] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)

    def add(self, item: Json) -> None:
        if item.get("type") == "function_call":
            self.calls.append(call_part(item["call_id"], item["name"], item["arguments"]))
        elif isinstance(item["content"], str):
            self.texts.append(item["content"])
        else:
            self.texts += [part["text"] for part in item["content"] if "text" in part]


def history_of(input: str | Iterable[Any]) -> list[Message]:
    entries: list[_Assistant | Message] = []
    items: Iterable[Any] = [{"role": "user", "content": input}] if isinstance(input, str) else input
    for given in items:
        item = given if isinstance(given, dict) else given.model_dump(exclude_unset=True)
        if item.get("type") == "function_call" or item.get("role") == "assistant":
            record, last = (item.get("provider_data") or {}).get(RECORD), entries[-1] if entries else None
            if record or not isinstance(last, _Assistant):
                entries.append(last := _Assistant(record))
            last.add(item)
        elif item.get("type") != "reasoning":  # Ours is in the record, and another model's is of no use.
            entries.append(_message_of(item))
    history: list[Message] = []
    for entry in entries:
        history += recalled(entry.record, entry.texts, entry.calls) if isinstance(entry, _Assistant) else [entry]
    return history


def _message_of(item: Json) -> Message:
    match item:
        case {"type": "function_call_output"}:
            return result_message(item["call_id"], _parts(item["output"]))
        case {"role": "user" | "system" | "developer" as role}:
            return said("user" if role == "user" else "system", _parts(item["content"]))
    raise UserError(f"turnwire cannot send an item of type {item.get('type')!r}, which only OpenAI's own model reads.")


def _parts(content: str | list[Json]) -> list[Json]:
    return [text_part(content)] if isinstance(content, str) else [_part_of(part) for part in content]


def _part_of(part: Json) -> Json:
    match part:
        case {"text": str(text)}:
            return text_part(text)
        case {"image_url": str(url)}:
            return dict(from_url("image", url))
        case {"file_url": str(url)} | {"file_data": str(url)}:
            url = url if ":" in url else f"data:application/pdf;base64,{url}"
            return {**from_url("file", url), **present(name=part.get("filename"))}
    raise UserError(f"This {part.get('type')!r} part holds no text, URL or data that turnwire could send.")


def items_of(answer: HopAnswer, model: str) -> dict[str, Any]:
    """The output items by the key that each streams under: a message for its text, or else a block."""
    items: dict[str, Any] = {}
    for block in answer.blocks:
        if block.kind == "reasoning":
            items[block.block] = _reasoning([{"type": "summary_text", "text": block.text}] if block.text else [])
        elif block.kind != "tool_call":
            message = items.setdefault(answer.homes[block.block], _message())
            message.content.append(_text(block.text) if block.kind == "text" else _refusal(block.text))
    if answer.refused and not any(block.kind == "refusal" for block in answer.blocks):
        items["refusal"] = _message(_refusal(f"The provider stopped the answer: {answer.native_stop or answer.stop}."))
    for call in answer.calls:
        if call.fault:
            raise ModelBehaviorError(call.fault)
        items[call.end.block] = api.ResponseFunctionToolCall(
            type="function_call", id=FAKE_RESPONSES_ID, call_id=call.id, name=call.name, arguments=call.arguments
        )
    if answer.stop == "length" and all(item.type == "reasoning" for item in items.values()):
        raise ModelBehaviorError("The output limit was reached before any answer. Raise the max_tokens setting.")
    record = {**answer.details, RECORD: answer.record}
    for item in items.values():
        item.provider_data = {"model": model}  # It tells OpenAI's own model not to send the item as one of its own.
        if item.type == "message":
            item.status = "incomplete" if answer.stop == "length" else "completed"
        if item.type != "reasoning":  # The SDK's filters drop reasoning, so the first other item holds the record.
            item.provider_data |= record
            record = {}
    return items


def usage_of(answer: HopAnswer) -> Usage:
    usage = answer.usage or events.Usage()
    return Usage(
        requests=1,
        input_tokens=usage.input_tokens or 0,
        output_tokens=usage.output_tokens or 0,
        total_tokens=usage.total_tokens,
        input_tokens_details=InputTokensDetails(
            cached_tokens=usage.cache_read_tokens or 0, cache_write_tokens=usage.cache_write_tokens or 0
        ),
        output_tokens_details=OutputTokensDetails(reasoning_tokens=usage.reasoning_tokens or 0),
    )


def _message(*content: Any) -> api.ResponseOutputMessage:
    return api.ResponseOutputMessage(
        type="message", id=FAKE_RESPONSES_ID, role="assistant", status="in_progress", content=list(content)
    )


def _reasoning(summary: list[Any]) -> api.ResponseReasoningItem:
    return api.ResponseReasoningItem(type="reasoning", id=FAKE_RESPONSES_ID, summary=summary)


def _text(text: str) -> api.ResponseOutputText:
    return api.ResponseOutputText(type="output_text", text=text, annotations=[])


def _refusal(text: str) -> api.ResponseOutputRefusal:
    return api.ResponseOutputRefusal(type="refusal", refusal=text)


class StreamEvents:
    """Makes one hop's events. The SDK reads its result from the last alone, so that has the last word."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._began = time.time()
        self._numbers = count()
        self._indices: dict[str, int] = {}
        self._contents: dict[str, dict[str, int]] = {}
        """Where each block of a message is in its content."""

    def created(self) -> Any:
        response = self._response(FAKE_RESPONSES_ID, status="in_progress", output=[])
        return self._event(api.ResponseCreatedEvent, "created", response=response)

    def delta(self, delta: Delta) -> Iterator[Any]:
        key = delta.message if delta.kind == "text" else delta.block
        if key not in self._indices:
            yield self._added(key, _message() if delta.kind == "text" else _reasoning([]))
        place = {"item_id": FAKE_RESPONSES_ID, "output_index": self._indices[key]}
        if delta.kind == "reasoning":
            kind = api.ResponseReasoningSummaryTextDeltaEvent
            yield self._event(kind, "reasoning_summary_text.delta", summary_index=0, delta=delta.text, **place)
            return
        contents = self._contents.setdefault(key, {})
        is_new = delta.block not in contents
        place["content_index"] = contents.setdefault(delta.block, len(contents))
        if is_new:
            yield self._event(api.ResponseContentPartAddedEvent, "content_part.added", part=_text(""), **place)
        yield self._event(api.ResponseTextDeltaEvent, "output_text.delta", delta=delta.text, logprobs=[], **place)

    def ending(self, answer: HopAnswer) -> Iterator[Any]:
        items = items_of(answer, self._model)
        for key, item in items.items():
            if key not in self._indices:
                yield self._added(key, item)
            index = self._indices[key]
            for content_index, part in enumerate(item.content if key in self._contents else ()):
                place = {"item_id": FAKE_RESPONSES_ID, "output_index": index, "content_index": content_index}
                yield self._event(api.ResponseContentPartDoneEvent, "content_part.done", part=part, **place)
            yield self._event(api.ResponseOutputItemDoneEvent, "output_item.done", item=item, output_index=index)
        usage = api.ResponseUsage.model_validate(usage_of(answer), from_attributes=True)
        id = answer.native_id or FAKE_RESPONSES_ID
        response = self._response(id, status="completed", output=list(items.values()), usage=usage)
        yield self._event(api.ResponseCompletedEvent, "completed", response=response)

    def _added(self, key: str, item: Any) -> Any:
        self._indices[key] = index = len(self._indices)
        return self._event(api.ResponseOutputItemAddedEvent, "output_item.added", item=item, output_index=index)

    def _event(self, kind: Any, name: str, **fields: Any) -> Any:
        return kind(type=f"response.{name}", sequence_number=next(self._numbers), **fields)

    def _response(self, id: str, **fields: Any) -> api.Response:
        fixed: Any = {"object": "response", "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
        return api.Response(id=id, created_at=self._began, model=self._model, **fixed, **fields)
