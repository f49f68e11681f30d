"""pydantic-ai's messages, as ours."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai import messages as ai
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import download_item

from turnwire.adapters.building.request import present
from turnwire.adapters.provider import Provider
from turnwire.blocks.events import Json
from turnwire.blocks.media import file, image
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
from turnwire.integrations.bridge.settings import dialect_of, in_camel_case

_ADAPTERS = {"anthropic": "anthropic", "openai": "openai-responses"} | dict.fromkeys(
    ("google", "google-gla", "google-cloud", "google-vertex"), "gemini"
)
"""The dialect of the signatures that each of pydantic-ai's own providers stores."""
_GOOGLE_FILES = "https://generativelanguage.googleapis.com/"
_PART_FIELDS = ("media_resolution", "media_processing")


async def history_of(messages: Sequence[ai.ModelMessage], model: Provider) -> list[Message]:
    reader = _RequestParts(model)
    history: list[Message] = []
    for message in messages:
        history += _replies(message) if isinstance(message, ai.ModelResponse) else map(reader.message, message.parts)
    await reader.download()
    return history


def has_cache_point(messages: Sequence[ai.ModelMessage]) -> bool:
    prompts = (part.content for message in messages for part in message.parts if isinstance(part, ai.UserPromptPart))
    return any(isinstance(item, ai.CachePoint) for prompt in prompts if not isinstance(prompt, str) for item in prompt)


def with_provider_runs_sorted(message: ai.ModelMessage) -> ai.ModelMessage:
    """Leave out the provider's own calls that the record holds. pydantic-ai is to rewrite others as ordinary calls."""
    runs = (ai.NativeToolCallPart, ai.NativeToolReturnPart)
    if not (isinstance(message, ai.ModelResponse) and any(isinstance(part, runs) for part in message.parts)):
        return message
    if RECORD in (message.provider_details or {}):
        return replace(message, parts=[part for part in message.parts if not isinstance(part, runs)])
    parts = [replace(part, provider_name="other") if isinstance(part, runs) else part for part in message.parts]
    return replace(message, parts=parts)


def _replies(message: ai.ModelResponse) -> list[Message]:
    record, dialect = (message.provider_details or {}).get(RECORD), _ADAPTERS.get(message.provider_name or "")
    if dialect and not record:
        parts = [ours for part in message.parts if (ours := _adopted(part, dialect))]
        if any("native" in part or part["type"] == "native" for part in parts):
            return adopted(dialect, parts)
    texts = [part.content for part in message.parts if isinstance(part, ai.TextPart)]
    calls = [call_part(call.tool_call_id, call.tool_name, call.args) for call in message.tool_calls]
    return recalled(record, texts, calls)


def _adopted(part: ai.ModelResponsePart, dialect: str) -> Json | None:
    details = part.provider_details or {}
    signed = {"native": {"thoughtSignature": details["thought_signature"]}} if "thought_signature" in details else {}
    match part:
        case ai.TextPart():
            return in_item(plain_text(part.content), part.id, details.get("phase")) | signed
        case ai.ToolCallPart():
            return in_item(call_part(part.tool_call_id, part.tool_name, part.args_as_json_str()), part.id) | signed
        case ai.ThinkingPart(signature=str(signature)):
            return reasoning_part(dialect, part.content, signature, part.id)
        case ai.CompactionPart():
            fields = present(id=part.id, content=part.content, encrypted_content=part.encrypted_content)
            return {"type": "native", "data": present(type="compaction", signature=details.get("signature"), **fields)}
    return None


class _RequestParts:
    """Reads the parts of requests, and then fetches the files whose URLs the model cannot be given."""

    def __init__(self, model: Provider) -> None:
        self._model = model
        self._wanted: list[tuple[Json, ai.FileUrl]] = []

    def message(self, part: ai.ModelRequestPart) -> Message:
        match part:
            case ai.SystemPromptPart():
                return said("system", [plain_text(part.content)])
            case ai.UserPromptPart():
                return said("user", self._content([part.content] if isinstance(part.content, str) else part.content))
            case ai.ToolReturnPart():
                content = self._content([part.model_response_str(wrap_if_error=False), *part.files])
                return result_message(part.tool_call_id, content, is_error=part.outcome in ai.ERROR_OUTCOMES)
        raise UserError(f"turnwire cannot send a {type(part).__name__}.")

    async def download(self) -> None:
        """By pydantic-ai's own means, which keep a URL from reaching a private address."""
        for part, item in self._wanted:
            fetched = await download_item(item, data_format="base64")
            del part["url"]
            part |= {"data": fetched["data"], "media_type": fetched["data_type"]}

    def _content(self, items: Sequence[ai.UserContent]) -> list[Json]:
        parts: list[Json] = []
        for item in items:
            if not isinstance(item, ai.CachePoint):
                parts.append(part := _part_of(item))
                if metadata := getattr(item, "vendor_metadata", None):
                    part["fields"] = _fields_of(metadata, is_image=part["type"] == "image")
                if isinstance(item, ai.FileUrl) and (item.force_download or not self._is_fetched(item)):
                    self._wanted.append((part, item))
            elif parts:
                parts[-1]["cache"] = item.ttl or True
        return parts

    def _is_fetched(self, item: ai.FileUrl) -> bool:
        """Whether the provider reads this URL by itself."""
        model, dialect = self._model, dialect_of(self._model)
        if not item.url.startswith(("http://", "https://")) or (isinstance(item, ai.VideoUrl) and item.is_youtube):
            return True
        if dialect == "gemini":
            return model.vendor == "vertex" or item.url.startswith(_GOOGLE_FILES)
        if model.info.urls == () or (model.wire and model.wire.urls == ()) or isinstance(item, ai.AudioUrl):
            return False
        if not isinstance(item, ai.DocumentUrl):
            return True
        return dialect == "openai-responses" or (dialect == "anthropic" and item.media_type == "application/pdf")


def _fields_of(metadata: dict[str, Any], *, is_image: bool) -> dict[str, Json]:
    """A file's `vendor_metadata`, for each dialect that pydantic-ai's own adapters send it to."""
    openai = present(detail=metadata.get("detail"))
    video = {key: value for key, value in metadata.items() if key not in (*_PART_FIELDS, "detail")}
    gemini = {key: metadata.get(key) for key in _PART_FIELDS} | {"video_metadata": None if is_image else video or None}
    return {"openai-chat": openai, "openai-responses": openai, "gemini": in_camel_case(present(**gemini))}


def _part_of(item: ai.UserContent) -> Json:
    match item:
        case str(text) | ai.TextContent(content=text):
            return plain_text(text)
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
