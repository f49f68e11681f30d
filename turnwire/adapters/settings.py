"""A request's settings, read the same way for every wire."""

from collections.abc import Mapping
from typing import Any

from turnwire.adapters.request import Request
from turnwire.blocks.events import Json

BUDGETS = {"none": 0, "minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 30000}
"""Reasoning tokens for each effort. The largest fits the smallest output limit of a model that takes a budget."""


def effort_of(reasoning: str | int) -> str:
    """The effort itself, or the one that a budget comes to, among those that every reasoning model has."""
    if isinstance(reasoning, str) and reasoning in BUDGETS:
        return reasoning
    if type(reasoning) is not int or reasoning < 0:
        raise ValueError(f"reasoning is one of {', '.join(BUDGETS)}, a number of tokens or a dict, not {reasoning!r}.")
    return next((effort for effort in ("none", "low", "medium") if reasoning <= BUDGETS[effort]), "high")


def budget_of(reasoning: str | int) -> int:
    effort = effort_of(reasoning)
    return reasoning if isinstance(reasoning, int) else BUDGETS[effort]


def tool_choice_of(request: Request) -> str | None:
    """The choice to send. Wires refuse one that comes without tools."""
    choice = request.tool_choice
    has_tools = request.tools or request.native_tools or "tools" in (request.extra_body or ())
    if choice in (None, "auto", "none"):
        return choice if has_tools else None
    if not has_tools:
        raise ValueError(f"tool_choice is {choice!r}, but the request has no tools.")
    names = [tool.name for tool in request.tools]
    if not isinstance(choice, str) or (names and not request.native_tools and choice not in ("required", *names)):
        raise ValueError(f"tool_choice is auto, none, required or a tool's name ({', '.join(names)}), not {choice!r}.")
    return choice


def present(**fields: Any) -> Json:
    """The fields that are not None."""
    return {key: value for key, value in fields.items() if value is not None}


def merged(body: Json, extra: Mapping[str, Any] | None) -> Json:
    """`extra` laid over `body`: objects merge, None removes a field of ours, and anything else replaces."""
    body = dict(body)
    for key, value in (extra or {}).items():
        if value is None and key in body:
            del body[key]
        elif isinstance(value, Mapping) and isinstance(body.get(key), dict):
            body[key] = merged(body[key], value)
        else:
            body[key] = value
    return body
