"""Fitting a request to what its model takes, so that a wire's builder has only to spell it.

What was asked of the model stays: a forced call or a schema that cannot be had one way is asked for in another.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from turnwire.adapters.building import schemas
from turnwire.adapters.building.aliases import Aliases, aliases_for
from turnwire.adapters.building.parts import EVERYWHERE, NOTHING, Key, LeftOut, fit_history
from turnwire.adapters.building.request import (
    BUDGETS,
    Request,
    ToolSpec,
    budget_of,
    changed,
    effort_of,
    is_forced,
    tool_choice_of,
    wire_settings,
    with_instruction,
)
from turnwire.adapters.models.info import ModelInfo
from turnwire.adapters.wire import Wire, imported

MAX_STRICT_TOOLS = 20
"""Where there are `schema_limits`."""
_OFF = ("disabled", "between_tools")


class Change(NamedTuple):
    """Something that the model cannot take as it was given."""

    why: str
    fields: dict[str, Any]
    """The request's fields, as they are to be."""


class Fitted(NamedTuple):
    """A request as it is sent."""

    request: Request
    notices: dict[object, str]
    """What was changed, each under a key that is the same whenever that change is made."""
    aliases: Aliases | None = None
    owed_call: str | None = None
    """The `tool_choice` that could be asked for only in words, so that the reply has to be checked for it."""


def fit(request: Request, info: ModelInfo, wire: Wire, left_out: LeftOut = NOTHING, *, rename: bool = True) -> Fitted:
    """Fit a request to a model, without what is `left_out` since its API refused it. Raises ValueError."""
    asked = tool_choice_of(request)
    aliases = aliases_for(request.tools, wire.tool_names, info.property_names) if rename and request.tools else None
    history, notices = fit_history(request.history, info, wire, left_out, aliases)
    request = changed(request, info=info, history=history)
    if aliases:
        request = aliases.applied(request)
    for step in _STEPS:
        for why, fields in step(request, wire, left_out):
            request = changed(request, **fields)
            if why:
                notices[why] = f"{info.model} {why}"
    return Fitted(request, notices, aliases, asked if is_forced(asked) and not request.tool_choice else None)


def is_reasoning(request: Request) -> bool:
    """Whether the model will reason on this request."""
    asked = request.reasoning
    if isinstance(asked, dict):
        return asked.get("type") not in _OFF and "none" not in asked.values() and asked.get("thinkingBudget") != 0
    return request.info.reasons_unasked if asked is None else asked not in ("none", 0)


def shows_reasoning(request: Request) -> bool:
    """Whether to ask for the readable form of the reasoning."""
    return request.reasoning not in ("none", 0) and "reasoning_summary" not in request.info.refuses


def schema_key(request: Request) -> tuple[Key, Key]:
    """Stands for the output schema among the things that were refused."""
    return (-1, hash(repr(request.output_schema))), EVERYWHERE


def _limit(request: Request, *_: object) -> Iterator[Change]:
    limit, most = request.max_tokens, request.info.max_output
    if limit is not None and most and limit > most:
        yield Change(f"writes at most {most:,} tokens, so that is its max_tokens.", {"max_tokens": most})
    elif limit is not None and 0 < limit < (least := request.info.least_output):
        yield Change(f"takes no max_tokens under {least}, so that is its max_tokens.", {"max_tokens": least})


def _reasoning(request: Request, *_: object) -> Iterator[Change]:
    asked, info = request.reasoning, request.info
    if asked is None or isinstance(asked, dict):
        return
    effort = effort_of(asked)
    sent: str | int | None
    if effort == "none" and (info.efforts is None or effort in info.efforts):
        sent = effort
    elif info.budgets and (info.only_budgets or (effort != "none" and isinstance(asked, int))):
        sent = _budget(budget_of(asked), request)
    elif info.efforts is None:
        return
    else:
        sent = _nearest(effort, info.efforts)
    fields: dict[str, Any] = {"reasoning": sent}
    if sent in (None, "none"):
        why = "" if effort == "none" else f"cannot reason as asked, so reasoning={asked!r} was not sent."
    elif effort == "none":
        why = f"cannot stop reasoning, so it got its least: reasoning={sent!r}."
        fields["info"] = replace(info, refuses=(*info.refuses, "reasoning_summary"))  # Nobody wants to read it.
    else:
        same = sent in (effort, budget_of(asked))  # An effort and its budget are two spellings of one thing.
        why = "" if same else f"does not take reasoning={asked!r} here, so it got {sent!r}."
    if sent != asked:
        yield Change(why, fields)


def _budget(tokens: int, request: Request) -> int | str | None:
    """A budget in the model's range that leaves room for an answer, since `max_tokens` includes it."""
    least, most = request.info.budgets or (0, tokens)
    limit = request.max_tokens or request.info.max_output
    tokens = min(tokens, most)
    tokens = max(limit // 2 if limit and tokens >= limit else tokens, least)
    return _reasoning_off(request.info) if limit and tokens >= limit else tokens


def _nearest(effort: str, efforts: tuple[str, ...]) -> str | None:
    """The lowest effort that is enough. "max" has no bound, so it never stands in for another."""
    taken = [each for each in BUDGETS if each in efforts and each != "none" and (each != "max" or effort == "max")]
    return next((each for each in taken if BUDGETS[each] >= BUDGETS[effort]), taken[-1] if taken else None)


def _reasoning_off(info: ModelInfo) -> str | None:
    return "none" if info.reasons_unasked and _can_stop(info) else None


def _can_stop(info: ModelInfo) -> bool:
    return not info.reasons_unasked or info.efforts is None or "none" in info.efforts


def _tools(request: Request, *_: object) -> Iterator[Change]:
    info = request.info
    if request.tools and info.tools == "never":
        raise ValueError(f"{info.model} takes no tools.")
    if not request.tools or info.tools == "always" or not is_reasoning(request):
        return
    if info.tools == "without_effort":
        if request.reasoning is not None:
            yield Change("takes no effort beside tools on this wire, so reasoning was not sent.", {"reasoning": None})
    elif _can_stop(info):
        why = "takes tools on this wire only without reasoning, so that is off."
        yield Change(why, {"reasoning": _reasoning_off(info)})
    elif info.vendor:  # A proxy may translate it for a wire that does take them.
        raise ValueError(f"{info.model} takes no tools on Chat Completions. Use openai:{info.model}.")


def _forced_call(request: Request, *_: object) -> Iterator[Change]:
    info, choice = request.info, request.tool_choice or request.met_choice
    if not is_forced(choice) or info.forced_call == "always":
        return
    if info.forced_call == "without_reasoning" and _can_stop(info):
        if request.tool_choice and is_reasoning(request):
            why = "takes a forced call only without reasoning, so that is off until the call is made."
            yield Change(why, {"reasoning": _reasoning_off(info)})
        return
    # The words stay once the call is made, because caches and signatures cover them.
    tool = "one of your tools" if choice == "required" else f"the tool {choice}"
    words = f"Begin each reply to the user by calling {tool}. Never answer without that call."
    why = "takes no forced call, so it is asked for one in words, and its reply is checked."
    yield Change(why, {"tool_choice": None, "system": with_instruction(request.system, words)})


def _sampling(request: Request, wire: Wire, _: LeftOut) -> Iterator[Change]:
    info, given = request.info, wire_settings(request)
    if request.temperature is not None:
        given["temperature"] = request.temperature
    others = dict(request.other_settings)
    for name in given:
        if name in info.refuses:
            why = f"does not take {name}"
        elif name in info.refuses_when_reasoning and is_reasoning(request):
            why = f"does not take {name} while it reasons"
        elif name == "top_p" and info.temperature_or_top_p and "temperature" in given:
            why = "does not take top_p beside temperature"
        elif name == "top_p" and not info.top_p_when_greedy and request.temperature == 0:
            why = "does not take top_p at a temperature of 0"
        else:
            yield from _within_range(name, given[name], info)
            continue
        fields = {name: None} if others.pop(name, None) is None else {"other_settings": dict(others)}
        yield Change(f"{why}, so it was not sent.", fields)


def _within_range(name: str, value: Any, info: ModelInfo) -> Iterator[Change]:
    if name == "temperature" and (most := info.max_temperature) is not None and value > most:
        yield Change(f"takes a temperature of at most {most:g}, so it got that.", {name: most})
    elif name == "stop" and info.max_stops and len(value) > info.max_stops:
        raise ValueError(f"{info.model} takes at most {info.max_stops} texts to stop at, not {len(value)}.")


def _output(request: Request, wire: Wire, left_out: LeftOut) -> Iterator[Change]:
    info, schema = request.info, request.output_schema
    if schema is None:
        return
    way = info.output
    if (not info.output_with_tools and (request.tools or request.native_tools)) or (
        way == "schema" and (not schemas.is_within(info.schema_limits, [schema]) or schema_key(request) in left_out)
    ):
        way = "words"
    if way != "schema":
        why = "cannot be held to this output schema, so it is asked for it in words."
        yield Change(why, {"info": replace(info, output=way)})


def _strict_tools(request: Request, wire: Wire, _: LeftOut) -> Iterator[Change]:
    """A tool stays `strict` if its schema has a form that the API enforces, within the model's limits."""
    if not (wire.strict_schema and any(tool.options.get("strict") for tool in request.tools)):
        return
    info, close = request.info, imported(wire.strict_schema)
    enforced = [request.output_schema] if request.output_schema and info.output == "schema" else []
    tools: list[ToolSpec] = []
    loose = []
    for tool in request.tools:
        if tool.options.get("strict"):
            closed = close(tool.schema) if info.strict_tools and schemas.is_plain(tool.parameters) else None
            has_room = not info.schema_limits or len(enforced) < MAX_STRICT_TOOLS
            if closed and has_room and schemas.is_within(info.schema_limits, [*enforced, closed]):
                enforced.append(closed)
                if set(closed.get("required", ())) - set(tool.schema.get("required", ())):
                    yield Change(f"must give every parameter of {tool.name}, because that tool is strict.", {})
                tool = replace(tool, parameters=closed)
            else:
                loose.append(tool.name)
                tool = replace(tool, options={**tool.options, "strict": None})
        tools.append(tool)
    why = f"cannot be held to the schema of {', '.join(loose)}, so strict was not sent." if loose else ""
    yield Change(why, {"tools": tools})


_STEPS: tuple[Callable[[Request, Wire, LeftOut], Iterator[Change]], ...] = (
    _limit,
    _reasoning,
    _tools,
    _forced_call,
    _sampling,
    _output,
    _strict_tools,
)
