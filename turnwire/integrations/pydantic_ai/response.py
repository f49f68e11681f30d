"""An answer, as pydantic-ai's response."""

from base64 import b64decode
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.alias_generators import to_snake
from pydantic_ai import messages as ai
from pydantic_ai.exceptions import ContentFilterError, IncompleteToolCall
from pydantic_ai.usage import RequestUsage

from turnwire.adapters.building.request import present
from turnwire.adapters.provider import Provider
from turnwire.blocks.events import Json, ReasoningEnd, TextEnd, ToolCallEnd, ToolResult
from turnwire.integrations.bridge.answer import RECORD, HopAnswer, Kept, signature_of
from turnwire.integrations.bridge.content import Citation, audio_tokens, file_in, files_from
from turnwire.integrations.bridge.hop import FrameworkHop

Keyed = Iterator[tuple[str, ai.ModelResponsePart]]
_FINISH_REASONS: dict[str | None, ai.FinishReason] = {
    "end": "stop",
    "tool_use": "tool_call",
    "length": "length",
    "refusal": "content_filter",
    "filtered": "content_filter",
}
_TOOL_NAMES = {
    **dict.fromkeys(("bash_code_execution", "text_editor_code_execution", "code_interpreter_call"), "code_execution"),
    **dict.fromkeys(("web_search_call", "GOOGLE_SEARCH_WEB"), "web_search"),
    **dict.fromkeys(("file_search_call", "FILE_SEARCH"), "file_search"),
    "mcp": "mcp_server",
    "URL_CONTEXT": "web_fetch",
    "image_generation_call": "image_generation",
}
"""pydantic-ai calls each native tool by one name, whoever runs it."""
_RESULT_FIELDS = ("status", "results", "output", "error", "background", "quality", "size", "revised_prompt")
_TOTALS = ("input_tokens", "output_tokens", "prompt_tokens", "completion_tokens", "total_tokens")
_TIME = TypeAdapter(datetime)


def response_of(answer: HopAnswer, hop: FrameworkHop) -> ai.ModelResponse:
    model, request, native, refusal = hop.provider, hop.request, answer.native, answer.refusal
    why = native.get("stop_details") or {}
    details = answer.details | present(
        finish_reason=answer.native_stop,
        refusal=refusal or why.get("explanation"),
        refusal_category=why.get("category"),
        block_reason=(native.get("promptFeedback") or {}).get("blockReason"),
        container_id=(native.get("container") or {}).get("id"),
        conversation_id=(request.extra_body or {}).get("conversation"),
        traffic_type=((answer.usage and answer.usage.native) or {}).get("trafficType"),
    )
    if created := details.pop("created", None):
        with suppress(ValidationError):  # A reply is worth more than its date.
            details["timestamp"] = _TIME.validate_python(created)
    return ai.ModelResponse(
        [part for _, part in keyed_parts(answer, model.name)],
        usage=_usage_of(answer),
        model_name=answer.model or model.model,
        provider_name=model.name,
        provider_url=url_of(model),
        provider_response_id=answer.native_id,
        provider_details={**details, RECORD: answer.record},
        finish_reason="content_filter" if refusal else _FINISH_REASONS.get(answer.stop),
    )


def url_of(model: Provider) -> str | None:
    """pydantic-ai finds its own prices by this. It is stored with each response, so it holds no password."""
    scheme, _, rest = (getattr(model, "base_url", None) or "").partition("://")
    return f"{scheme}://{rest.rpartition('@')[2]}" if rest else None


def keyed_parts(answer: HopAnswer, system: str) -> Keyed:
    """Each part, after the key that it streams under."""
    if answer.is_structured and answer.refused and any(block.kind == "text" and block.text for block in answer.blocks):
        # pydantic-ai looks at the finish reason only when there is no text, and would take this for the output.
        raise ContentFilterError(answer.why_refused)
    yield from _grounding(answer, system)
    for block in answer.content():
        match block:
            case TextEnd() if block.text:
                yield block.block, _text(block, answer, system)
            case ReasoningEnd():
                yield block.block, ai.ThinkingPart(block.text, signature=signature_of(block), provider_name=system)
            case ToolCallEnd():
                yield from provider_run(block, answer.results.get(block.block), answer.dialect, system)
            case Kept():
                yield from _kept(block, system)
            case ToolResult(block=str(left)):
                *_, returned = provider_run(answer.left_calls[left], block, answer.dialect, system)
                yield returned
            case ToolResult(id=str(id), native={"type": str(kind)}):
                name = kind.removesuffix("_tool_result")
                part = ai.NativeToolReturnPart(_TOOL_NAMES.get(name, name), _result(block), id, provider_name=system)
                yield f"{id} result", part
    for call in answer.calls:
        if call.end.status == "cut":
            raise IncompleteToolCall(f"{call.fault} Raise the max_tokens setting.")
        # pydantic-ai asks the model to correct what it cannot parse. The prefix keeps it from repairing that instead.
        arguments = f"INVALID JSON: {call.arguments}" if call.fault else call.arguments
        yield call.end.block, ai.ToolCallPart(call.name, arguments, call.id)


def _text(block: TextEnd, answer: HopAnswer, system: str) -> ai.TextPart:
    is_openai = (answer.dialect or "").startswith("openai")
    details = present(
        citations=block.citations or None,
        annotations=(is_openai and block.citations) or None,
        phase=(block.native or {}).get("phase"),
        logprobs=answer.native.get("logprobs"),
    )
    citations = [_citation(each) for each in answer.citations(block)]
    return ai.TextPart(block.text, provider_name=system, provider_details=details or None, citations=citations or None)


def _citation(cited: Citation) -> ai.Citation:
    sources: list[Any] = [
        ai.WebCitationSource(url, title=title, excerpts=[excerpt] if excerpt else [])
        if url
        else ai.DocumentCitationSource(document_id=document, title=title, excerpts=[excerpt] if excerpt else [])
        for url, title, excerpt, document in cited.sources
    ]
    anchor = ai.MarkerCitationAnchor if cited.is_marker else ai.ContentCitationAnchor
    return ai.Citation(sources, anchor=anchor(start=cited.span[0], end=cited.span[1]) if cited.span else None)


def _kept(block: Kept, system: str) -> Keyed:
    data = block.data
    if media := file_in(data):
        yield block.key, _file(media, system)
    elif data.get("type") == "compaction":
        facts: Json = {name: data.get(name) for name in ("id", "encrypted_content")}
        details = present(signature=data.get("signature")) or None
        yield block.key, ai.CompactionPart(data.get("content"), provider_name=system, provider_details=details, **facts)
    elif data.get("type") == "mcp_list_tools":
        listed = {"tools": data.get("tools"), "error": data.get("error")}
        name = f"mcp_server:{data.get('server_label')}"
        yield from _run(data.get("id") or block.key, name, {"action": "list_tools"}, listed, system)


def _file(media: Json, system: str) -> ai.FilePart:
    content = ai.BinaryContent(b64decode(media["data"]), media_type=media["media_type"])
    return ai.FilePart(ai.BinaryContent.narrow_type(content), provider_name=system)


def provider_run(call: ToolCallEnd, result: ToolResult | None, dialect: str | None, system: str) -> Keyed:
    native, name, id = call.native or {}, call.name or "", call.id or call.block
    arguments: Any = call.input if isinstance(call.input, dict) else call.text
    if server := native.get("server_name") or native.get("server_label"):
        name, arguments = f"mcp_server:{server}", {"action": "call_tool", "tool_name": name, "tool_args": arguments}
    elif name == "code_interpreter_call":
        arguments = {"container_id": native.get("container_id"), "code": call.text}
    elif name == "image_generation_call":  # Its options are in its result.
        arguments = None
    elif name == "web_search_call" and isinstance(arguments, dict):
        arguments = {key: value for key, value in arguments.items() if key != "sources" and value is not None}
    name = _TOOL_NAMES.get(name, name)
    yield call.block, ai.NativeToolCallPart(name, arguments or None, id, provider_name=system)
    for place, media in enumerate(files_from(call, result)):
        yield f"{call.block} {place}", _file(media, system)
    is_item = dialect == "openai-responses" and "status" in native and not (result and result.native)
    if result or is_item:
        content = _item_result(native) if is_item else _result(result)
        outcome: Any = "failed" if result and result.is_error else "success"
        yield f"{call.block} result", ai.NativeToolReturnPart(name, content, id, provider_name=system, outcome=outcome)


def _item_result(item: Json) -> Json:
    """OpenAI's own calls hold their results."""
    logs = [output["logs"] for output in item.get("outputs") or () if "logs" in output]
    sources = item["action"].get("sources") if isinstance(item.get("action"), dict) else None
    status = "completed" if item.get("result") else item.get("status")  # An image is left as `generating`.
    fields = {name: item.get(name) for name in _RESULT_FIELDS} | {"status": status}
    return present(**fields, logs=logs or None, sources=sources)


def _result(result: Any) -> Any:
    match result.native:
        case {"type": "mcp_tool_result", "content": content}:
            return {"content": content, "is_error": result.is_error}
        case {"tool_use_id": _, "content": content} | {"part": {"codeExecutionResult": content}}:
            return content
        case {"part": {"toolResponse": {"response": content}}}:
            return content
    return result.text


def _grounding(answer: HopAnswer, system: str) -> Keyed:
    """Unless it is asked to show them as calls, Gemini tells of its searches only in its metadata."""
    if not answer.native:
        return
    shown = {_TOOL_NAMES.get(block.name or "") for block in answer.blocks if isinstance(block, ToolCallEnd)}
    grounding = answer.native.get("groundingMetadata") or {}
    chunks, queries = grounding.get("groundingChunks") or (), grounding.get("webSearchQueries")
    passages = [chunk["retrievedContext"] for chunk in chunks if "retrievedContext" in chunk]
    pages = (answer.native.get("urlContextMetadata") or {}).get("urlMetadata") or []
    runs = {
        "web_search": queries and ({"queries": queries}, [chunk["web"] for chunk in chunks if "web" in chunk]),
        "file_search": passages and ({}, passages),
        "web_fetch": pages and ({"urls": [page.get("retrievedUrl") for page in pages]}, pages),
    }
    for name, run in runs.items():
        if run and name not in shown:
            found = [{to_snake(key): value for key, value in each.items()} for each in run[1]]
            yield from _run(f"{answer.native_id}-{name}", name, run[0], found, system)


def _run(id: str, name: str, arguments: Json, content: Any, system: str) -> Keyed:
    yield id, ai.NativeToolCallPart(name, arguments, id, provider_name=system)
    yield f"{id} result", ai.NativeToolReturnPart(name, content, id, provider_name=system)


def _usage_of(answer: HopAnswer) -> RequestUsage:
    if (usage := answer.usage) is None:
        return RequestUsage(unmeasured_requests=1)
    counts = answer.counts
    fine = present(
        cache_write_1h_tokens=counts.get("cache_creation.ephemeral_1h_input_tokens"),
        input_audio_tokens=audio_tokens(counts, "input"),
        output_audio_tokens=audio_tokens(counts, "output"),
        cache_audio_read_tokens=counts.get("cache_tokens_details.audio_tokens"),
        web_searches=counts.get("server_tool_use.web_search_requests"),
    )
    return RequestUsage(
        input_tokens=usage.input_tokens or 0,
        output_tokens=usage.output_tokens or 0,
        output_reasoning_tokens=usage.reasoning_tokens or 0,
        cache_read_tokens=usage.cache_read_tokens or 0,
        cache_write_tokens=usage.cache_write_tokens or 0,
        details=_details(counts, answer.dialect) | present(reasoning_tokens=usage.reasoning_tokens),
        cost=None if answer.cost_usd is None else Decimal(repr(answer.cost_usd)),
        **fine,
    )


def _details(counts: Counter[str], dialect: str | None) -> dict[str, int]:
    """The wire's counts, under the names that pydantic-ai's own adapters give them."""
    details = {}
    for path, count in counts.items():
        match path.split("."):
            case ["iterations", kind, *_, name]:
                details[f"{kind.removesuffix('_message')}_{name}"] = count
            case [group, name] if dialect == "gemini":
                details[f"{name.removesuffix('_tokens')}_{group.removesuffix('_details')}"] = count
            case [name] if dialect == "gemini":
                details[name.replace("_token_count", "_tokens")] = count
            case ["prompt_tokens_details" | "input_tokens_details", name]:
                details[f"input_{name}"] = count
            case [*_, name] if dialect == "anthropic" or name not in _TOTALS:
                details[name] = count
    return details
