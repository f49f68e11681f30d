"""The body of a Chat Completions request."""

import re
from itertools import takewhile

from turnwire.adapters.building.caching import place_marks
from turnwire.adapters.building.history import CONTINUE, NO_REPLY, IdRule, Target, for_request, split_system
from turnwire.adapters.building.request import (
    Reasoning,
    Request,
    effort_of,
    names_a_tool,
    present,
    text_part,
    tool_choice_of,
)
from turnwire.adapters.models.info import ModelInfo
from turnwire.adapters.models.vendors import COMPATIBLE, VENDORS
from turnwire.adapters.wires.openai_chat.fields import cache_fields, output_format
from turnwire.adapters.wires.openai_chat.messages import IDS, spell
from turnwire.blocks.events import Json

_NINE_CHARACTERS = IdRule(re.compile(r"[a-zA-Z0-9]{9}"), stem=0)
_BETWEEN = {"user": NO_REPLY, "tool": "I have the results."}
"""What stands for the model between a message of this role and the user's next."""


def build(request: Request, model: str, *, issuer: str | None) -> Json:
    """The body. Raises ValueError for a malformed history."""
    info = request.info
    vendor = VENDORS.get(info.vendor or "", COMPATIBLE)
    request, response_format = output_format(request)
    steps = for_request(request, Target("openai-chat", issuer, _NINE_CHARACTERS if vendor.nine_character_ids else IDS))
    if info.alternates:
        system, rest = split_system(steps)
        steps = [*system, *rest]
    messages = _with_one_opening_system(spell(steps, vendor, info))
    if info.alternates:
        messages = _alternating(messages)
    if vendor.marks_prefill and messages[-1]["role"] == "assistant":
        messages[-1]["prefix"] = True
    if vendor.cache_control and info.cache_marks:
        _mark_for_caching(request, messages)
    asks_usage = vendor.stream_options and not request.whole and "stream_options" not in info.refuses
    body = present(
        model=model,
        stream=not request.whole,
        stream_options={"include_usage": True} if asks_usage else None,
        messages=messages,
        temperature=request.temperature,
        response_format=response_format,
        **{info.limit_field: request.max_tokens, vendor.seed_field: request.seed},
    )
    return body | _tools(request) | _reasoning(request.reasoning, info) | cache_fields(request)


def _with_one_opening_system(messages: list[Json]) -> list[Json]:
    """Many open models' templates raise on a second system message."""
    texts = [message["content"] for message in takewhile(lambda message: message["role"] == "system", messages)]
    if len(texts) < 2:
        return messages
    is_plain = all(isinstance(text, str) for text in texts)
    content = "\n\n".join(texts) if is_plain else [part for text in texts for part in _as_parts(text)]
    return [{"role": "system", "content": content}, *messages[len(texts) :]]


def _alternating(messages: list[Json]) -> list[Json]:
    """A message goes between two of one side. Joining them would change one that is already cached."""
    ordered = messages[:1]
    for message in messages[1:]:
        role, before = message["role"], ordered[-1]["role"]
        if role == "user" and before in _BETWEEN:
            ordered.append({"role": "assistant", "content": _BETWEEN[before]})
        elif role == before == "assistant":
            ordered.append({"role": "user", "content": CONTINUE})
        ordered.append(message)
    return ordered


def _mark_for_caching(request: Request, messages: list[Json]) -> None:
    if request.cache:  # Only a part can hold a mark. Those without are parts too, so that a later request is the same.
        for message in messages:
            if message["role"] != "assistant" and message["content"]:
                message["content"] = _as_parts(message["content"])
    has_system = messages[0]["role"] == "system" and isinstance(messages[0]["content"], list)
    place_marks(request, [], messages[0]["content"] if has_system else [], messages[has_system:])


def _as_parts(content: str | list[Json]) -> list[Json]:
    return [text_part(content)] if isinstance(content, str) else content


def _tools(request: Request) -> Json:
    functions = [
        {"name": tool.name, "description": tool.description, "parameters": tool.schema} | tool.options_among("strict")
        for tool in request.tools
    ]
    tools = [*({"type": "function", "function": function} for function in functions), *request.native_tools]
    fields = present(tools=tools or None, tool_choice=(choice := tool_choice_of(request)))
    if names_a_tool(choice):
        kind = "custom" if any(t.get("custom", {}).get("name") == choice for t in request.native_tools) else "function"
        fields["tool_choice"] = {"type": kind, kind: {"name": choice}}
    return fields


def _reasoning(reasoning: Reasoning | None, info: ModelInfo) -> Json:
    setting = info.reasoning_field
    if reasoning is None:
        return {}
    if isinstance(reasoning, dict):
        return reasoning if setting == "reasoning_effort" else {setting: reasoning}
    effort = effort_of(reasoning)
    if setting == "thinking":
        if effort == "none":
            return {setting: {"type": "disabled"}}
        return present(thinking={"type": "enabled"}, reasoning_effort=effort if info.effort_with_thinking else None)
    if setting == "reasoning":
        return {setting: {"max_tokens": reasoning} if reasoning and isinstance(reasoning, int) else {"effort": effort}}
    return {setting: effort}
