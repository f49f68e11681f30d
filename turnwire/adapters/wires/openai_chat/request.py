"""The body of a Chat Completions request."""

import re

from turnwire.adapters.building import schemas
from turnwire.adapters.building.history import IdRule, Target, for_request, split_system
from turnwire.adapters.building.request import Reasoning, Request, effort_of, present, text_part, tool_choice_of
from turnwire.adapters.models.vendors import COMPATIBLE, Vendor
from turnwire.adapters.wires.openai_chat.messages import IDS, spell
from turnwire.blocks.events import Json

_NINE_CHARACTERS = IdRule(re.compile(r"[a-zA-Z0-9]{9}"), stem=0)
_OPENAI_REASONER = re.compile(r"o\d|gpt-[5-9]")


def build(request: Request, model: str, *, issuer: str | None, vendor: Vendor = COMPATIBLE) -> Json:
    """The body. Raises ValueError for a malformed history or a part that the wire cannot carry."""
    request, response_format = _output(request, vendor)
    steps = for_request(request, Target("openai-chat", issuer, _NINE_CHARACTERS if vendor.nine_character_ids else IDS))
    if vendor.strict_order:
        system, steps = split_system(steps)
        messages = [{"role": "system", "content": text} for text in system] + _in_strict_order(spell(steps, vendor))
    else:
        messages = spell(steps, vendor)
    messages = _with_one_opening_system(messages)
    if request.cache and vendor.cache_control:
        _mark_for_caching(messages)
    # OpenAI's reasoning models refuse max_tokens wherever they are hosted, as on Azure.
    limit_field = "max_completion_tokens" if _OPENAI_REASONER.match(model) else vendor.max_tokens_field
    body = present(
        model=model,
        stream=not request.whole,
        stream_options={"include_usage": True} if vendor.stream_options and not request.whole else None,
        messages=messages,
        temperature=request.temperature,
        response_format=response_format,
        **{limit_field: request.max_tokens},
    )
    return body | _tools(request) | _reasoning(request.reasoning, vendor)


def _output(request: Request, vendor: Vendor) -> tuple[Request, Json | None]:
    if request.output_schema is None:
        return request, None
    json_schema = schemas.openai_format(request.output_schema)
    if json_schema is None or (request.tools and not vendor.format_with_tools):
        return schemas.asked_in_words(request), None
    if not vendor.json_schema:
        return schemas.asked_in_words(request), {"type": "json_object"}
    return request, {"type": "json_schema", "json_schema": json_schema}


def _with_one_opening_system(messages: list[Json]) -> list[Json]:
    """Many open models' templates raise on a second system message."""
    count = next((index for index, message in enumerate(messages) if message["role"] != "system"), len(messages))
    if count < 2:
        return messages
    return [{"role": "system", "content": "\n\n".join(m["content"] for m in messages[:count])}, *messages[count:]]


def _in_strict_order(messages: list[Json]) -> list[Json]:
    ordered: list[Json] = []
    for message in messages:
        if message["role"] == "user" and ordered and ordered[-1]["role"] == "tool":
            ordered.append({"role": "assistant", "content": "I have the results."})
        ordered.append(message)
    if ordered[-1]["role"] == "assistant":
        ordered[-1]["prefix"] = True
    return ordered


def _mark_for_caching(messages: list[Json]) -> None:
    for message in (messages[0], messages[-1]):
        if content := message["content"]:
            *rest, last = [text_part(content)] if isinstance(content, str) else content
            message["content"] = [*rest, {**last, "cache_control": {"type": "ephemeral"}}]


def _tools(request: Request) -> Json:
    functions = [
        {"name": tool.name, "description": tool.description, "parameters": schemas.parameters_of(tool.parameters)}
        | tool.options_among("strict")
        for tool in request.tools
    ]
    tools = [*({"type": "function", "function": function} for function in functions), *request.native_tools]
    fields = present(tools=tools or None, tool_choice=(choice := tool_choice_of(request)))
    if choice not in (None, "auto", "none", "required"):
        kind = "custom" if any(t.get("custom", {}).get("name") == choice for t in request.native_tools) else "function"
        fields["tool_choice"] = {"type": kind, kind: {"name": choice}}
    return fields


def _reasoning(reasoning: Reasoning | None, vendor: Vendor) -> Json:
    setting = vendor.reasoning_setting
    if reasoning is None:
        return {}
    if isinstance(reasoning, dict):
        return reasoning if setting == "reasoning_effort" else {setting: reasoning}
    effort = effort_of(reasoning)
    if setting == "thinking":
        if effort == "none":
            return {setting: {"type": "disabled"}}
        return present(thinking={"type": "enabled"}, reasoning_effort=effort if vendor.effort_with_thinking else None)
    if setting == "reasoning":
        return {setting: {"max_tokens": reasoning} if reasoning and isinstance(reasoning, int) else {"effort": effort}}
    return {setting: "high" if vendor.only_high_effort and effort != "none" else effort}
