"""A framework's model and settings, as a provider and the fields of its wire."""

import warnings
from collections.abc import Mapping, Sized
from typing import Any

from turnwire.adapters.provider import Provider
from turnwire.adapters.registry import provider
from turnwire.adapters.request import Request
from turnwire.adapters.settings import merged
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
    "openai-responses": _OPENAI | _same("truncation") | {"verbosity": "text.verbosity"},
    "gemini": {
        "top_p": "generationConfig.topP",
        "top_k": "generationConfig.topK",
        "stop": "generationConfig.stopSequences",
        "seed": "generationConfig.seed",
        "presence_penalty": "generationConfig.presencePenalty",
        "frequency_penalty": "generationConfig.frequencyPenalty",
    },
}


def provider_for(model: Provider | str, options: Mapping[str, Any]) -> Provider:
    if isinstance(model, str):
        return provider(model, **options)
    if not isinstance(model, Provider):
        raise TypeError(f"A model must be a provider or a string such as 'openai:gpt-5'; got {model!r:.80}.")
    if options:
        raise TypeError(f"{', '.join(options)} cannot change a provider that is already made. Pass it to tw.provider.")
    return model


def check_tools(model: Provider, tools: Sized, error_type: type[Exception]) -> None:
    if model.is_cli and len(tools):
        raise error_type(
            f"{model.name} is a CLI, which runs its own tools and cannot hand calls back to a framework. "
            "Leave the tools out, or give them to a turnwire Agent."
        )


def wire_fields(model: Provider, request: Request, settings: Mapping[str, Any]) -> Json | None:
    """The request's `extra_body`, laid over these settings in the wire's spelling. Warns of those that it lacks."""
    settings = {name: value for name, value in settings.items() if value is not None}
    parallel = settings.pop("parallel_tool_calls", True)
    if not parallel and request.tools and request.tool_choice != "none":
        settings["parallel_tool_calls"] = False
    dialect = model.parser("").dialect if settings else ""
    body: Json = {}
    for name, value in settings.items():
        if path := _FIELDS.get(dialect, {}).get(name):
            outer, _, inner = path.partition(".")
            body = merged(body, {outer: {inner: value} if inner else value})
        elif (dialect, name) == ("anthropic", "parallel_tool_calls"):
            unforced = {"type": "auto"} if request.tool_choice in (None, "auto") else {}
            body["tool_choice"] = {**unforced, "disable_parallel_tool_use": True}
        else:
            warnings.warn(f"{model.name} has no setting {name!r}, so it was not sent.", stacklevel=2)
    extra = request.extra_body or {}
    # A None in `extra_body` removes a field of the finished body, so it has to outlive this merge.
    return merged(body, extra) | {key: None for key, value in extra.items() if value is None} or None
