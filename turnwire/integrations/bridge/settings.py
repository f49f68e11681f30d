"""A framework's model and settings, as a provider and the fields of its wire."""

import warnings
from collections.abc import Mapping, Sized
from copy import copy
from dataclasses import replace
from typing import Any

from turnwire.adapters.building import schemas
from turnwire.adapters.building.request import Request, ToolSpec, merged
from turnwire.adapters.models.claude import claude
from turnwire.adapters.provider import Provider
from turnwire.adapters.registry import provider
from turnwire.blocks.events import Json


def _same(*names: str) -> dict[str, str]:
    return {name: name for name in names}


_OPENAI = _same(
    "top_p", "parallel_tool_calls", "service_tier", "metadata", "store", "top_logprobs", "prompt_cache_retention"
)
# Where each wire takes the settings that a `Request` has no field for.
_FIELDS = {
    "anthropic": _same("top_p", "top_k") | {"stop": "stop_sequences"},
    "openai-chat": _OPENAI
    | _same("top_k", "stop", "seed", "presence_penalty", "frequency_penalty", "logit_bias", "verbosity"),
    "openai-responses": _OPENAI
    | _same("truncation")
    | {"verbosity": "text.verbosity", "reasoning_summary": "reasoning.summary"},
    "gemini": {
        "top_p": "generationConfig.topP",
        "top_k": "generationConfig.topK",
        "stop": "generationConfig.stopSequences",
        "seed": "generationConfig.seed",
        "presence_penalty": "generationConfig.presencePenalty",
        "frequency_penalty": "generationConfig.frequencyPenalty",
    },
}
_STRICT_SCHEMAS = {"anthropic": schemas.ANTHROPIC, "openai-chat": schemas.OPENAI, "openai-responses": schemas.OPENAI}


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


def check_tools(model: Provider, tools: Sized, error_type: type[Exception]) -> None:
    if model.is_cli and len(tools):
        raise error_type(
            f"{model.name} is a CLI, which runs its own tools and cannot hand calls back to a framework. "
            "Leave the tools out, or give them to a turnwire Agent."
        )


def takes_forced_call(model: Provider, reasoning: object = None) -> bool:
    """Whether structured output can come by a forced call, which is the frameworks' habit.

    Claude does not think before such a call, and some generations refuse it.
    """
    if model.is_cli:
        return False
    return "claude" not in model.model or (claude(model.model).forced_call and reasoning in (None, "none", 0))


def strict(model: Provider, tool: ToolSpec) -> ToolSpec:
    """The tool with its schema enforced, if the wire can enforce it."""
    subset = _STRICT_SCHEMAS.get(_dialect_of(model))
    schema = subset and schemas.closed(tool.parameters, subset)
    return replace(tool, parameters=schema, options={"strict": True}) if schema else tool


def with_wire_settings(model: Provider, request: Request, settings: Mapping[str, Any]) -> Request:
    """The request with these settings under its `extra_body`, in the wire's spelling. Warns of any that has none."""
    settings = {name: value for name, value in settings.items() if value is not None}
    parallel = settings.pop("parallel_tool_calls", True)
    if not parallel and request.tools and request.tool_choice != "none":
        settings["parallel_tool_calls"] = False
    dialect = _dialect_of(model) if settings else ""
    body: Json = {}
    for name, value in settings.items():
        if path := _FIELDS.get(dialect, {}).get(name):
            outer, _, inner = path.partition(".")
            body = merged(body, {outer: {inner: value} if inner else value})
        elif (dialect, name) == ("anthropic", "parallel_tool_calls"):
            unforced = {"type": "auto"} if request.tool_choice in (None, "auto") else {}
            body["tool_choice"] = {**unforced, "disable_parallel_tool_use": True}
        else:
            warnings.warn(f"{name!r} was not sent to {model.name}. If its API has it, use extra_body.", stacklevel=2)
    extra = request.extra_body or {}
    # A None in `extra_body` removes a field of the finished body, so it has to outlive this merge.
    removals = {key: None for key, value in extra.items() if value is None}
    return replace(request, extra_body=merged(body, extra) | removals or None)


def _dialect_of(model: Provider) -> str:
    return model.parser("").dialect
