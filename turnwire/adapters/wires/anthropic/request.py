"""The body of a Messages request."""

import re
from itertools import takewhile
from typing import Any

from turnwire.adapters.building import schemas
from turnwire.adapters.building.history import (
    HostedResult,
    IdRule,
    PairedCall,
    PromptStep,
    ReplyStep,
    Step,
    Target,
    for_request,
    split_system,
)
from turnwire.adapters.building.request import (
    Request,
    budget_of,
    effort_of,
    merged,
    present,
    text_part,
    tool_choice_of,
    wire_settings,
)
from turnwire.adapters.models.claude import ClaudeTraits, claude
from turnwire.blocks.events import Json
from turnwire.blocks.media import file_text, media_type_of
from turnwire.blocks.messages import MediaPart

_IDS = IdRule(re.compile(r"[a-zA-Z0-9_-]{1,64}"), stem=55)
_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_THINKING = ("thinking", "redacted_thinking")
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_TOOL_OPTIONS = (
    *("strict", "allowed_callers", "defer_loading"),
    *("cache_control", "eager_input_streaming", "input_examples"),
)
_LEAST_BUDGET = 1024
_ROOM_TO_ANSWER = 2000


def build(request: Request, model: str, *, issuer: str | None) -> Json:
    """The body. Raises ValueError for a malformed history or a part that the wire cannot carry."""
    traits = claude(model)
    schema = None
    if request.output_schema is not None:
        schema = schemas.strict_for_anthropic(request.output_schema) if traits.output_schema else None
        request = request if schema else schemas.asked_in_words(request)
    system, steps = split_system(for_request(request, Target("anthropic", issuer, _IDS)))
    turn = _current_turn(steps)
    body: Json = {"model": model, "stream": not request.whole, "max_tokens": request.max_tokens or traits.max_tokens}
    body["messages"] = _messages(steps, turn)
    body |= present(system=[text_part(text) for text in system] or None, container=_container(turn)) | _tools(request)
    body |= _reasoning(request, traits, turn)
    if schema:
        body = merged(body, {"output_config": {"format": {"type": "json_schema", "schema": schema}}})
    thinks = body.get("thinking", {}).get("type") in ("enabled", "adaptive")
    if request.temperature is not None and traits.temperature and not thinks:
        body["temperature"] = request.temperature
    if request.cache:
        _mark_for_caching(body)
    return body


def is_short(request: Request, model: str) -> bool:
    """Whether the reply is sure to be finished in the ten minutes that the API gives a request without a stream."""
    traits = claude(model)
    limit = (request.extra_body or {}).get("max_tokens", request.max_tokens)
    if limit is None and request.reasoning in (None, "none", 0):  # A budget for thinking raises the default.
        limit = traits.max_tokens
    return isinstance(limit, int) and limit <= traits.unstreamed_tokens


def _current_turn(steps: list[Step]) -> list[ReplyStep]:
    """The replies since the user last spoke."""
    latest = takewhile(lambda step: isinstance(step, ReplyStep), reversed(steps))
    return [step for step in latest if isinstance(step, ReplyStep)][::-1]


def _container(turn: list[ReplyStep]) -> str | None:
    """Code that waits for one of our tools lives in a container. An earlier turn's may have expired."""
    containers = (reply.native(reply.message).get("container") for reply in reversed(turn))
    return next((container.get("id") for container in containers if container), None)


def _messages(steps: list[Step], turn: list[ReplyStep]) -> list[Json]:
    messages: list[Json] = []
    hosts: dict[str | None, str] = {}
    in_turn = set(map(id, turn))
    role = None
    for step in steps:
        blocks = step.parts
        for part in blocks:  # A bare text part is a block as it is, and copies would set off the garbage collector.
            if type(part) is not dict or len(part) > 2 or part["type"] != "text" or not part["text"].strip():
                blocks = _blocks(step, hosts, in_turn=id(step) in in_turn)
                break
        if step.role == role:
            messages[-1]["content"] += blocks
        elif blocks:
            role = step.role
            messages.append({"role": role, "content": blocks})
        if step.calls:
            role = "user"
            attached = [block for call in step.calls if call.is_error for block in _error_media(call)]
            messages.append({"role": role, "content": [*map(_result, step.calls), *attached]})
    last = messages[-1]["content"][-1]
    if role == "assistant" and last["type"] == "text":  # It may not end in whitespace.
        messages[-1]["content"][-1] = {**last, "text": last["text"].rstrip()}
    return messages


def user_blocks(parts: list[Any]) -> list[Json]:
    """A user's text, images and files as content blocks."""
    kept = [part for part in parts if part["type"] != "text" or part["text"].strip()]
    return [text_part(part["text"]) if part["type"] == "text" else _media(part) for part in kept]


def _blocks(step: Step, hosts: dict[str | None, str], *, in_turn: bool) -> list[Json]:
    if isinstance(step, PromptStep):
        return user_blocks(step.parts)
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
                blocks = [block for block in blocks if block["type"] not in (*_THINKING, "connector_text")]
            blocks.append(kept)
    while blocks and blocks[-1]["type"] in _THINKING:  # An abort can leave this, and a message may not end in it.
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


def _result(call: PairedCall) -> Json:
    text = call.output
    text = text if text.strip() else ""
    block: Json = {"type": "tool_result", "tool_use_id": call.id, "content": text}
    if call.is_error:
        block["is_error"] = True
        block["content"] = text or "The tool failed."
    elif media := call.media(_media, text_part):
        block["content"] = [text_part(text), *media] if text else media
    return block


def _error_media(call: PairedCall) -> list[Json]:
    """The API takes only text in an error, so its images and files follow the results."""
    media = call.media(_media, text_part)
    return [text_part(f"From the error of call {call.id}:"), *media] if media else []


def _media(part: MediaPart) -> Json:
    media_type = media_type_of(part)
    if "url" in part:
        kind = "image" if part["type"] == "image" or media_type in _IMAGES else "document"
        source = {"type": "url", "url": part["url"]}
    elif (text := file_text(part)) is not None:
        kind, source = "document", {"type": "text", "media_type": "text/plain", "data": text}
    elif media_type in (*_IMAGES, "application/pdf"):
        kind = "image" if media_type in _IMAGES else "document"
        source = {"type": "base64", "media_type": media_type, "data": part["data"]}
    else:
        raise ValueError(f"Anthropic takes JPEG, PNG, GIF and WebP images, PDFs and text files, not {media_type}.")
    return present(type=kind, source=source, title=part.get("name") if kind == "document" else None)


def _tools(request: Request) -> Json:
    tools = [
        present(name=t.name, description=t.description or None, input_schema=schemas.parameters_of(t.parameters))
        | t.options_among(*_TOOL_OPTIONS)
        for t in request.tools
    ]
    fields = present(tools=[*tools, *request.native_tools] or None)
    if choice := tool_choice_of(request):
        fields["tool_choice"] = {"type": _CHOICES[choice]} if choice in _CHOICES else {"type": "tool", "name": choice}
    if "parallel_tool_calls" in wire_settings(request):
        fields["tool_choice"] = {"type": "auto", **fields.get("tool_choice", {}), "disable_parallel_tool_use": True}
    return fields


def _reasoning(request: Request, traits: ClaudeTraits, turn: list[ReplyStep]) -> Json:
    reasoning = request.reasoning
    if reasoning is None:
        return {}
    if isinstance(reasoning, dict):
        budget = reasoning.get("budget_tokens", 0)
        return {"thinking": reasoning, "max_tokens": request.max_tokens or _limit_for(budget, traits)}
    effort = effort_of(reasoning)
    if effort == "none":
        return {"thinking": {"type": traits.off}} if traits.off else {"output_config": {"effort": "low"}}
    if traits.efforts and (isinstance(reasoning, str) or not traits.budget):
        thinking = {"type": "adaptive", "display": "summarized"}
        return {"thinking": thinking, "output_config": {"effort": traits.efforts.get(effort, effort)}}
    # Thinking on a budget is refused beside a forced call, and in a turn that began without it.
    if request.tool_choice not in (None, "auto", "none") or (turn and not _opens_with_thinking(turn[0])):
        return {}
    budget = max(budget_of(reasoning), _LEAST_BUDGET)
    limit = request.max_tokens or _limit_for(budget, traits)
    if isinstance(reasoning, str) and budget >= limit:
        budget = max(limit // 2, _LEAST_BUDGET)
    if budget >= limit:
        raise ValueError(f"max_tokens ({limit}) includes reasoning, so it must be above the budget of {budget}.")
    return {"thinking": {"type": "enabled", "budget_tokens": budget}, "max_tokens": limit}


def _limit_for(budget: int, traits: ClaudeTraits) -> int:
    return max(traits.max_tokens, budget + _ROOM_TO_ANSWER)


def _opens_with_thinking(reply: ReplyStep) -> bool:
    return any(block["type"] in _THINKING for block in _blocks(reply, {}, in_turn=True)[:1])


def _mark_for_caching(body: Json) -> None:
    """Mark the fixed prefix, the end, and where the previous request ended, since a lookup only goes 20 blocks back."""
    prompts = [message["content"] for message in body["messages"] if message["role"] == "user"]
    for blocks in (body.get("system") or body.get("tools"), *prompts[-2:]):
        if blocks:
            blocks[-1] = {"cache_control": {"type": "ephemeral"}, **blocks[-1]}
