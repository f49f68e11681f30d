"""What a provider is asked for, in words that belong to no wire, and how that becomes a wire's body."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, TypedDict

from turnwire.adapters.building.schemas import parameters_of
from turnwire.adapters.models.info import UNKNOWN, Effort, ModelInfo
from turnwire.adapters.wire import Wire, imported
from turnwire.blocks.events import Event, Json, Steered, ToolCallEnd, ToolResult, Waiting
from turnwire.blocks.jsontext import dumps
from turnwire.blocks.messages import History

Reasoning = Effort | int | Json
"""An effort, a budget in tokens, or the wire's own settings."""

BUDGETS = {"none": 0, "minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 30000}
"""Reasoning tokens for each effort. The largest fits the smallest output limit of a model that takes a budget."""

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
_SPEC_KEYS = frozenset({"type", "function", "name", "description", *_SCHEMA_KEYS})


@dataclass(frozen=True)
class ToolSpec:
    """Describes a function that the model may call.

    Args:
        name: What the model calls it.
        description: Tells the model what it is for.
        parameters: The JSON schema of its arguments.
        options: Other keys of the tool's definition, such as `strict`. Each wire takes those that it has.
        read_only: The tool changes nothing, so a CLI may run it in its plan mode.
    """

    name: str
    description: str
    parameters: Json
    options: Json = field(default_factory=dict)
    read_only: bool = False

    @cached_property
    def schema(self) -> Json:
        """Its `parameters` in the form that every API takes."""
        return parameters_of(self.parameters)

    def options_among(self, *names: str) -> Json:
        """Pick the options that a wire has, by their names."""
        return {name: self.options[name] for name in names if self.options.get(name) is not None}


class HasSpec(Protocol):
    """Anything that can be offered as a tool, such as a function under `@tw.tool`."""

    @property
    def spec(self) -> ToolSpec:
        """What the model is told of the tool."""


class Settings(TypedDict, total=False):
    """The keywords that `stream` and `Agent` share.

    Attributes:
        system: The instructions that come before the conversation.
        tool_choice: `auto`, `none`, `required`, or the name of one tool.
        max_tokens: The limit on a reply's tokens.
        temperature: With `top_p`, `top_k`, `seed`, `presence_penalty` and `frequency_penalty`, how the model samples.
        reasoning: An effort such as "high", a budget in tokens, or the wire's own settings as a dict.
        cache: Mark the prompt for caching, on wires that need to be asked. A lifetime such as "1h" also says for how
            long.
        stop: Text at which the model is to stop.
        parallel_tool_calls: False allows one call in a reply.
        extra_body: Fields of the wire's own, laid over the request's body. None removes one of ours.
        extra_headers: HTTP headers to add.
    """

    system: str | None
    tool_choice: str | None
    max_tokens: int | None
    temperature: float | None
    reasoning: Reasoning | None
    cache: bool | str
    top_p: float | None
    top_k: int | None
    stop: str | Sequence[str] | None
    seed: int | None
    presence_penalty: float | None
    frequency_penalty: float | None
    parallel_tool_calls: bool | None
    extra_body: Mapping[str, Any] | None
    extra_headers: Mapping[str, str] | None


class Supervisor(Protocol):
    """The loop's side of an attempt, for a CLI, which runs a whole turn by itself."""

    async def call_tool(self, call: ToolCallEnd) -> ToolResult | Waiting:
        """Run one of the request's tools. The batch that holds `call` must have been yielded already."""

    async def note_unstarted(self, blocks: list[str]) -> None:
        """Record the `blocks` of the CLI's own calls that cannot have begun. Await it before one of them is let go."""

    async def steer(self) -> list[Steered]:
        """Give the messages that the user has sent meanwhile. They are in the history from now on."""

    def wait_for(self, waiting: Sequence[Waiting]) -> None:
        """Have the turn end as waiting for these answers, and for no others."""

    def record(self, events: Sequence[Event]) -> None:
        """Take the last events of an attempt that is being stopped, and so can yield no more."""

    async def process_started(self, pid: int) -> None:
        """Record the `pid` of the leader of a process group. Await it before the process is given any work."""

    async def process_ended(self, pid: int) -> None:
        """Record that the group of `pid` no longer works for the turn: it is gone, or held for a later one."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a provider is asked for in one attempt. The fields from `system` to `extra_headers` are the `Settings`.

    Attributes:
        history: The conversation so far, made valid unless the provider `takes_stored_history`.
        tools: The functions that the model may call.
        native_tools: Tools in the wire's own form, such as a provider's web search.
        output_schema: The JSON schema that the answer must follow.
        other_settings: A framework's settings that have no field here, such as `service_tier`. Each wire takes those
            that it has.
        met_choice: A forced `tool_choice` that the model has met earlier in this turn, and that no longer binds it.
        whole: Ask for one JSON body, which costs less to read than a stream. `HttpProvider.answers_whole` says where
            to.
        only_counts: Ask for the count of its tokens, and for no reply.
        only_compacts: Ask Anthropic or OpenAI to compact the history, and for no reply.
        is_stored: OpenAI holds the history through its last reply, under an id in `extra_body`, so only the rest is
            sent.
        info: What the model takes. The rest of the request has been fitted to it.
        supervisor: The loop's side of the attempt, for a CLI.
        max_cost: With `max_hops`, the limits that a CLI enforces by itself.
        granted: What a CLI asked in the previous turn and was not denied, each with its answer.
    """

    history: History
    tools: Sequence[ToolSpec] = ()
    native_tools: Sequence[Json] = ()
    output_schema: Json | None = None

    system: str | None = None
    tool_choice: str | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    reasoning: Reasoning | None = None
    cache: bool | str = False
    top_p: float | None = None
    top_k: int | None = None
    stop: str | Sequence[str] | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    parallel_tool_calls: bool | None = None
    extra_body: Mapping[str, Any] | None = None
    extra_headers: Mapping[str, str] | None = field(default=None, repr=False)

    other_settings: Mapping[str, Any] = field(default_factory=dict)
    met_choice: str | None = None
    whole: bool = False
    only_counts: bool = False
    only_compacts: bool = False
    is_stored: bool = False

    info: ModelInfo = UNKNOWN

    supervisor: Supervisor | None = None
    max_hops: int | None = None
    max_cost: float | None = None
    granted: Sequence[tuple[Waiting, Any]] = ()


def changed(request: Request, **fields: Any) -> Request:
    """What `dataclasses.replace` gives, at a tenth of its cost, which every request would pay more than once."""
    copy = object.__new__(type(request))
    vars(copy).update(vars(request), **fields)
    return copy


def sort_tools(tools: Sequence[ToolSpec | HasSpec | Json]) -> tuple[list[ToolSpec], list[Json]]:
    """Split tools as people write them into functions and the wire's own tools."""
    specs, native = [], []
    for tool in tools:
        if isinstance(spec := getattr(tool, "spec", tool), ToolSpec):
            specs.append(spec)
        elif not isinstance(tool, dict):
            raise TypeError(f"A tool is a dict with a JSON schema, or a function under @tw.tool, and not {tool!r}.")
        elif _is_function(tool):
            specs.append(_spec_of(tool))
        else:
            native.append(tool)
    return specs, native


def _is_function(tool: Json) -> bool:
    if "type" in tool:
        return tool["type"] in ("function", "object") or "input_schema" in tool
    return "properties" in tool or not _SPEC_KEYS.isdisjoint(tool)  # Gemini's own are like {"googleSearch": {}}.


def _spec_of(tool: Json) -> ToolSpec:
    """Read OpenAI's two forms, Anthropic's, MCP's, or a bare schema with a title."""
    tool = tool.get("function", tool)
    if tool.get("type") == "object" or "properties" in tool:
        name, parameters, options = tool.get("title"), tool, {}
    else:
        name = tool.get("name")
        parameters = next(filter(None, map(tool.get, _SCHEMA_KEYS)), {"type": "object", "properties": {}})
        options = {key: value for key, value in tool.items() if key not in _SPEC_KEYS}
    if not name:
        raise ValueError(f"A tool needs a name, or a title if it is a bare schema; this one has only {sorted(tool)}.")
    return ToolSpec(name, tool.get("description") or "", parameters, options)


def body_for(wire: Wire, request: Request, model: str, *, issuer: str | None) -> Json:
    """The finished body: what the wire builds, then its settings, then `extra_body`. Raises ValueError."""
    if wire.build is None:
        raise ValueError(f"The {wire.dialect} wire has no request builder.")
    body = imported(wire.build)(request, model, issuer=issuer)
    for name, value in wire_settings(request).items():
        if path := wire.settings.get(name):
            for key in reversed(path.split(".")):
                value = {key: value}
            body = merged(body, value)
    extra = dict(request.extra_body or {})
    for key in wire.joined:
        if body.get(key) and extra.get(key):
            extra[key] = list(dict.fromkeys([*body[key], *extra[key]]))
    return merged(body, extra)


def wire_settings(request: Request) -> Json:
    """The settings that were given, among those that only some wires have."""
    is_serial = request.parallel_tool_calls is False and request.tools and request.tool_choice != "none"
    return present(
        top_p=request.top_p,
        top_k=request.top_k,
        stop=[request.stop] if isinstance(request.stop, str) else request.stop,
        seed=request.seed,
        presence_penalty=request.presence_penalty,
        frequency_penalty=request.frequency_penalty,
        parallel_tool_calls=False if is_serial else None,  # Wires refuse it without tools, and true is their default.
        **request.other_settings,
    )


def warn_of_unsent(request: Request, wire: Wire | None, provider: str) -> None:
    for name in wire_settings(request):
        if wire is None or name not in wire.settings:
            warnings.warn(f"{name!r} was not sent to {provider}. If its API has it, use extra_body.", stacklevel=2)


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


def has_tools(request: Request) -> bool:
    return bool(request.tools or request.native_tools or "tools" in (request.extra_body or ()))


def is_forced(choice: str | None) -> bool:
    """Whether this `tool_choice` demands a call."""
    return choice not in (None, "auto", "none")


def names_a_tool(choice: str | None) -> bool:
    """Whether this `tool_choice` demands a call of one tool."""
    return is_forced(choice) and choice != "required"


def tool_choice_of(request: Request) -> str | None:
    """The choice to send. Wires refuse one that comes without tools."""
    choice = request.tool_choice
    if not is_forced(choice):
        return choice if has_tools(request) else None
    if not has_tools(request):
        raise ValueError(f"tool_choice is {choice!r}, but the request has no tools.")
    names = [tool.name for tool in request.tools]
    if not isinstance(choice, str) or (names and not request.native_tools and choice not in ("required", *names)):
        raise ValueError(f"tool_choice is auto, none, required or a tool's name ({', '.join(names)}), not {choice!r}.")
    return choice


def with_instruction(system: str | None, words: str) -> str:
    return f"{system}\n\n{words}" if system else words


def asked_in_words(request: Request) -> Request:
    """The request with its output schema in the system text, for when the wire cannot enforce it."""
    ask = f"Give your final answer as JSON alone, with no code fence, by this schema:\n{dumps(request.output_schema)}"
    return changed(request, system=with_instruction(request.system, ask), output_schema=None)


def own_fields(part: Mapping[str, Any], dialect: str) -> Json:
    """What an image or a file has for this wire alone."""
    fields: Json = part.get("fields", {}).get(dialect, {})
    return fields


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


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
