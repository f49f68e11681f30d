"""The body of a Responses request. Nothing is stored with the provider, so each request carries the whole history."""

import mimetypes
import re
from itertools import chain
from typing import Any

from turnwire.adapters.building.fitting import shows_reasoning
from turnwire.adapters.building.history import (
    HostedResult,
    IdRule,
    Ids,
    PairedCall,
    PromptStep,
    ReplyStep,
    Seam,
    Step,
    Target,
    for_request,
)
from turnwire.adapters.building.request import Request, effort_of, names_a_tool, own_fields, present, tool_choice_of
from turnwire.adapters.models.info import ModelInfo
from turnwire.adapters.wires.openai_chat.fields import JSON_MODE, cache_fields, output_format, with_breakpoint
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import input_of
from turnwire.blocks.media import is_image, media_type_of, named_text, url_of
from turnwire.blocks.messages import MediaPart

_IDS = IdRule(re.compile(r".{1,64}"), stem=55)
_ITEM_IDS = IdRule(re.compile(r"(?s).+"), stem=55)
_NEEDS_NO_ID = ("message", "reasoning", "function_call", "custom_tool_call")


def build(request: Request, model: str, *, issuer: str | None) -> Json:
    """The body. Raises ValueError for a malformed history."""
    info = request.info
    request, format = output_format(request)
    steps = for_request(request, Target("openai-responses", issuer, _IDS))
    instructions = None
    if request.system and isinstance(first := steps[0], PromptStep) and first.role == "system" and not first.message:
        if request.is_stored:  # Instructions are not carried over from the stored response.
            instructions = first.text
        elif request.cache and info.cache_marks:
            # The API's own mark is at the end, which no other conversation shares.
            steps[0] = PromptStep("system", [{**first.parts[0], "cache": True}])
        elif info.caches_instructions and steps[1:]:
            instructions = first.text
            del steps[0]
    body = present(
        model=model,
        stream=not request.whole,
        store=False,
        # Models that cannot reason have answered the request for encrypted reasoning with a 400.
        include=["reasoning.encrypted_content"] if info.efforts != () else None,
        instructions=instructions,
        input=_items(steps, info, is_stored=request.is_stored),
        max_output_tokens=request.max_tokens,
        temperature=request.temperature,
        reasoning=_reasoning(request),
        text={"format": {"type": format["type"], **format.get("json_schema", {})}} if format else None,
    )
    if format == JSON_MODE and instructions:  # The API looks for the word in the input alone.
        body["input"].insert(0, {"role": "system", "content": body.pop("instructions")})
    return body | _tools(request) | cache_fields(request)


def _items(steps: list[Step], info: ModelInfo, *, is_stored: bool) -> list[Json]:
    items: list[Json] = []
    ids = Ids(_ITEM_IDS, "item")

    def encode(part: Any) -> Json:
        return with_breakpoint(_text(part["text"]) if part["type"] == "text" else _media(part), part, info)

    for step in steps:
        if isinstance(step, PromptStep):
            items.append({"role": step.role, "content": step.content(encode)})
            if isinstance(step, Seam):
                step.cross(ids)
        elif is_stored:
            items = _reply_items(step)[1]
        else:
            for item in chain(*_reply_items(step)):
                items.append(_unrepeated(item, ids) if item.get("id") else item)
    return items


def _unrepeated(item: Json, ids: Ids) -> Json:
    """The API refuses two items with one id, and some servers number each response's items afresh."""
    if (claimed := ids.claim(given := str(item["id"]))) == given:
        return item
    return _without_id(item) if item.get("type") in _NEEDS_NO_ID else {**item, "id": claimed}


def _without_id(item: Json) -> Json:
    return {key: value for key, value in item.items() if key != "id"}


def _reply_items(reply: ReplyStep) -> tuple[list[Json], list[Json]]:
    """The reply's own items, and those that answer them."""
    items: list[Json] = []
    outputs = []
    approvals: dict[str, Json] = {}
    lost_reasoning = False
    for part in reply.parts:
        if isinstance(part, PairedCall) and part.hosted:
            items += [_with_call_id(native, part)] if (native := reply.native(part.part)) else []
        elif isinstance(part, PairedCall):
            call, output = _call_and_output(part, reply.native(part.part))
            items.append(call)
            outputs.append(output)
        elif isinstance(part, HostedResult):
            items.append(_with_call_id(part.native, part.call))
        elif part["type"] == "native" and part["data"].get("type") == "mcp_approval_response":
            approvals[part["data"]["approval_request_id"]] = part["data"]
        elif part["type"] == "native":
            items.append(part["data"])
            if part["data"].get("type") == "mcp_approval_request":  # Left unanswered, it fails every later request.
                denial = {"type": "mcp_approval_response", "approval_request_id": part["data"]["id"], "approve": False}
                approvals[part["data"]["id"]] = denial
        elif part["type"] != "reasoning":
            _add_text(items, part, reply)
        elif (native := reply.native(part)).get("encrypted_content") or native.get("content"):
            items.append(native)
        elif native:  # With only an id, it names something that was never stored.
            lost_reasoning = True
    # An image that failed is an id with nothing stored.
    items = [_as_input(item) for item in items if item.get("type") != "image_generation_call" or item.get("result")]
    while items and items[-1].get("type") == "reasoning":  # It is refused without the item that it led to.
        items.pop()
    if lost_reasoning:  # And an item with an id is refused without the reasoning that led to it.
        items = [item for item in items if item.get("type") != "web_search_call"]  # It is nothing without its id.
        items = [_without_id(item) if item.get("type") in _NEEDS_NO_ID else item for item in items]
    return items, [*outputs, *approvals.values()]


def _as_input(item: Json) -> Json:
    """The API refuses its own `created_by` as an unknown parameter."""
    return {key: value for key, value in item.items() if key != "created_by"} if "created_by" in item else item


def _with_call_id(item: Json, call: PairedCall) -> Json:
    return {**item, "call_id": call.id} if item.get("call_id") else item


def _add_text(items: list[Json], part: Json, reply: ReplyStep) -> None:
    native = reply.native(part)
    if not native.get("id"):
        if part["text"]:
            items.append({"type": "message", "role": "assistant", **native, "content": part["text"]})
        return
    if not items or items[-1].get("type") != "message" or items[-1].get("id") != native["id"]:
        items.append({"type": "message", "role": "assistant", **native, "status": "completed", "content": []})
    if part["type"] == "refusal":
        content = {"type": "refusal", "refusal": part["text"]}
    else:
        content = {"type": "output_text", "text": part["text"], "annotations": part.get("citations") or []}
    items[-1]["content"].append(content)


def _call_and_output(call: PairedCall, native: Json) -> tuple[Json, Json]:
    kind = native.get("type", "function_call")
    if kind == "function_call":
        item = {**native, "type": kind, "call_id": call.id, "name": call.name, "arguments": call.arguments}
    elif kind == "custom_tool_call":
        item = {**native, "call_id": call.id, "name": call.name, "input": call.part.get("text", "")}
    elif call.part.get("status") == "cut":
        return _call_and_output(call, {})
    else:
        item = {**native, "call_id": call.id}
    output_type = "tool_search_output" if kind == "tool_search_call" else f"{kind}_output"
    given = call.result.get("native") if call.result else None
    fields = given if isinstance(given, dict) and given.get("type") == output_type else _output_fields(kind, call)
    if fields is None:  # As a plain function's call, it can still say what went wrong.
        return _call_and_output(call, {})
    output = {"type": output_type, **fields, "call_id": call.id}
    if native.get("caller"):
        output["caller"] = native["caller"]
    return item, output


def _output_fields(kind: str, call: PairedCall) -> Json | None:
    """A result in the form that this kind of call demands, or None if it cannot take that form."""
    text, media = call.output, [_media(part) for part in call.media]
    match kind:
        case "function_call" | "custom_tool_call" if media:
            return {"output": [_text(text), *media] if text else media}
        case "shell_call":
            stdout, stderr = ("", text) if call.is_error else (text, "")
            outcome = {"type": "exit", "exit_code": int(call.is_error)}
            return {"output": [{"stdout": stdout, "stderr": stderr, "outcome": outcome}]}
        case "apply_patch_call":
            return {"status": "failed" if call.is_error else "completed", "output": text}
        case "computer_call":
            urls = [part["image_url"] for part in media if "image_url" in part]
            return {"output": {"type": "computer_screenshot", "image_url": urls[-1]}} if urls else None
        case "tool_search_call":
            tools = input_of(text, "complete")
            return {"execution": "client", "tools": tools} if isinstance(tools, list) else None
    return {"output": text}


def _text(text: str) -> Json:
    return {"type": "input_text", "text": text}


def _media(part: MediaPart) -> Json:
    source = {"file_id": part["file_id"]} if "file_id" in part else None
    if is_image(part):
        source = source or {"image_url": url_of(part)}
        return {"type": "input_image", **source, "detail": "auto", **own_fields(part, "openai-responses")}
    if (media_type_of(part) or "").startswith("audio/"):
        return {"type": "input_audio", **(source or {"audio_url": url_of(part)})}
    if "data" not in part:
        return {"type": "input_file", **(source or {"file_url": part["url"]})}
    if (text := named_text(part)) is not None:
        return _text(text)
    name = part.get("name") or f"document{mimetypes.guess_extension(part['media_type']) or ''}"
    return {"type": "input_file", "filename": name, "file_data": url_of(part)}


def _tools(request: Request) -> Json:
    # Left unsaid, `strict` is on, and the model must then fill in every optional parameter.
    functions = [
        {"type": "function", "name": tool.name, "description": tool.description, "strict": False}
        | {"parameters": tool.schema}
        | tool.options_among("strict", "allowed_callers", "defer_loading")
        for tool in request.tools
    ]
    tools = [*functions, *request.native_tools]
    choice: Any = tool_choice_of(request)
    if names_a_tool(choice):
        named = (tool for tool in tools if tool.get("name", tool.get("type")) == choice)
        tool = next(named, {"type": "function", "name": choice})
        choice = present(type=tool["type"], name=tool.get("name"))
    return present(tools=tools or None, tool_choice=choice)


def _reasoning(request: Request) -> Json | None:
    reasoning = request.reasoning
    if reasoning is None or isinstance(reasoning, dict):
        return reasoning
    return present(effort=effort_of(reasoning), summary="auto" if shows_reasoning(request) else None)
