"""Fields that Chat Completions and the Responses API share: the output's format, and OpenAI's caching."""

from collections.abc import Mapping
from typing import Any

from turnwire.adapters.building import schemas
from turnwire.adapters.building.caching import lifetime
from turnwire.adapters.building.request import Request, asked_in_words
from turnwire.adapters.models.info import ModelInfo
from turnwire.blocks.events import Json

JSON_MODE = {"type": "json_object"}


def output_format(request: Request) -> tuple[Request, Json | None]:
    """The request, with words for what the model cannot be held to, and its `response_format`."""
    if request.output_schema is None:
        return request, None
    json_schema, way = schemas.openai_format(request.output_schema), request.info.output
    if request.output_schema == {"type": "object"} and way == "schema":
        way = "json"  # Sent as a schema with no properties, it asks for `{}`.
    if json_schema and way == "schema":
        return request, {"type": "json_schema", "json_schema": json_schema}
    return asked_in_words(request), dict(JSON_MODE) if json_schema and way == "json" else None


def cache_fields(request: Request) -> Json:
    """How long OpenAI is to keep a prompt. The models that take marks have a newer field for it."""
    if request.info.vendor == "openrouter" or not (kept := lifetime(request.cache, request.info)):
        return {}
    return {"prompt_cache_options": {"ttl": kept}} if request.info.cache_marks else {"prompt_cache_retention": kept}


def with_breakpoint(block: Json, part: Mapping[str, Any], info: ModelInfo) -> Json:
    """A wire's block, with OpenAI's kind of mark if the stored part asks for one and the model takes it."""
    if not (part.get("cache") and info.cache_marks):
        return block
    kept = lifetime(part["cache"], info)
    return {**block, "prompt_cache_breakpoint": {"mode": "explicit"} | ({"ttl": kept} if kept else {})}
