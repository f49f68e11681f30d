"""A framework's model and settings, as a provider and a request."""

from collections.abc import Mapping, Sized
from copy import copy
from dataclasses import replace
from typing import Any

from turnwire.adapters.building.request import Request, Settings
from turnwire.adapters.provider import Provider
from turnwire.adapters.registry import provider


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

    Some models refuse such a call, and others would not reason before it.
    """
    info = model.info
    keeps_reasoning = info.forced_call == "always" and info.reasons_before_forced_call
    return not model.is_cli and info.forced_call != "never" and (keeps_reasoning or reasoning in (None, "none", 0))


def with_settings(request: Request, settings: Mapping[str, Any]) -> Request:
    """The request with a framework's settings, each in its own field if it has one."""
    others = dict(settings)
    ours = {name: others.pop(name) for name in Settings.__annotations__ if name in others}
    return replace(request, other_settings=others, **ours)
