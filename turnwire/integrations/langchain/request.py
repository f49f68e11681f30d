"""LangChain's settings as a request, and what it is told of a model."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import cast

from langchain_core.language_models import ModelProfile
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.utils.function_calling import convert_to_json_schema

from turnwire.adapters.building.request import Request, present, sort_tools
from turnwire.adapters.provider import Provider
from turnwire.blocks.events import Json
from turnwire.integrations.bridge.settings import API_SETTINGS, dialect_of, with_settings
from turnwire.integrations.langchain.messages import has_cache_mark, history_of

_RENAMED = {"stop_sequences": "stop"} | dict.fromkeys(
    ("max_tokens_to_sample", "max_completion_tokens", "max_output_tokens"), "max_tokens"
)
_REASONING = ("thinking", "reasoning_effort", "thinking_budget", "thinking_level")
_NOT_FOR_THE_API = ("stream", "stream_usage", "ls_structured_output_format")
ADAPTER_SETTINGS = API_SETTINGS.union(
    _RENAMED,
    _REASONING,
    ("n", "logit_bias", "verbosity", "store", "truncation", "prompt_cache_retention", "stream_usage"),
    ("reuse_last_container", "use_previous_response_id", "include_response_headers", "disabled_params"),
)
"""The keywords of LangChain's own models that are settings, and no fields of ours."""
_MEDIA = {"image": "image/png", "pdf": "application/pdf", "audio": "audio/wav", "video": "video/mp4"}


def request_of(model: Provider, messages: Sequence[BaseMessage], given: Json) -> Request:
    settings = {_RENAMED.get(name, name): value for name, value in given.items() if value is not None}
    for name in _NOT_FOR_THE_API:
        settings.pop(name, None)
    if "thinking" in settings and "reasoning_effort" in settings and dialect_of(model) == "anthropic":
        settings["effort"] = settings.pop("reasoning_effort")
    settings["reasoning"] = reasoning_of(settings)
    settings["cache"] = settings.get("cache") or has_cache_mark(messages)
    _read_tool_choice(settings, dialect_of(model))
    replies = (message.response_metadata for message in reversed(messages) if isinstance(message, AIMessage))
    is_stored = False
    if settings.pop("reuse_last_container", None):
        settings.setdefault(
            "container", next((each["container"]["id"] for each in replies if "container" in each), None)
        )
    elif dialect_of(model) == "openai-responses" and settings.pop("use_previous_response_id", None):
        if is_stored := (last := next(replies, {})).get("stored", False):
            settings["previous_response_id"] = last["id"]
        settings.setdefault("store", True)
    specs, native_tools = sort_tools(settings.pop("tools", ()))
    request = Request(
        history=history_of(messages, model),
        tools=specs,
        native_tools=native_tools,
        output_schema=_output_schema_of(settings.pop("response_format", None)),
        is_stored=is_stored,
    )
    return with_settings(request, model, settings)


def reasoning_of(settings: Json) -> object:
    """Our setting for reasoning. It takes from `settings` the one of a provider's own model that stands for it."""
    name = next((name for name in _REASONING if settings.get(name) is not None), None)
    if name == "thinking_budget" and settings[name] < 0:  # Gemini's word for as much as it likes.
        return {"thinkingBudget": settings.pop(name)}
    return settings.pop(name) if name else settings.get("reasoning")


def profile_of(model: Provider, *, forces_call: bool) -> ModelProfile:
    """What is unknown is left out."""
    info = model.info
    media = model.wire.media if info.media is None and model.wire else info.media
    inputs = {f"{name}_inputs": any(fnmatchcase(kind, each) for each in media or ()) for name, kind in _MEDIA.items()}
    has_schemas = bool(info.window) and info.output == "schema" and info.output_with_tools
    facts = present(
        max_input_tokens=info.window,
        max_output_tokens=info.max_output,
        text_inputs=True,
        text_outputs=True,
        reasoning_output=None if info.efforts is None else bool(info.efforts),
        reasoning_effort_levels=list(info.efforts) if info.efforts else None,
        tool_calling=info.tools != "never",
        tool_choice=not model.is_cli and info.forced_call != "never",
        tool_call_streaming=not model.is_cli,
        temperature=not model.is_cli and "temperature" not in info.refuses,
        structured_output=has_schemas or not forces_call or None,  # Without it, `create_agent` forces a call.
    )
    return cast(ModelProfile, facts | inputs if media is not None and (info.window or model.is_cli) else facts)


def _read_tool_choice(settings: Json, dialect: str) -> None:
    """It may be in any API's form, and may say more than which tool to call."""
    choice = settings.get("tool_choice")
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools" and dialect.startswith("openai"):
        settings["extra_body"], choice = {"tool_choice": choice, **settings.get("extra_body", {})}, None
    elif isinstance(choice, dict):
        if choice.get("disable_parallel_tool_use"):
            settings["parallel_tool_calls"] = False
        choice = choice.get("function", choice).get("name") or choice["type"]
    settings["tool_choice"] = "required" if choice is True or choice == "any" else choice or None


def _output_schema_of(response_format: Json | type | None) -> Json | None:
    match response_format:
        case None | {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return {"type": "object"}
        case {"json_schema": {"schema": dict(schema)}}:
            return schema
    return convert_to_json_schema(response_format)
