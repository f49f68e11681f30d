"""Which tools the model is offered, and whether it must call one."""

from pydantic_ai.exceptions import UserError
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.settings import ToolChoice, ToolOrOutput
from pydantic_ai.tools import ToolDefinition

from turnwire.adapters.provider import Provider
from turnwire.adapters.request import ToolSpec
from turnwire.integrations.bridge.settings import strict, takes_forced_call


def tools_of(
    model: Provider, choice: ToolChoice, parameters: ModelRequestParameters
) -> tuple[list[ToolSpec], str | None]:
    """A request's `tools` and `tool_choice`."""
    declared = {name: _spec_of(model, tool) for name, tool in parameters.declared_tool_defs.items()}
    outputs = [tool.name for tool in parameters.output_tools]
    match choice:
        case "required":
            return list(declared.values()), "required"
        case [_, *_]:
            return _among(declared, choice), "required"
        case "none" | []:
            names = outputs
        case ToolOrOutput():
            names = [*choice.function_tools, *outputs]
        case _:
            names = list(declared)
    if not names:  # The tools stay, since the history may hold calls to them.
        return list(declared.values()), "none" if declared else None
    must_call = not parameters.allow_text_output and takes_forced_call(model)
    return _among(declared, names), "required" if must_call else None


def _among(declared: dict[str, ToolSpec], names: list[str]) -> list[ToolSpec]:
    """A name may be absent, since a toolset can offer other tools at each step."""
    if tools := [tool for name, tool in declared.items() if name in names]:
        return tools
    raise UserError(f"tool_choice names {names}, but the tools are {list(declared)}.")


def _spec_of(model: Provider, tool: ToolDefinition) -> ToolSpec:
    spec = ToolSpec(tool.name, tool.description or "", tool.parameters_json_schema)
    return strict(model, spec) if tool.strict else spec
