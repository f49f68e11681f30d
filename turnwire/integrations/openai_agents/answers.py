"""An answer, as the SDK's items or its events."""

import time
from collections.abc import Iterator
from itertools import count
from typing import Any

from agents.exceptions import ModelBehaviorError
from agents.models.fake_id import FAKE_RESPONSES_ID
from agents.usage import Usage
from openai.types import responses as api
from openai.types.responses.response_usage import InputTokensDetails, OutputTokensDetails

from turnwire.adapters.building.request import present
from turnwire.blocks import events
from turnwire.blocks.events import Json, ReasoningEnd, RefusalEnd, TextEnd, ToolCallEnd, ToolResult
from turnwire.integrations.bridge.answer import RECORD, HopAnswer, Kept, OfferedCall
from turnwire.integrations.bridge.content import file_in
from turnwire.integrations.bridge.hop import Delta, ProviderRun


def items_of(answer: HopAnswer, model: str) -> dict[str, Any]:
    """The output items by the key that each streams under: a message for its text, or else a block."""
    items: dict[str, Any] = {}
    is_openai = answer.dialect == "openai-responses"
    for block in answer.content():
        match block:
            case ReasoningEnd():
                items[block.block] = _reasoning([{"type": "summary_text", "text": block.text}] if block.text else [])
            case TextEnd() | RefusalEnd():
                message = items.setdefault(answer.homes[block.block], _message())
                message.content.append(_cited(block, answer) if isinstance(block, TextEnd) else _refusal(block.text))
            case ToolCallEnd(native=dict(item)) if is_openai:
                items[block.block] = _own_item(item)
                if (result := answer.results.get(block.block)) and result.native:
                    items[f"{block.block} result"] = _own_item(result.native)
            case Kept(_, item) | ToolResult(native=dict(item)) if is_openai:
                items[str(id(item))] = _own_item(item)
            case Kept(key, data) if (media := file_in(data)) and media["type"] == "image":
                drawn = {"id": FAKE_RESPONSES_ID, "status": "completed", "result": media["data"]}
                items[key] = _own_item({"type": "image_generation_call", **drawn})
    if answer.refused and not any(block.kind == "refusal" for block in answer.blocks):
        items["refusal"] = _message(_refusal(answer.why_refused))
    for call in answer.calls:
        items[call.end.block] = _call_item(call, is_openai=is_openai)
    if answer.stop == "length" and all(item.type == "reasoning" for item in items.values()):
        raise ModelBehaviorError("The output limit was reached before any answer. Raise the max_tokens setting.")
    if answer.stop == "length" and is_openai and not answer.calls:  # As the SDK's own model for this API does.
        raise ModelBehaviorError("The output limit cut off the answer. Raise the max_tokens setting.")
    record = {**answer.details, RECORD: answer.record}
    for item in items.values():
        item.provider_data = {"model": model}  # It tells OpenAI's own model not to send the item as one of its own.
        if item.type == "message":
            item.status = "incomplete" if answer.stop == "length" else "completed"
    # The SDK's filters drop reasoning and tools' items, so a message or a function's call holds the record if it can.
    ranked = sorted(items.values(), key=lambda item: item.type not in ("message", "function_call"))
    if holder := next((item for item in ranked if item.type != "reasoning"), None):
        holder.provider_data |= record
    return items


def _call_item(call: OfferedCall, *, is_openai: bool) -> Any:
    native = (is_openai and call.end.native) or {}
    kind = native.get("type", "function_call")
    if call.fault and (kind == "function_call" or call.end.status == "cut"):
        raise ModelBehaviorError(call.fault)
    if kind == "function_call":
        return _function_call(call.id, call.name, call.arguments, **present(namespace=native.get("namespace")))
    custom = {"name": call.name, "input": call.end.text} if kind == "custom_tool_call" else {}
    return _own_item({**native, **custom, "call_id": call.id})


def _function_call(id: str, name: str, arguments: str, **fields: Any) -> api.ResponseFunctionToolCall:
    return api.ResponseFunctionToolCall(
        type="function_call", id=FAKE_RESPONSES_ID, call_id=id, name=name, arguments=arguments, **fields
    )


def _own_item(item: Json) -> Any:
    """One of OpenAI's items, built as its client builds them: without checks, since servers add to their shapes."""
    return api.Response.construct(output=[item]).output[0]


def _cited(block: TextEnd, answer: HopAnswer) -> api.ResponseOutputText:
    logprobs = answer.logprobs if (answer.dialect or "").startswith("openai") else None
    annotations: list[Any] = (answer.dialect == "openai-responses" and block.citations) or [
        {"type": "url_citation", "url": source.url, "title": source.title or "", "start_index": start, "end_index": end}
        for cited in answer.citations(block)
        for start, end in [cited.span or (0, 0)]
        for source in cited.sources
        if source.url
    ]
    if not (annotations or logprobs):
        return _text(block.text)
    tokens = logprobs and [{**token, "bytes": token.get("bytes") or []} for token in logprobs]  # Chat has null there.
    fields = present(annotations=annotations, logprobs=tokens)
    return api.ResponseOutputText.construct(type="output_text", text=block.text, **fields)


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

    def __init__(self, model: str, dialect: str) -> None:
        self._shows_runs = dialect == "openai-responses"  # The SDK has items for no other provider's tools.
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
        if delta.call:
            yield self._added(key, _function_call(*delta.call, ""))
            return
        if key not in self._indices:
            yield self._added(key, _message() if delta.kind == "text" else _reasoning([]))
        place = {"item_id": FAKE_RESPONSES_ID, "output_index": self._indices[key]}
        if delta.kind == "tool_call":
            arguments = api.ResponseFunctionCallArgumentsDeltaEvent
            yield self._event(arguments, "function_call_arguments.delta", delta=delta.text, **place)
            return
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

    def provider_run(self, run: ProviderRun) -> Iterator[Any]:
        if self._shows_runs and run.call.native and run.call.block not in self._indices:
            yield self._added(run.call.block, _own_item(run.call.native))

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
        is_checked = "delta" in fields  # That is the faster way, but OpenAI's own items may not pass.
        make = kind if is_checked else kind.construct
        return make(type=f"response.{name}", sequence_number=next(self._numbers), **fields)

    def _response(self, id: str, **fields: Any) -> api.Response:
        fixed: Any = {"object": "response", "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
        return api.Response.construct(id=id, created_at=self._began, model=self._model, **fixed, **fields)
