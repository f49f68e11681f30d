"""pydantic-ai's messages, to and from ours."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal

from pydantic_ai import messages as ai
from pydantic_ai.exceptions import ContentFilterError, IncompleteToolCall, UserError
from pydantic_ai.usage import RequestUsage

from turnwire.adapters.building.request import present, text_part
from turnwire.blocks.events import Json, ReasoningEnd, TextEnd, ToolCallEnd, Usage
from turnwire.blocks.media import file, image
from turnwire.blocks.messages import Message
from turnwire.integrations.bridge.history import call_part, recalled, result_message, said
from turnwire.integrations.bridge.hop import RECORD, HopAnswer, signature_of

_FINISH_REASONS: dict[str | None, ai.FinishReason] = {
    "end": "stop",
    "tool_use": "tool_call",
    "length": "length",
    "refusal": "content_filter",
    "filtered": "content_filter",
}


def history_of(messages: Sequence[ai.ModelMessage]) -> list[Message]:
    history: list[Message] = []
    for message in messages:
        if isinstance(message, ai.ModelResponse):
            texts = [part.content for part in message.parts if isinstance(part, ai.TextPart)]
            calls = [call_part(call.tool_call_id, call.tool_name, call.args) for call in message.tool_calls]
            history += recalled((message.provider_details or {}).get(RECORD), texts, calls)
        else:
            history += map(_message_of, message.parts)
    return history


def has_cache_point(messages: Sequence[ai.ModelMessage]) -> bool:
    prompts = (part.content for message in messages for part in message.parts if isinstance(part, ai.UserPromptPart))
    return any(isinstance(item, ai.CachePoint) for prompt in prompts if not isinstance(prompt, str) for item in prompt)


def without_provider_runs(message: ai.ModelMessage) -> ai.ModelMessage:
    """pydantic-ai would rewrite another provider's own calls as ordinary ones, beside those in the record."""
    if not (isinstance(message, ai.ModelResponse) and RECORD in (message.provider_details or {})):
        return message
    kept = [part for part in message.parts if not isinstance(part, (ai.NativeToolCallPart, ai.NativeToolReturnPart))]
    return message if len(kept) == len(message.parts) else replace(message, parts=kept)


def _message_of(part: ai.ModelRequestPart) -> Message:
    match part:
        case ai.SystemPromptPart():
            return said("system", [text_part(part.content)])
        case ai.UserPromptPart():
            return said("user", _content([part.content] if isinstance(part.content, str) else part.content))
        case ai.ToolReturnPart():
            content = _content([part.model_response_str(wrap_if_error=False), *part.files])
            return result_message(part.tool_call_id, content, is_error=part.outcome in ai.ERROR_OUTCOMES)
    raise UserError(f"turnwire cannot send a {type(part).__name__}.")


def _content(items: Sequence[ai.UserContent]) -> list[Json]:
    parts: list[Json] = []
    for item in items:
        if not isinstance(item, ai.CachePoint):
            parts.append(_part_of(item))
        elif parts:
            parts[-1]["cache"] = item.ttl
    return parts


def _part_of(item: ai.UserContent) -> Json:
    match item:
        case str(text) | ai.TextContent(content=text):
            return text_part(text)
        case ai.BinaryContent():
            return dict((image if item.is_image else file)(item.data, media_type=item.media_type))
        case ai.UploadedFile():
            kind = "image" if item.media_type.startswith("image/") else "file"
            return {
                "type": kind,
                "url" if "://" in item.file_id else "file_id": item.file_id,
                "media_type": item.media_type,
            }
        case ai.ImageUrl():
            return {"type": "image", "url": item.url}
        case ai.FileUrl():
            return {"type": "file", "url": item.url, "media_type": item.media_type}
    raise UserError(f"turnwire cannot send a {type(item).__name__}. Pass the file's bytes or its URL.")


def keyed_parts(answer: HopAnswer, system: str) -> Iterator[tuple[str, ai.ModelResponsePart]]:
    """Each part, after the key that it streams under."""
    if answer.is_structured and answer.refused and any(block.kind == "text" and block.text for block in answer.blocks):
        # pydantic-ai looks at the finish reason only when there is no text, and would take this for the output.
        raise ContentFilterError(f"The provider stopped the answer: {answer.native_stop or answer.stop}.")
    for block in answer.blocks:
        match block:
            case TextEnd() if block.text:
                details = {"citations": block.citations} if block.citations else None
                yield block.block, ai.TextPart(block.text, provider_name=system, provider_details=details)
            case ReasoningEnd():
                yield block.block, ai.ThinkingPart(block.text, signature=signature_of(block), provider_name=system)
            case ToolCallEnd():
                yield from _provider_run(block, answer, system)
    for call in answer.calls:
        if call.end.status == "cut":
            raise IncompleteToolCall(f"{call.fault} Raise the max_tokens setting.")
        # pydantic-ai asks the model to correct what it cannot parse. The prefix keeps it from repairing that instead.
        arguments = f"INVALID JSON: {call.arguments}" if call.fault else call.arguments
        yield call.end.block, ai.ToolCallPart(call.name, arguments, call.id)


def _provider_run(call: ToolCallEnd, answer: HopAnswer, system: str) -> Iterator[tuple[str, ai.ModelResponsePart]]:
    name, id = call.name or "", call.id or call.block
    arguments = call.input if isinstance(call.input, dict) else call.text
    yield call.block, ai.NativeToolCallPart(name, arguments, id, provider_name=system)
    if result := answer.results.get(call.block):
        part = ai.NativeToolReturnPart(
            name, result.text, id, provider_name=system, outcome="failed" if result.is_error else "success"
        )
        yield f"{call.block} result", part


def response_of(answer: HopAnswer, model: str, system: str) -> ai.ModelResponse:
    refusal = "".join(block.text for block in answer.blocks if block.kind == "refusal")
    details = answer.details | present(finish_reason=answer.native_stop, refusal=refusal or None)
    return ai.ModelResponse(
        [part for _, part in keyed_parts(answer, system)],
        usage=_usage_of(answer.usage, answer.cost_usd),
        model_name=answer.model or model,
        provider_name=system,
        provider_response_id=answer.native_id,
        provider_details={**details, RECORD: answer.record},
        finish_reason="content_filter" if refusal else _FINISH_REASONS.get(answer.stop),
    )


def _usage_of(usage: Usage | None, cost_usd: float | None) -> RequestUsage:
    if usage is None:
        return RequestUsage(unmeasured_requests=1)
    return RequestUsage(
        input_tokens=usage.input_tokens or 0,
        output_tokens=usage.output_tokens or 0,
        output_reasoning_tokens=usage.reasoning_tokens or 0,
        cache_read_tokens=usage.cache_read_tokens or 0,
        cache_write_tokens=usage.cache_write_tokens or 0,
        details=present(reasoning_tokens=usage.reasoning_tokens),
        cost=None if cost_usd is None else Decimal(repr(cost_usd)),
    )
