"""The body of a Messages request."""

import re
from itertools import takewhile
from typing import Any

from turnwire.adapters.building import schemas
from turnwire.adapters.building.caching import THINKING, marked, place_marks
from turnwire.adapters.building.fitting import shows_reasoning
from turnwire.adapters.building.history import (
    HostedResult,
    IdRule,
    PairedCall,
    PromptStep,
    ReplyStep,
    Step,
    SystemPlace,
    Target,
    for_request,
    split_system,
)
from turnwire.adapters.building.request import (
    Request,
    asked_in_words,
    effort_of,
    is_forced,
    merged,
    own_fields,
    present,
    text_part,
    tool_choice_of,
    wire_settings,
)
from turnwire.adapters.models.info import UNKNOWN, ModelInfo
from turnwire.adapters.wires.anthropic.betas import compaction_in
from turnwire.blocks.events import Json
from turnwire.blocks.media import file_text, is_image
from turnwire.blocks.messages import MediaPart

_IDS = IdRule(re.compile(r"[a-zA-Z0-9_-]{1,64}"), stem=55)
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_TOOL_OPTIONS = (
    *("strict", "allowed_callers", "defer_loading"),
    *("cache_control", "eager_input_streaming", "input_examples"),
)
_ROOM_TO_ANSWER = 2000


def build(request: Request, model: str, *, issuer: str | None) -> Json:
    """The body. Raises ValueError for a malformed history."""
    info, schema = request.info, None
    if request.output_schema is not None:
        schema = schemas.strict_for_anthropic(request.output_schema) if info.output == "schema" else None
        request = request if schema else asked_in_words(request)
    where: SystemPlace = "after_user" if info.system == "anywhere" else "first"
    opening, steps = split_system(for_request(request, Target("anthropic", issuer, _IDS), where))
    system = [block for step in opening for block in _system_blocks(step, info)]
    turn = current_turn(steps)
    # Before `_messages`, which adds to a step's parts the blocks of those that join it.
    opened_thinking = not turn or any(block["type"] in THINKING for block in _blocks(turn[0], {}, info, True)[:1])
    body: Json = {"model": model, "stream": not request.whole, "max_tokens": request.max_tokens or default_limit(info)}
    body["messages"] = _messages(steps, turn, info)
    body |= present(system=system or None, container=_container(turn)) | _tools(request)
    body |= thinking_fields(request, opened_thinking=opened_thinking) | present(temperature=request.temperature)
    if schema:
        body = merged(body, {"output_config": {"format": {"type": "json_schema", "schema": schema}}})
    if request.only_compacts:
        body["compaction"] = {"type": "summarize"}
    elif (compaction := compaction_in(body)) and "signature" not in compaction:  # It is refused without its edit.
        body["context_management"] = {"edits": [{"type": "compact_20260112"}]}
    place_marks(request, body.get("tools", []), system, body["messages"])
    return body


def thinking_fields(request: Request, *, opened_thinking: bool) -> Json:
    """How Claude is told to reason, on any wire. `opened_thinking` is false if this turn began without thinking."""
    reasoning, info = request.reasoning, request.info
    fields: Json = {}
    # Thinking on a budget is refused beside a forced call, and in a turn that began without it.
    takes_budget = opened_thinking and not is_forced(request.tool_choice)
    if isinstance(reasoning, dict):
        fields = {"thinking": reasoning, "max_tokens": _limit_for(reasoning.get("budget_tokens", 0), request)}
    elif reasoning in ("none", 0):
        fields = {"thinking": {"type": info.reasoning_off}}
    elif isinstance(reasoning, int) and takes_budget:
        thinking = {"type": "enabled", "budget_tokens": reasoning}
        fields = {"thinking": thinking, "max_tokens": _limit_for(reasoning, request)}
    elif reasoning is not None and not info.only_budgets:
        thinking = present(type="adaptive", display="summarized" if shows_reasoning(request) else None)
        fields = {"thinking": thinking, "output_config": {"effort": effort_of(reasoning)}}
    if info.binds_reasoning and (thinking := fields.get("thinking", {"type": "adaptive"})).get("type") == "adaptive":
        # Else a change to the system text or the tools makes the API refuse all earlier thinking, for good.
        fields["thinking"] = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}, **thinking}
    return fields


def default_limit(info: ModelInfo) -> int:
    return min(info.default_output, info.max_output or info.default_output)


def is_short(request: Request, info: ModelInfo) -> bool:
    """Whether the reply is sure to be finished in the ten minutes that the API gives a request without a stream."""
    limit = (request.extra_body or {}).get("max_tokens", request.max_tokens)
    if limit is None and request.reasoning in (None, "none", 0):  # A budget for thinking raises the default.
        limit = default_limit(info)
    return isinstance(limit, int) and limit <= info.max_whole_output


def current_turn(steps: list[Step]) -> list[ReplyStep]:
    """The replies since the user last spoke."""
    latest = takewhile(lambda step: step.role != "user", reversed(steps))
    return [step for step in latest if isinstance(step, ReplyStep)][::-1]


def _container(turn: list[ReplyStep]) -> str | None:
    """Code that waits for one of our tools lives in a container. An earlier turn's may have expired."""
    containers = (reply.native(reply.message).get("container") for reply in reversed(turn))
    return next((container.get("id") for container in containers if container), None)


def _messages(steps: list[Step], turn: list[ReplyStep], info: ModelInfo) -> list[Json]:
    messages: list[Json] = []
    hosts: dict[str | None, str] = {}
    in_turn = set(map(id, turn))
    role = None
    for step in steps:
        blocks = step.parts
        for part in blocks:  # A bare text part is a block as it is, and copies would set off the garbage collector.
            if type(part) is not dict or len(part) > 2 or part["type"] != "text" or not part["text"].strip():
                blocks = _blocks(step, hosts, info, id(step) in in_turn)
                break
        if step.role == role:
            messages[-1]["content"] += blocks
        elif blocks:
            role = step.role
            messages.append({"role": role, "content": blocks})
        if step.calls:
            role = "user"
            attached = [block for call in step.calls if call.is_error for block in _error_media(call)]
            messages.append({"role": role, "content": [*(_result(call, info) for call in step.calls), *attached]})
    last = messages[-1]["content"][-1]
    if role == "assistant" and last["type"] == "text":  # It may not end in whitespace.
        messages[-1]["content"][-1] = {**last, "text": last["text"].rstrip()}
    return messages


def user_blocks(parts: list[Any], info: ModelInfo = UNKNOWN) -> list[Json]:
    """A user's text, images and files as content blocks."""
    kept = [part for part in parts if part["type"] != "text" or part["text"].strip()]
    return [marked(text_part(part["text"]) if part["type"] == "text" else _media(part), part, info) for part in kept]


def _system_blocks(step: PromptStep, info: ModelInfo) -> list[Json]:
    return user_blocks(step.parts, info) if any("cache" in part for part in step.parts) else [text_part(step.text)]


def _blocks(step: Step, hosts: dict[str | None, str], info: ModelInfo, in_turn: bool) -> list[Json]:
    if isinstance(step, PromptStep):
        return user_blocks(step.parts, info)
    # The API refuses its own call without a result, unless it stopped there itself and is now to go on.
    resumes = in_turn and step.message.get("stop") in ("pause", "tool_use")
    blocks: list[Json] = []
    for part in step.parts:
        if isinstance(part, PairedCall):
            if not part.hosted or part.answered_inside or resumes:
                blocks.append(_call(part, step, hosts))
        elif isinstance(part, HostedResult):
            blocks.append({**part.native, "tool_use_id": part.call.id})
        elif kept := _block(part, step):
            if kept["type"] == "fallback":  # The API refuses these from the model that declined.
                blocks = [block for block in blocks if block["type"] not in (*THINKING, "connector_text")]
            blocks.append(marked(kept, part, info))
    while blocks and blocks[-1]["type"] in THINKING:  # An abort can leave this, and a message may not end in it.
        blocks.pop()
    return blocks


def _call(call: PairedCall, reply: ReplyStep, hosts: dict[str | None, str]) -> Json:
    """`hosts` maps the native id of each of the API's own calls so far to the id that it is sent under."""
    block = {"type": "tool_use", **reply.native(call.part), "id": call.id, "name": call.name, "input": call.input}
    if call.hosted:
        hosts[call.part.get("id")] = call.id
    if host := (block.get("caller") or {}).get("tool_id"):  # Code made this call, and that code may be left out.
        block["caller"] = {**block["caller"], "tool_id": hosts[host]} if host in hosts else {"type": "direct"}
    return block


def _block(part: Json, reply: ReplyStep) -> Json | None:
    if part["type"] == "native":
        return part.get("data")
    if part["type"] == "reasoning":
        native = reply.native(part)
        if native.get("type") == "redacted_thinking":
            return native
        signed = native.get("signature") and part.get("status") != "cut"
        return {"type": "thinking", "thinking": part["text"], **native} if signed else None
    if not part["text"].strip():
        return None
    block = text_part(part["text"])
    if reply.own and part.get("citations"):  # A response's citation has a file_id, which a request's may not.
        block["citations"] = [{k: v for k, v in cited.items() if k != "file_id"} for cited in part["citations"]]
    return block


def _result(call: PairedCall, info: ModelInfo) -> Json:
    text = call.output
    text = text if text.strip() else ""
    block: Json = {"type": "tool_result", "tool_use_id": call.id, "content": text}
    if call.is_error:
        block["is_error"] = True
    elif media := [_media(part) for part in call.media]:
        block["content"] = [text_part(text), *media] if text else media
    return marked(block, call.result, info)


def _error_media(call: PairedCall) -> list[Json]:
    """The API takes only text in an error, so its images and files follow the results."""
    return [text_part(f"From the error of call {call.id}:"), *map(_media, call.media)] if call.media else []


def _media(part: MediaPart) -> Json:
    kind = "image" if is_image(part) else "document"
    if "url" in part:
        source = {"type": "url", "url": part["url"]}
    elif "file_id" in part:
        source = {"type": "file", "file_id": part["file_id"]}
    elif (text := file_text(part)) is not None:
        source = {"type": "text", "media_type": "text/plain", "data": text}
    else:
        source = {"type": "base64", "media_type": part["media_type"], "data": part["data"]}
    block = present(type=kind, source=source, title=part.get("name") if kind == "document" else None)
    return merged(block, own_fields(part, "anthropic"))


def _tools(request: Request) -> Json:
    tools = [
        present(name=t.name, description=t.description or None, input_schema=t.schema) | t.options_among(*_TOOL_OPTIONS)
        for t in request.tools
    ]
    return present(tools=[*tools, *request.native_tools] or None) | tool_choice_field(request)


def tool_choice_field(request: Request) -> Json:
    """How Claude is told whether to call, and how often, on any wire."""
    fields: Json = {}
    if choice := tool_choice_of(request):
        fields["tool_choice"] = {"type": _CHOICES[choice]} if choice in _CHOICES else {"type": "tool", "name": choice}
    if "parallel_tool_calls" in wire_settings(request):
        fields["tool_choice"] = {"type": "auto", **fields.get("tool_choice", {}), "disable_parallel_tool_use": True}
    return fields


def _limit_for(budget: int, request: Request) -> int:
    """`max_tokens` includes the thinking."""
    limit = max(default_limit(request.info), budget + _ROOM_TO_ANSWER)
    return request.max_tokens or min(limit, request.info.max_output or limit)
