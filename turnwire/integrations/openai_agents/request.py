"""The SDK's settings and tools, as a request."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from agents import AgentOutputSchemaBase, FunctionTool, Handoff, ModelSettings, Tool
from agents.exceptions import UserError
from agents.items import TResponseInputItem
from agents.models.openai_responses import Converter
from pydantic_core import to_jsonable_python

from turnwire.adapters.building.request import Request, ToolSpec, present
from turnwire.adapters.provider import Provider
from turnwire.blocks.events import Json
from turnwire.integrations.bridge.settings import dialect_of, with_settings
from turnwire.integrations.openai_agents.items import history_of, stored_calls

_NOT_FOR_THE_API = ("retry", "timeout", "include_usage", "preserve_raw_usage")
"""The SDK's runner sees to the first two, and we always do the others."""
_SETTINGS = tuple(field.name for field in fields(ModelSettings) if field.name not in _NOT_FOR_THE_API)
_OPENAI_ALONE = ("metadata", "context_management")
"""Anthropic has fields of these names, in other shapes."""


def request_of(
    model: Provider,
    system: str | None,
    input: str | list[TResponseInputItem],
    given: ModelSettings,
    tools: Sequence[Tool | Handoff],
    output: AgentOutputSchemaBase | None,
    stored: Json,
) -> Request:
    """`stored` names what OpenAI holds: a previous response, a conversation or a prompt."""
    dialect, history = dialect_of(model), history_of(input)
    settings = {name: value for name in _SETTINGS if (value := getattr(given, name)) is not None}
    settings["extra_body"] = settings.pop("extra_args", {}) | dict(settings.get("extra_body") or {})
    reasoning = settings["reasoning"].model_dump(exclude_none=True) if "reasoning" in settings else {}
    settings["reasoning"] = reasoning.pop("effort", None)
    settings |= {f"reasoning_{name.removeprefix('generate_')}": value for name, value in reasoning.items()}
    functions = [tool for tool in tools if _is_plain(tool, dialect)]
    own: Any = [tool for tool in tools if not _is_plain(tool, dialect)]
    calls, native_tools = [], []
    if dialect == "openai-responses":
        native_tools = _openai_tools(model, own, settings)
        settings |= {name.replace("conversation_id", "conversation"): value for name, value in stored.items() if value}
        if settings.keys() & {"previous_response_id", "conversation"}:
            calls = stored_calls(history)
            settings.setdefault("store", True)
        elif "store" not in settings:  # The runner may go on from this response's id, and does not tell its model so.
            settings["extra_body"].setdefault("store", None)
    elif names := [*(type(tool).__name__ for tool in own), *(name for name, value in stored.items() if value)]:
        raise UserError(f"{names[0]} needs OpenAI's Responses API, which {model.name} is not. Use openai:MODEL.")
    unsent = {name: settings.pop(name) for name in _OPENAI_ALONE if name in settings and dialect == "anthropic"}
    request = Request(
        history=[*calls, *history],
        system=system,
        tools=[_spec_of(tool, model) for tool in functions],
        native_tools=native_tools,
        output_schema=output.json_schema() if output and not output.is_plain_text() else None,
        other_settings=unsent,
        is_stored=bool(calls),
    )
    return with_settings(request, model, settings)


def _is_plain(tool: Tool | Handoff, dialect: str) -> bool:
    """Whether it is a function that every wire can spell. OpenAI also has namespaces, and tools that load later."""
    if not isinstance(tool, FunctionTool):
        return isinstance(tool, Handoff)
    is_special = tool.qualified_name != tool.name or tool.defer_loading or tool.allowed_callers
    return not (is_special and dialect == "openai-responses")


def _openai_tools(model: Provider, tools: list[Tool], settings: Json) -> list[Json]:
    """The SDK's own spelling of them. It adds to `settings` what they need."""
    include, native_tools = settings.pop("response_include", []), []
    if tools:
        converted = Converter.convert_tools(tools, [], model=model.model)
        include = [*include, *converted.includes]
        native_tools = [present(**tool) for tool in to_jsonable_python(converted.tools)]
    if not isinstance(settings.get("tool_choice"), str | None):
        choice = Converter.convert_tool_choice(settings.pop("tool_choice"))
        settings["extra_body"] = {"tool_choice": choice, **settings["extra_body"]}
    settings["include"] = include or None
    return native_tools


def _spec_of(tool: Any, model: Provider) -> ToolSpec:
    # The SDK's schemas are strict by OpenAI's rules, which are not those of other providers.
    strict = {"strict": True} if model.name == "openai" and tool.strict_json_schema else {}
    if isinstance(tool, Handoff):
        return ToolSpec(tool.tool_name, tool.tool_description, tool.input_json_schema, strict)
    return ToolSpec(tool.name, tool.description, tool.params_json_schema, strict)
