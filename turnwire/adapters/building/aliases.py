"""Names of tools and parameters that an API refuses: sent as names that it takes, and given back as they were."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Any

from msgspec import structs

from turnwire.adapters.building.history import legal_name
from turnwire.adapters.building.request import Request, ToolSpec
from turnwire.blocks.events import AttemptUpdate, Event, Json, ToolCallEnd, ToolCallStart
from turnwire.blocks.jsontext import dumps


@dataclass(frozen=True, slots=True)
class Aliases:
    tools: dict[str, str]
    """The alias of each tool that needs one."""
    parameters: dict[str, dict[str, str]]
    """By a tool's own name, the alias of each parameter that needs one."""

    def applied(self, request: Request) -> Request:
        """The request with its tools under their aliases."""
        choices: Json = {name: getattr(request, name) for name in ("tool_choice", "met_choice")}
        choices = {name: self.tools.get(choice, choice) for name, choice in choices.items()}
        return replace(request, tools=[self._tool(tool) for tool in request.tools], **choices)

    def call(self, part: Json) -> Json:
        """A stored call, as the model wrote it."""
        name, input = part.get("name", ""), part.get("input")
        if isinstance(input, dict) and (names := self.parameters.get(name)):
            part = {**part, "input": (input := _renamed(input, names)), "text": dumps(input)}
        return {**part, "name": self.tools[name]} if name in self.tools else part

    def restored(self, event: Event) -> Event:
        """An event of the reply, with the names that the user gave."""
        if isinstance(event, AttemptUpdate):
            return structs.replace(event, ends=[self.restored(end) for end in event.ends])
        if not isinstance(event, (ToolCallStart, ToolCallEnd)):
            return event
        name = _inverse(self.tools).get(event.name or "", event.name)
        names = _inverse(self.parameters.get(name or "", {}))
        if isinstance(event, ToolCallEnd) and isinstance(event.input, dict) and names.keys() & event.input:
            input = _renamed(event.input, names)
            return structs.replace(event, name=name, input=input, text=dumps(input), replaced=True)
        return structs.replace(event, name=name)

    def _tool(self, tool: ToolSpec) -> ToolSpec:
        schema = tool.schema
        if names := self.parameters.get(tool.name):
            schema = {**schema, "properties": _renamed(schema["properties"], names)}
            schema["required"] = [names.get(name, name) for name in schema.get("required", ())]
        return replace(tool, name=self.tools.get(tool.name, tool.name), parameters=schema)


def aliases_for(tools: Sequence[ToolSpec], tool_names: str | None, property_names: str | None) -> Aliases | None:
    """The aliases that these tools need under two regular expressions, or None if they need none."""
    names = _aliases([tool.name for tool in tools], tool_names)
    parameters = {tool.name: found for tool in tools if (found := _aliases(tool.schema["properties"], property_names))}
    return Aliases(names, parameters) if names or parameters else None


def _aliases(names: Any, pattern: str | None) -> dict[str, str]:
    """A hash keeps two names apart that differ only in their illegal characters."""
    is_legal = re.compile(pattern or r"(?s).*").fullmatch
    return {
        name: f"{legal_name(name)[:57]}_{blake2b(name.encode(errors='replace'), digest_size=3).hexdigest()}"
        for name in names
        if not is_legal(name)
    }


def _renamed(values: Json, names: Mapping[str, str]) -> Json:
    return {names.get(name, name): value for name, value in values.items()}


def _inverse(names: Mapping[str, str]) -> dict[str, str]:
    return {alias: name for name, alias in names.items()}
