"""A framework's model and settings, as a provider and a request. A setting that finds no place is warned of."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

from pydantic.alias_generators import to_camel
from pydantic_core import to_jsonable_python

from turnwire.adapters.building.history import CONTINUE
from turnwire.adapters.building.request import Request, Settings, merged
from turnwire.adapters.parsing.count import TokenCount
from turnwire.adapters.provider import Provider
from turnwire.adapters.registry import provider
from turnwire.blocks.events import Json


def _under(path: str, *names: str) -> dict[str, str]:
    return {name: path + name for name in names}


_OPENAI = _under("", "user", "safety_identifier", "moderation", "prompt_cache_key", "prompt_cache_options")
_FIELDS = {
    "anthropic": {
        **_under("", "metadata", "service_tier", "speed", "inference_geo", "cache_control", "container"),
        **_under("", "context_management", "mcp_servers", "output_config", "diagnostics"),
        **_under("output_config.", "effort", "task_budget"),
    },
    "openai-chat": _OPENAI | _under("", "logprobs", "prediction", "web_search_options"),
    "openai-responses": {
        **_OPENAI,
        **_under("", "include", "context_management", "background", "max_tool_calls", "text"),
        **_under("", "previous_response_id", "conversation", "prompt"),
        "reasoning_mode": "reasoning.mode",
        "reasoning_context": "reasoning.context",
    },
    "gemini": {
        **_under("", "safety_settings", "labels", "cached_content", "service_tier", "model_armor_config"),
        **_under("generation_config.", "media_resolution", "response_modalities", "image_config"),
        **_under("generation_config.thinking_config.", "include_thoughts"),
        "logprobs": "generation_config.response_logprobs",
        "top_logprobs": "generation_config.logprobs",
    },
}
"""Where each API has the fields that frameworks' own adapters set, and that are not among its wire's settings."""
_HEADERS = {"anthropic": {"betas": "anthropic-beta", "user_profile_id": "anthropic-user-profile-id"}}
API_SETTINGS = frozenset(name for names in (*_FIELDS.values(), *_HEADERS.values()) for name in names)


def provider_for(model: Provider | str, options: Mapping[str, Any]) -> Provider:
    if isinstance(model, str):
        return provider(model, **options)
    if not isinstance(model, Provider):
        raise TypeError(f"A model must be a provider or a string such as 'openai:gpt-5'; got {model!r:.80}.")
    if options:
        raise TypeError(f"{', '.join(options)} cannot change a provider that is already made. Pass it to tw.provider.")
    return model


def varied(provider: Provider, *, model: str | None = None, timeout: float | None = None) -> Provider:
    """The provider for a request that has a model or a timeout of its own. A copy shares the key and connections."""
    if model or timeout:
        provider = copy(provider)
        provider.model, provider.idle_timeout = model or provider.model, timeout or provider.idle_timeout
    return provider


def dialect_of(model: Provider) -> str:
    return model.wire.dialect if model.wire else ""


def takes_forced_call(model: Provider, reasoning: object = None) -> bool:
    """Whether structured output can come by a forced call, which is the frameworks' habit.

    Some models refuse such a call, and others would not reason before it.
    """
    info = model.info
    keeps_reasoning = info.forced_call == "always" and info.reasons_before_forced_call
    is_off = reasoning in (None, "none", 0, {"type": "disabled"})
    return not model.is_cli and info.forced_call != "never" and (keeps_reasoning or is_off)


def takes(model: Provider, name: str) -> bool:
    """Whether `with_settings` has a place for a setting that goes by its API's own name."""
    tables = _FIELDS.get(dialect_of(model), ()), _HEADERS.get(dialect_of(model), ())
    return any(name in table for table in (*tables, model.wire.settings if model.wire else ()))


def with_settings(request: Request, model: Provider, given: Mapping[str, Any]) -> Request:
    """The request with settings that go by our names or by the API's. The user's `extra_body` has the last word."""
    dialect, settings = dialect_of(model), {name: value for name, value in given.items() if value is not None}
    ours = {name: settings.pop(name) for name in settings.keys() & Settings.__annotations__.keys()}
    _ask_for_logprobs(dialect, settings)
    body: Json = {}
    for name, path in _FIELDS.get(dialect, {}).items() if settings else ():
        if name in settings:
            body = merged(body, _at(path, settings.pop(name), dialect))
    headers = {name.lower(): value for name, value in (ours.get("extra_headers") or {}).items()}
    for name, header in _HEADERS.get(dialect, {}).items():
        if value := settings.pop(name, None):
            headers[header] = ",".join(filter(None, [headers.get(header), *([value] if type(value) is str else value)]))
    ours |= {"extra_body": _over(body, ours.get("extra_body") or {}) or None, "extra_headers": headers or None}
    if model.wire and not model.wire.strict_schema and any(tool.options.get("strict") for tool in request.tools):
        settings["strict"] = True
    return _opened(replace(request, other_settings={**request.other_settings, **settings}, **ours), model)


def in_camel_case(value: Any) -> Any:
    """Google's SDK spells the API's keys in snake case. Labels are the user's own words."""
    if isinstance(value := to_jsonable_python(value, exclude_none=True), list):
        return [in_camel_case(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {to_camel(key): each if key == "labels" else in_camel_case(each) for key, each in value.items()}


async def count_tokens(model: Provider, request: Request) -> TokenCount:
    fields: Any = {name: getattr(request, name) for name in Request.__dataclass_fields__}
    tools = [*fields.pop("tools"), *fields.pop("native_tools")]
    return await model.count_tokens(fields.pop("history"), tools=tools, **fields)


def _at(path: str, value: Any, dialect: str) -> Json:
    for key in reversed(path.split(".")):
        value = {key: value}
    fields: Json = in_camel_case(value) if dialect == "gemini" else to_jsonable_python(value, exclude_none=True)
    return fields


def _over(body: Json, extra: Mapping[str, Any]) -> Json:
    """As `merged`, but a None stays, so that it still removes a field from the finished body."""
    return merged(body, extra) | {key: None for key, value in extra.items() if value is None}


def _ask_for_logprobs(dialect: str, settings: Json) -> None:
    is_wanted = settings.pop("logprobs", False) or "top_logprobs" in settings
    if is_wanted and dialect == "openai-responses":
        settings["include"] = [*settings.get("include", ()), "message.output_text.logprobs"]
    elif is_wanted and (dialect in ("openai-chat", "gemini") or "top_logprobs" not in settings):
        settings["logprobs"] = True


def _opened(request: Request, model: Provider) -> Request:
    """A framework may run on instructions alone. OpenAI answers those, and other APIs need a user's message."""
    history = request.history
    if not (request.system or history) or any(message["role"] != "system" for message in history):
        return request
    if not dialect_of(model).startswith("openai") or model.info.alternates:
        return replace(request, history=[*history, {"role": "user", "content": CONTINUE}])
    return (
        request
        if history
        else replace(request, history=[{"role": "system", "content": request.system or ""}], system=None)
    )
