"""The body of a Converse request. The model's id, and whether to stream, go in the URL."""

import re
from dataclasses import replace

from turnwire.adapters.building import schemas
from turnwire.adapters.building.caching import place_marks
from turnwire.adapters.building.history import IdRule, Target, for_request, split_system
from turnwire.adapters.building.request import (
    Request,
    asked_in_words,
    effort_of,
    has_tools,
    is_forced,
    present,
    tool_choice_of,
    wire_settings,
)
from turnwire.adapters.wires.anthropic.request import current_turn, default_limit, thinking_fields, tool_choice_field
from turnwire.adapters.wires.converse.messages import MessageWriter
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps

_IDS = IdRule(re.compile(r"[a-zA-Z0-9_.:-]{1,64}"), stem=55)
_CLAUDE_IDS = IdRule(re.compile(r"[a-zA-Z0-9_-]{1,64}"), stem=55)


def build(request: Request, model: str, *, issuer: str | None) -> Json:
    """The body. Raises ValueError for a malformed history."""
    info, schema = request.info, None
    is_claude = info.converse_form == "claude"
    if request.output_schema is not None:
        schema = schemas.strict_for_anthropic(request.output_schema) if info.output == "schema" else None
        request = request if schema else asked_in_words(request)
    target = Target("converse", issuer, _CLAUDE_IDS if is_claude else _IDS)
    opening, steps = split_system(for_request(request, target, "first"))
    # Converse has no choice of "none". Claude takes one of its own, and any other model is shown no tools.
    tools = _tools(request) if is_claude or tool_choice_of(request) != "none" else []
    writer = MessageWriter(model, info, has_tools=bool(tools) or has_own_tools(request))
    system = [block for step in opening for block in writer.prompt(step.parts)]
    messages = writer.messages(steps)

    if is_claude:
        turn = current_turn(steps)
        opened_thinking = not turn or any("reasoningContent" in block for block in writer.reply(turn[0])[:1])
        fields = _claude_fields(request, opened_thinking=opened_thinking)
    else:
        fields = _other_fields(request)
    # Bedrock's own default for Claude can be as low as 4,096 tokens, thinking included.
    limit = fields.pop("max_tokens", None) or request.max_tokens or (default_limit(info) if is_claude else None)
    config = present(tools=tools or None, toolChoice=None if "tool_choice" in fields else _choice(request))

    place_marks(request, tools if is_claude else [], system, messages)  # Nova refuses a point among the tools.
    for blocks in (tools, system, *(message["content"] for message in messages)):
        if any("cache_control" in block for block in blocks):
            blocks[:] = _with_cache_points(blocks, is_claude=is_claude)
    return present(
        messages=messages,
        system=system or None,
        inferenceConfig=present(maxTokens=limit, temperature=request.temperature) or None,
        toolConfig=config or None,
        additionalModelRequestFields=fields or None,
        outputConfig=_output_config(schema) if schema else None,
    )


def has_own_tools(request: Request) -> bool:
    """Whether the request's `extra_body` brings tools."""
    return bool(((request.extra_body or {}).get("toolConfig") or {}).get("tools"))


def _tools(request: Request) -> list[Json]:
    specs = [
        present(name=tool.name, description=tool.description or None, inputSchema={"json": tool.schema})
        | ({"strict": True} if tool.options.get("strict") else {})
        for tool in request.tools
    ]
    return [*({"toolSpec": spec} for spec in specs), *request.native_tools]


def _choice(request: Request) -> Json | None:
    """Nothing is sent for "auto", which is the default, since some models refuse the field."""
    if not is_forced(choice := tool_choice_of(request)):
        return None
    return {"any": {}} if choice == "required" else {"tool": {"name": choice}}


def _claude_fields(request: Request, *, opened_thinking: bool) -> Json:
    """What Converse cannot say goes in Anthropic's own words, with the `max_tokens` that a budget needs."""
    # Reports differ on how Bedrock spells `block_binding`, and a wrong name would fail every request. Without it, only
    # thinking that has gone stale is refused, which is mended.
    unbound = replace(request, info=replace(request.info, binds_reasoning=False))
    fields = thinking_fields(unbound, opened_thinking=opened_thinking) | present(top_k=request.top_k)
    if has_tools(request) and (request.tool_choice == "none" or "parallel_tool_calls" in wire_settings(request)):
        fields |= tool_choice_field(request)  # Bedrock refuses it beside a `toolChoice`.
    return fields


def _other_fields(request: Request) -> Json:
    reasoning, form = request.reasoning, request.info.converse_form
    fields: Json = {"inferenceConfig": {"topK": request.top_k}} if form == "nova" and request.top_k is not None else {}
    if reasoning is None or isinstance(reasoning, dict):
        return fields | (reasoning or {})
    effort = effort_of(reasoning)
    if form == "nova" and effort != "none":
        effort = "medium" if effort == "high" and request.max_tokens else effort  # "high" is refused beside a limit.
        fields["reasoningConfig"] = {"type": "enabled", "maxReasoningEffort": effort}
    elif form == "reasoning":
        fields[form] = {"effort": effort}
    elif form in ("reasoning_effort", "reasoning_config"):
        fields[form] = effort
    return fields


def _output_config(schema: Json) -> Json:
    definition = {"name": "answer", "schema": dumps(schema)}
    return {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": definition}}}


def _with_cache_points(blocks: list[Json], *, is_claude: bool) -> list[Json]:
    """The blocks, with a cache point in place of each of Anthropic's marks, as late as the model takes one."""
    spelled: list[Json] = []
    for block in blocks:
        spelled.append({key: value for key, value in block.items() if key != "cache_control"})
        if mark := block.get("cache_control"):
            at = len(spelled)
            while at and not _takes_point(spelled[at - 1], is_claude=is_claude):
                at -= 1
            if at and "cachePoint" not in spelled[at - 1]:
                ttl = mark.get("ttl") if mark.get("ttl") != "5m" else None  # Most models refuse even the default.
                spelled.insert(at, {"cachePoint": present(type="default", ttl=ttl)})
    return spelled


def _takes_point(block: Json, *, is_claude: bool) -> bool:
    """Claude refuses a point just after any document but a PDF, and Nova after anything but text."""
    if is_claude:
        return bool(block.get("document", {}).get("format", "pdf") == "pdf")
    return "text" in block
