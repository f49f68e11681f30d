"""Messages and tools, in the JSON forms of OpenTelemetry's GenAI conventions."""

from typing import Any

from turnwire.adapters.building.request import Request, present
from turnwire.blocks.context import context_of
from turnwire.blocks.events import Json
from turnwire.blocks.jsontext import dumps, encodable
from turnwire.blocks.messages import History, Message, is_users, parts_of
from turnwire.blocks.state import TurnState

_FINISH_REASONS = {"end": "stop", "tool_use": "tool_call", "refusal": "content_filter", "filtered": "content_filter"}


def finish_reason(stop: str | None) -> str:
    """The conventions' word for a message's stop."""
    return _FINISH_REASONS.get(stop, stop) if stop and stop not in ("invalid", "other") else "error"


def turn_content(state: TurnState, reason: str) -> Json:
    """The attributes that hold what the user said in a turn, and its answer."""
    answer = {"role": "assistant", "parts": [{"type": "text", "content": state.answer().text}], "finish_reason": reason}
    return {
        "gen_ai.input.messages": _json(_messages(list(filter(is_users, state.messages())))),
        "gen_ai.output.messages": _json([answer] if state.reply else []),
    }


def attempt_content(request: Request, state: TurnState) -> Json:
    """The attributes that hold what the latest attempt sent and got."""
    said = [said for each in state.attempt.messages if not each.start.parent for said in state.messages_of(each)]
    output = [
        {**converted, "finish_reason": finish_reason(message.get("stop"))}
        for message, converted in zip(said, _messages(said), strict=True)
        if message["role"] == "assistant"  # A CLI's results have their place in the next attempt's input.
    ]
    tools = [
        {"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in request.tools
    ]
    return {
        "gen_ai.system_instructions": _json([{"type": "text", "content": request.system}] if request.system else []),
        "gen_ai.tool.definitions": _json([*tools, *map(_own_tool, request.native_tools)]),
        "gen_ai.input.messages": _json(_messages(context_of(request.history))),
        "gen_ai.output.messages": _json(output),
    }


def _json(items: list[Json]) -> str | None:
    return dumps(encodable(items)) if items else None


def _own_tool(tool: Json) -> Json:
    """Only what it is: the rest of a provider's own tool may hold a server's token. Gemini's have just one key."""
    kind = tool.get("type") or next(iter(tool), "")
    return {"type": kind, "name": tool.get("name", kind)}


def _messages(history: History) -> list[Json]:
    return [
        {
            "role": message["role"],
            "parts": [_part(part, message) for part in parts_of(message) if part["type"] != "native"],
        }
        for message in history
    ]


def _part(part: Any, message: Message) -> Json:
    match part["type"]:
        case "tool_call":
            id, name, arguments = part.get("id"), part.get("name", ""), part.get("input", part.get("text"))
            if part.get("executor") == "provider":
                details = {"type": name, "arguments": arguments}
                return present(type="server_tool_call", id=id, name=name, server_tool_call=details)
            return present(type="tool_call", id=id, name=name, arguments=arguments)
        case "tool_result":
            id, response = part.get("id"), part.get("shown", part["text"])
            if message["role"] == "assistant":
                details = {"type": "result", "response": response}
                return present(type="server_tool_call_response", id=id, server_tool_call_response=details)
            return present(type="tool_call_response", id=id, response=response)
        case "image" | "file":
            return _media(part)
    return {"type": "reasoning" if part["type"] == "reasoning" else "text", "content": part["text"]}


def _media(part: Json) -> Json:
    """A file's bytes are left out, also where a URL holds them."""
    family = str(part.get("media_type", part["type"])).partition("/")[0]
    facts = present(
        modality=family if family in ("image", "audio", "video") else "document", mime_type=part.get("media_type")
    )
    if "file_id" in part:
        return {"type": "file", **facts, "file_id": part["file_id"]}
    if not part.get("url", "data:").startswith("data:"):
        return {"type": "uri", **facts, "uri": part["url"]}
    return {"type": "blob", **facts, "content": ""}
